"""CSV as spreadsheets save it: one job a row, under a header that names fields such as `params.device`."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from google.protobuf.descriptor import Descriptor

from tickwell.manifest.from_json import decode
from tickwell.manifest.source import JOB_FIELDS, Item, Source
from tickwell.model import limits
from tickwell.model.codec import is_json, is_map, suggest_field
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted
from tickwell.v1.job_pb2 import Job

_SEPARATORS = ",;\t|"
_FAILED_FORMULAS = frozenset({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"})
# Outer spaces are part of these values. Every other cell is trimmed.
_VERBATIM = (("script", "source"), ("http", "body"))


class Header(NamedTuple):
    line: int
    # Where the next line starts in the text.
    end: int
    separator: str
    titles: list[str]


class _Column(NamedTuple):
    title: str
    path: tuple[str, ...]
    # The first characters of a cell that make it JSON, or None if every cell is.
    json_marks: tuple[str, ...] | None


def find_header(source: Source) -> Header | None:
    """The first line that names two fields, or else just one. What stands above it is a title."""
    lone, end = None, 0
    for number, line in enumerate(islice(source.lines(), limits.CSV_TITLE_LINES + 1), 1):
        end += len(line)
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                titles = [
                    cell.strip()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                ]
                known = {_field_name(title.partition(".")[0]) for title in titles} & JOB_FIELDS
                if len(known) > 1:
                    return Header(number, end, separator, titles)
                if known == {"name"} and not lone:
                    lone = Header(number, end, separator, titles)
    return lone


def read_csv(source: Source) -> Iterator[Item]:
    header = find_header(source)
    if header is None:
        raise source.fault(1, "it has no header; start with a row of field names, such as name,cron,shell")
    columns = _columns(source, header)
    rows = csv.reader(
        source.lines(header.end), delimiter=header.separator, skipinitialspace=True, strict=True
    )
    line = header.line + 1
    try:
        for row in rows:
            if row and not _is_comment(row, columns) and row != header.titles and (job := _job(row, columns)):
                yield "jobs", line, job
            line = header.line + rows.line_num + 1
    except csv.Error as error:
        remedy = 'put the whole cell in double quotes, and write a quote inside it as ""'
        raise source.fault(line, f"it is not valid CSV ({error}); {remedy}") from None
    except InvalidArgument as error:
        raise source.fault(line, str(error), error.reason) from None


def _field_name(title: str) -> str:
    """`Second delay`, `second-delay` and `secondDelay` are all `second_delay`."""
    name = re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", title.strip()).lower()
    return "timezone" if name == "time_zone" else name


def _columns(source: Source, header: Header) -> list[_Column | None]:
    """None stands for a column with no title."""
    columns: list[_Column | None] = []
    seen = set()
    for title in header.titles:
        column = _column(source, header.line, title) if title else None
        if column and column.path in seen:
            raise source.fault(header.line, f"the column {quoted(title)} appears twice; remove one")
        seen.add(column.path if column else ())
        columns.append(column)
    return columns


def _column(source: Source, line: int, title: str) -> _Column:
    message: Descriptor = Job.DESCRIPTOR
    path: tuple[str, ...] = ()
    rest = title
    while True:
        part, _, rest = rest.partition(".")
        field = message.fields_by_name.get(_field_name(part))
        if field is None:
            remedy = suggest_field(message, part, f"remove it, or call it tags.{_field_name(part)}")
            raise source.fault(line, f"the column {quoted(title)} is no field; {remedy}", "UNKNOWN_FIELD")
        path += (field.name,)
        nested = (
            field.message_type if field.message_type and field.message_type.file is message.file else None
        )
        if not rest:
            marks = ("{",) if nested else ("[",) if field.is_repeated else ()
            return _Column(title, path, None if is_json(field) else marks)
        if is_map(field) or path == ("params",):
            key = _key(source, line, title, rest.strip())
            return _Column(title, (*path, key) if nested else (*path, *key.split(".")), ())
        if nested is None:
            raise source.fault(line, f"the column {quoted(title)} is no field; {field.name} has no parts")
        message = nested


def _key(source: Source, line: int, title: str, key: str) -> str:
    """A key keeps its case, unless the whole title is in capitals or title case, as a styled header is."""
    if title.lower().startswith("http.") or not (title.isupper() or title == title.title()):
        return key
    plain = key.upper() if title.lower().startswith("env.") else key.lower()
    if plain != key:
        field = title.partition(".")[0].lower()
        source.note(
            line, f"the column {title} is read as {field}.{plain}; to keep its case, write {field}.{key}"
        )
    return plain


def _is_comment(row: list[str], columns: list[_Column | None]) -> bool:
    if not row[0].startswith("#") or row[0].strip() in _FAILED_FORMULAS:
        return False
    return not any(row[1:]) or columns[0] is None or columns[0].path in (("name",), ("app",))


def _job(row: list[str], columns: list[_Column | None]) -> dict[str, Any]:
    job: dict[str, Any] = {}
    for index, cell in enumerate(row):
        text = cell.strip()
        if not text:
            continue
        column = columns[index] if index < len(columns) else None
        if column is None:
            raise InvalidArgument(
                f"{quoted(text)} is in column {index + 1}, which has no title; give it one, or if a cell "
                "holds the separator, put that cell in double quotes"
            )
        title, path, json_marks = column
        if text in _FAILED_FORMULAS:
            raise InvalidArgument(f"{text} is a formula that failed; mend the cell", field=title)
        value = _json(text, title) if json_marks is None or text.startswith(json_marks) else text
        if len(path) == 1 and path[0] not in job:
            job[path[0]] = value
        else:
            _place(job, path, cell if path in _VERBATIM else value, title)
    return job


def _place(mapping: dict[str, Any], path: tuple[str, ...], value: Any, title: str) -> None:
    """Joins a cell to what others gave, as when `params` and `params.device` are both filled in."""
    for key in reversed(path[1:]):
        value = {key: value}
    held = mapping.setdefault(path[0], value)
    if held is value:
        return
    if not (isinstance(held, dict) and isinstance(value, dict)):
        raise InvalidArgument("another cell of the row gives this too; empty one", field=title)
    for key, item in value.items():
        _place(held, (key,), item, title)


def _json(text: str, title: str) -> Any:
    try:
        value, end = decode(text)
        if end < len(text):
            raise json.JSONDecodeError("more follows the value", text, end)
    except json.JSONDecodeError as error:
        raise InvalidArgument(
            f'{quoted(text)} is not JSON ({error.msg}); write it like {{"device": 17}} or ["a", "b"]',
            reason="BAD_JSON",
            field=title,
        ) from None
    return value
