"""Reads and checks a manifest in any format, and remembers the line of every item."""

import re
from array import array
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tickwell.manifest.from_csv import find_header, read_csv
from tickwell.manifest.from_json import read_json
from tickwell.manifest.source import JOB_FIELDS, SECTIONS, Item, Source, load
from tickwell.model import limits, times, validate
from tickwell.model.codec import from_plain, within
from tickwell.model.errors import InvalidArgument, TickwellError
from tickwell.model.names import DEFAULT_APP, check_name, in_app, split_job
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.app_pb2 import App
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.cluster_pb2 import Manifest
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job

E = TypeVar("E", bound=TickwellError)

_KINDS: dict[str, tuple[Any, Callable[[Any], None]]] = {
    "apps": (App, validate.check_app),
    "channels": (Channel, validate.check_channel),
    "calendars": (Calendar, validate.check_calendar),
    "jobs": (Job, validate.check_job),
    "flows": (Flow, validate.check_flow),
}
_TIME_FIELDS = frozenset({"at", "start", "end"})
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_CONTENT = re.compile(r"^[^\S\n]*(?!---\s*$)[^#\s].*", re.MULTILINE)
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\])')
_YAML_START = re.compile(rf"\s*(- |%YAML|(x-\S*|{'|'.join([*SECTIONS, *JOB_FIELDS])}):(\s|$))")
_PIECE_BYTES = limits.MIB


class ManifestFile:
    """A checked manifest. Items are kept encoded, so that a million of them take little room."""

    def __init__(self, source: Source) -> None:
        self._source = source
        # By section: each item, and the line on which it starts.
        self.items: dict[str, list[bytes]] = {section: [] for section in SECTIONS}
        self.lines = {section: array("I") for section in SECTIONS}

    def __len__(self) -> int:
        """How many items it has, of all kinds."""
        return sum(map(len, self.items.values()))

    @property
    def job_count(self) -> int:
        return len(self.items["jobs"])

    @property
    def notes(self) -> list[str]:
        """What the user should be told of how the file was read."""
        return self._source.notes

    def pieces(self) -> Iterator[Manifest]:
        """The manifest in order, cut to fit the messages of Apply. There is always at least one."""
        piece, size, count = Manifest(), 0, 0
        for section, items in self.items.items():
            add = getattr(piece, section).add
            for item in items:
                if size >= _PIECE_BYTES or count == limits.BATCH_JOBS:
                    yield piece
                    piece, size, count = Manifest(), 0, 0
                    add = getattr(piece, section).add
                add().MergeFromString(item)
                size, count = size + len(item), count + 1
        yield piece

    def whole(self) -> Manifest:
        manifest = Manifest()
        for piece in self.pieces():
            manifest.MergeFrom(piece)
        return manifest

    def locate(self, error: E) -> E:
        """An error about a field such as `jobs[7012].cron`, with the file and line put before that."""
        match = re.match(r"(?:manifest\.)?(\w+)\[(\d+)\](.*)", error.field)
        if not match or int(match[2]) >= len(self.lines.get(match[1], ())):
            return error
        line = self._source.line_of(self.lines[match[1]][int(match[2])], re.findall(r"\.([^.\[]+)", match[3]))
        where = f"{self._source.name}:{line}: {error.field}"
        return type(error)(error.message, reason=error.reason, field=where)


def read_manifest(
    origin: Path | str | bytes, *, name: str = "", app_zone: Callable[[str], str] | None = None
) -> ManifestFile:
    """Reads a file, or its bytes under `name`. The extension tells the format, or failing that the content.

    `app_zone` gives the zone of an app that the manifest does not define, or "" for UTC. It is asked
    once at most for each, and only about apps with a job whose time has no offset and no zone.
    """
    if Path(name or ("" if isinstance(origin, bytes) else origin)).suffix.lower() in _WORKBOOKS:
        problem = 'it is a workbook; save the sheet as "CSV UTF-8" and give that'
        raise InvalidArgument(problem, reason="BAD_FILE", field=name or str(origin))
    source = load(origin, name)
    collector = _Collector(source)
    for section, line, data in _items(source):
        collector.add(section, line, data)
    return collector.finish(cache(app_zone or (lambda app: "")))


def _items(source: Source) -> Iterator[Item]:
    first = _CONTENT.search(source.text)
    if first is None:
        # With --prune, output that a failed command left empty would otherwise delete a whole set.
        raise source.fault(1, "it is empty; a manifest with no jobs is written `jobs: []`")
    suffix = Path(source.name).suffix.lower()
    if suffix in (".csv", ".tsv"):
        return read_csv(source)
    if suffix in (".json", ".jsonl", ".ndjson"):
        return read_json(source)
    if suffix not in (".yaml", ".yml") and not _YAML_START.match(first[0]):
        if _JSON_START.match(source.text):
            return read_json(source)
        if find_header(source):
            return read_csv(source)
    from tickwell.manifest.from_yaml import read_yaml  # PyYAML is slow to import

    return read_yaml(source)


class _Collector:
    def __init__(self, source: Source) -> None:
        self._file = ManifestFile(source)
        # The place of each name in its section.
        self._places: dict[str, dict[str, int]] = {section: {} for section in SECTIONS}
        self._zones: dict[str, str] = {}
        # Times that wait for the zone of their job's app, which may be defined further down.
        self._waiting: list[tuple[int, tuple[tuple[str, Any], ...]]] = []

    def add(self, section: str, line: int, data: Any) -> None:
        items, lines = self._file.items[section], self._file.lines[section]
        index = len(items)
        lines.append(line)
        kind, check = _KINDS[section]
        try:
            if index == limits.JOBS:
                raise InvalidArgument(
                    f"a cluster holds {limits.JOBS:,} at most; divide them", reason="TOO_LARGE"
                )
            waiting = _local_times(data) if kind is Job else ()
            message = from_plain(kind, data | dict.fromkeys(dict(waiting)) if waiting else data)
            if kind is Job and "/" in message.name:
                message.app, message.name = split_job(in_app(message.name, message.app), "name")
            if waiting:
                self._waiting.append((index, waiting))
            else:
                check(message)
            key = f"{message.app or DEFAULT_APP}/{message.name}" if kind is Job else message.name
            earlier = self._places[section].setdefault(key, index)
            if earlier != index and message.name:
                problem = f"{key!r} is defined on line {lines[earlier]} too; rename or remove one"
                raise InvalidArgument(problem, reason="DUPLICATE_NAME", field="name")
        except InvalidArgument as error:
            raise self._file.locate(within(f"{section}[{index}]", error)) from None
        if kind is App:
            self._zones[key] = message.timezone
        items.append(message.SerializeToString())

    def finish(self, app_zone: Callable[[str], str]) -> ManifestFile:
        jobs = self._file.items["jobs"]
        for index, waiting in self._waiting:
            job = Job.FromString(jobs[index])
            app = job.app or DEFAULT_APP
            try:
                check_name(app, "app")
                zone = self._zones[app] if app in self._zones else app_zone(app)
                job.MergeFrom(from_plain(Job, dict(waiting), zone=zone))
                validate.check_job(job)
            except InvalidArgument as error:
                raise self._file.locate(within(f"jobs[{index}]", error)) from None
            jobs[index] = job.SerializeToString()
        return self._file


def _local_times(job: Any) -> tuple[tuple[str, Any], ...]:
    """The times of a job that only its app's zone can settle."""
    if type(job) is not dict or _TIME_FIELDS.isdisjoint(job) or job.get("timezone"):
        return ()
    return tuple((name, job[name]) for name in ("at", "start", "end") if times.lacks_offset(job.get(name)))
