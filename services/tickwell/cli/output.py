"""Tables, details and JSON. Everything that is printed passes through here, so users' text stays text.

Results go to standard output; notes, warnings and progress go to standard error.
"""

import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, tzinfo
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import click

from tickwell.sdk.phrases import as_json

if TYPE_CHECKING:
    from tickwell.sdk.blocking import Listing
    from tickwell.sdk.record import Record

R = TypeVar("R", bound="Record")
T = TypeVar("T")
Columns: TypeAlias = Mapping[str, Callable[[T], object]]

# What a terminal would act on, and what would reorder the line around it. Tab and newline are apart.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_SIZING_ROWS = 1000  # A longer table keeps the widths of its first rows, so that it can stream.


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def say(text: str = "") -> None:
    print(printable(text))


def note(text: str) -> None:
    with suppress(OSError):  # A reader that has gone is noticed by whatever prints results.
        sys.stdout.flush()
    print(printable(text), file=sys.stderr, flush=True)


def wants_json() -> bool:
    return click.get_current_context().meta.get("output") == "json"


def to_json(value: object, indent: bool = False) -> str:
    return escape_json(as_json(value, indent))


def escape_json(text: str) -> str:
    """For JSON, and YAML that quotes as JSON does: the same values, with nothing for a terminal to act on."""
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def say_json(value: object) -> None:
    print(to_json(value, indent=True))


def say_json_array(values: Iterable[object]) -> None:
    """An item to a line, as they come."""
    lead = "["
    for value in values:
        sys.stdout.write(f"{lead}\n{to_json(value)}")
        lead = ","
    print("[]" if lead == "[" else "\n]")


def report(document: "Record | Mapping[str, Any]", sentence: str) -> None:
    """The outcome of a change."""
    if wants_json():
        say_json(document if isinstance(document, Mapping) else document.to_dict())
    else:
        say(sentence)


def show(record: R, describe: Callable[[R], None]) -> None:
    if wants_json():
        say_json(record.to_dict())
    else:
        describe(record)


def show_list(listing: "Listing[R]", columns: "Columns[R]", empty: str, limit: int = 0) -> None:
    if wants_json():
        say_json_array(record.to_dict() for record in _walk(listing))
    elif not (rows := table(_walk(listing), columns)):
        note(empty)
    elif rows == limit:
        note(f"These are the first {limit:,}; --limit 0 shows all.")


def _walk(listing: "Listing[R]") -> Iterator[R]:
    warned = set[str]()
    for page in listing.pages():
        for warning in sorted(set(page.warnings) - warned):
            note(f"warning: {warning}")
            warned.add(warning)
        yield from page.items


def table(items: Iterable[T], columns: "Columns[T]", title: str = "") -> int:
    """Returns the number of rows. With none, it prints nothing."""
    rows = ([one_line(cell(read(item))) for read in columns.values()] for item in items)
    if not (first := list(itertools.islice(rows, _SIZING_ROWS))):
        return 0
    widths = [max(map(len, column)) for column in zip(columns, *first, strict=True)]

    def line(cells: Iterable[str]) -> str:
        return "  ".join(map(str.ljust, cells, widths)).rstrip()

    if title:
        print(f"\n{title}:")
    click.echo(click.style(line(columns), bold=True))
    count = 0
    for row in itertools.chain(first, rows):
        print(line(row))
        count += 1
    return count


def details(fields: Mapping[str, object]) -> None:
    """A line for each field that has a value. A value of several lines stays in its column."""
    shown = {one_line(name): cell(value) for name, value in fields.items() if value not in (None, "", [], {})}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        say(name.ljust(width) + value.rstrip("\n").replace("\n", "\n" + " " * width))


def cell(value: object) -> str:
    match value:
        case None | "":
            return "-"
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{value:,.2f}".rstrip("0").rstrip(".")
        case datetime():
            return moment(value)
        case str():
            return value
        case Mapping():
            return ", ".join(f"{key}={cell(each)}" for key, each in sorted(value.items())) or "-"
        case Sequence():
            return ", ".join(map(cell, value)) or "-"
    return str(value)


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def moment(time: datetime, zone: tzinfo | None = None) -> str:
    """In the zone given, else the reader's own."""
    try:
        time = time.astimezone(zone)
    except (OverflowError, ValueError):  # The ends of the calendar exist in UTC alone.
        time = time.astimezone(UTC)
    return f"{time:%Y-%m-%d %H:%M:%S %Z}"


def span(seconds: float) -> str:
    """To the precision that a reader cares for: 12ms, 3.4s, 5m10s, 2d3h."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    day, hour = divmod(hours, 24)
    if day >= 30:
        return f"{day:,}d"
    parts = itertools.dropwhile(
        lambda part: not part[0], zip((day, hour, minute, second), "dhms", strict=True)
    )
    return "".join(f"{number}{unit}" for number, unit in itertools.islice(parts, 2) if number)


def relative(time: datetime) -> str:
    ahead = (time - datetime.now(UTC)).total_seconds()
    return f"in {span(ahead)}" if ahead > 0 else f"{span(-ahead)} ago"


@contextmanager
def progress_bars() -> Iterator[Callable[[Mapping[str, tuple[int, int | None]]], None]]:
    """Yields a function that shows a bar for each name, given (done, total). Only a terminal sees them."""
    if not sys.stderr.isatty():
        yield lambda bars: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    shown: dict[str, progress.TaskID] = {}
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:

        def update(bars: Mapping[str, tuple[int, int | None]]) -> None:
            for name in shown.keys() - bars.keys():
                display.remove_task(shown.pop(name))
            for name, (done, total) in bars.items():
                if name not in shown:
                    shown[name] = display.add_task(one_line(name), total=total)
                display.update(shown[name], completed=done, total=total)

        yield update
