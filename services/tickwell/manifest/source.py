"""A file's text, and what the readers of every format share."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted, suggest
from tickwell.v1.cluster_pb2 import Manifest
from tickwell.v1.job_pb2 import Job

SECTIONS = tuple(Manifest.DESCRIPTOR.fields_by_name)
JOB_FIELDS = frozenset(Job.DESCRIPTOR.fields_by_name)

_ITEM = re.compile(r"""(\s*)(?:([-{\[])|["']?\w+["']?\s*:)""")

# A section, the line on which one of its items starts, and the item as plain data.
Item = tuple[str, int, Any]


@dataclass
class Source:
    name: str
    text: str
    # What a reader has to tell that is no error, each with its file and line.
    notes: list[str] = field(default_factory=list)

    def lines(self, start: int = 0) -> Iterator[str]:
        """The lines from an offset on, with their ends, and with no second copy of the text."""
        return (match[0] for match in re.compile(r".*\n|.+").finditer(self.text, start))

    def line_of(self, start: int, keys: list[str]) -> int:
        """The line of a field in the item at line `start`. Searching for it spares keeping every field's."""
        lines = self._item_lines(start)
        found = 0
        for key in keys:
            pattern = re.compile(rf"""(^[-\s]*|[{{,]\s*)["']?{re.escape(key)}["']?\s*:""")
            found = next((n for n in range(found, len(lines)) if pattern.search(lines[n])), found)
        return start + found

    def _item_lines(self, start: int) -> list[str]:
        """The lines of a YAML or JSON item, told by their indentation. A row of CSV has none."""
        lines = islice(self.lines(), start - 1, None)
        first = next(lines, "")
        opening = _ITEM.match(first)
        if not opening:
            return []
        # What follows a dash or a brace is indented past it; what follows a key may be level with it.
        inside = re.compile(rf"(?!---)(\s{{{len(opening[1]) + bool(opening[2])}}}|\s*(#|$))")
        return [first, *takewhile(inside.match, lines)]

    def fault(self, line: int, problem: str, reason: str = "BAD_FILE") -> InvalidArgument:
        return InvalidArgument(problem, reason=reason, field=f"{self.name}:{line}")

    def note(self, line: int, message: str) -> None:
        self.notes.append(f"{self.name}:{line}: {message}")

    def is_section(self, key: str, line: int, seen: set[str]) -> bool:
        """Judges a top-level key. One that starts with `x-` is the user's own, and is passed over."""
        if key in seen:
            raise self.fault(line, f"the key {quoted(key)} appears twice; join the two")
        seen.add(key)
        if key in SECTIONS or key.startswith("x-"):
            return key in SECTIONS
        remedy = f"use {', '.join(SECTIONS)}, or start a key of your own with x-"
        raise self.fault(
            line,
            f"{quoted(key)} is not a section of a manifest; {suggest(key, [*SECTIONS, 'name'], remedy)}",
            "UNKNOWN_FIELD",
        )

    def not_a_list(self, section: str, line: int) -> InvalidArgument:
        return self.fault(line, f"{section} must be a list, with a name in each item")


def load(origin: Path | str | bytes, name: str = "") -> Source:
    """Reads the file at a path, or takes the bytes of one."""
    name = name or ("stdin" if isinstance(origin, bytes) else str(origin))
    try:
        with io.BytesIO(origin) if isinstance(origin, bytes) else open(origin, "rb") as file:
            chunks = iter(lambda: file.read(limits.MIB), b"")
            data = b"".join(islice(chunks, limits.MANIFEST_BYTES // limits.MIB + 1))
    except OSError as error:
        raise InvalidArgument(f"cannot read it: {error.strerror}", reason="BAD_FILE", field=name) from None
    if len(data) > limits.MANIFEST_BYTES:
        problem = f"it is over {limits.MANIFEST_BYTES // limits.MIB:,} MiB; split it"
        raise InvalidArgument(problem, reason="TOO_LARGE", field=name)
    try:
        return Source(name, io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read())
    except UnicodeDecodeError as error:
        raise Source(name, "").fault(
            data.count(b"\n", 0, error.start) + 1,
            'it is not UTF-8 text; save it as UTF-8 (in a spreadsheet, as "CSV UTF-8")',
        ) from None
