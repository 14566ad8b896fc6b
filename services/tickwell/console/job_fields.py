"""The layout of the job form. Each field's kind, choices and help come from the protos."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tickwell.console.wording import words
from tickwell.model.codec import enum_words, is_json, is_map
from tickwell.v1.comments import COMMENTS
from tickwell.v1.job_pb2 import Job

Kind = Literal["text", "word", "list", "map", "json", "json_list"]

_NOT_FOR_JOBS = ("flow", "test")  # kinds of alert
_HELP = {
    "app": "Its group of jobs, which is created on first use.",
    "alerts.notify": "The channels to tell, with commas between them.",
    "name": 'Unique in its app. Letters, digits, ".", "_" and "-".',
    "paused": "A paused job has no occurrences but can be triggered.",
}


@dataclass(frozen=True)
class Field:
    path: str  # as in a manifest, with a dot into a nested message
    label: str
    kind: Kind
    widget: Literal["line", "lines", "select", "switch", "boxes"]
    options: list[tuple[str, str]]
    help: str
    example: str
    width: str
    rows: int
    choice: str  # the radio group that shows or hides it, if any


@dataclass(frozen=True)
class Section:
    title: str
    fields: list[Field]
    folded: str = ""  # what it holds, if it starts closed
    choice: str = ""
    options: dict[str, str] = field(default_factory=dict)

    def is_used(self, texts: Mapping[str, str], errors: Mapping[str, str]) -> bool:
        return any(texts[each.path] or each.path in errors for each in self.fields)


def _field(
    path: str, label: str = "", example: str = "", width: str = "", *, rows: int = 0, choice: str = ""
) -> Field:
    outer, _, inner = path.partition(".")
    proto = Job.DESCRIPTOR.fields_by_name[outer]
    if inner and proto.message_type:
        proto = proto.message_type.fields_by_name[inner]
    kind: Kind = "list" if proto.is_repeated else "word"
    widget: Literal["line", "lines", "select", "switch", "boxes"] = "lines" if rows else "line"
    options, note = [], ""
    if is_json(proto):
        kind = "json_list" if proto.is_repeated else "json"
    elif is_map(proto):
        kind, note = "map", " One `key=value` a line."
    elif proto.enum_type:
        widget = "boxes" if proto.is_repeated else "select"
        options = [(word, words(word)) for word in enum_words(proto.enum_type) if word not in _NOT_FOR_JOBS]
    elif proto.type == proto.TYPE_BOOL:
        widget, options = ("select", [("true", "On"), ("false", "Off")]) if inner else ("switch", [])
    elif rows or path in ("description", "cwd"):
        kind = "text"
    comment = _HELP.get(path) or COMMENTS[proto.full_name.removeprefix("tickwell.v1.")]
    label = label or words(inner or outer)
    return Field(path, label, kind, widget, options, comment + note, example, width, rows, choice)


SECTIONS = [
    Section(
        "Job",
        [
            _field("name", example="nightly-report", width="half"),
            _field("app", example="default", width="half"),
            _field("description", width="whole"),
        ],
    ),
    Section(
        "Schedule",
        [
            _field("cron", "Cron expression", "30 18 * * mon-fri", "half", choice="schedule"),
            _field("every", "Every", "5m", "half", choice="schedule"),
            _field("second_delay", "Delay", "5s", "half", choice="schedule"),
            _field("at", "At", "2030-12-24 18:30", "half", choice="schedule"),
            _field("timezone", "Time zone", width="half"),
        ],
        choice="schedule",
        options={
            "cron": "Cron",
            "every": "Fixed rate",
            "second_delay": "Second delay",
            "at": "Once",
            "": "Manual",
        },
    ),
    Section(
        "Action",
        [
            _field("handler", width="whole", choice="action"),
            _field("shell", "Command", "echo hi", "whole", rows=2, choice="action"),
            _field("script.interpreter", example="python3", width="whole", choice="action"),
            _field("script.source", width="whole", rows=8, choice="action"),
            _field("http.url", "URL", "https://example.com/hook", "half", choice="action"),
            _field("http.method", width="half", choice="action"),
            _field("http.headers", width="half", rows=3, choice="action"),
            _field("http.body", width="half", rows=3, choice="action"),
            _field("params", example='{"device": 17}', width="whole", rows=2),
        ],
        choice="action",
        options={"handler": "Python handler", "shell": "Shell", "script": "Script", "http": "HTTP"},
    ),
    Section(
        "Bounds",
        [
            _field("start", example="2030-01-01 08:00", width="half"),
            _field("end", example="2030-12-31", width="half"),
            _field("calendar", width="half"),
            _field("jitter", example="30s", width="half"),
        ],
        folded="start, end, calendar and jitter",
    ),
    Section(
        "Environment and tags",
        [
            _field("env", "Variables", width="half", rows=3),
            _field("tags", width="half", rows=3),
            _field("cwd", "Folder", width="whole"),
        ],
        folded="variables, working folder and tags",
    ),
    Section(
        "Placement",
        [
            *map(_field, ("distribution", "selection", "instances")),
            _field("servers", example="web-1, web-2", width="whole"),
            _field("labels", width="half", rows=2),
            _field("shards", example='["eu", "us"]', width="half", rows=2),
            *map(_field, ("prepare", "reduce", "max_parallel")),
            _field("tolerate_failures", width="whole"),
        ],
        folded="which agents run it, and in how many tasks",
    ),
    Section(
        "Policies",
        [
            *map(_field, ("retries", "retry_delay", "task_retries", "timeout", "start_deadline", "priority")),
            _field("overlap", width="half"),
            _field("max_concurrency", width="half"),
            _field("catch_up.window", "Catch-up window", width="half"),
            _field("catch_up.older", "Older occurrences", width="half"),
            _field("paused", width="whole"),
        ],
        folded="retries, timeout, overlap, catch-up and pause",
    ),
    Section(
        "Alerts",
        [
            _field("alerts.notify", "Channels", width="half"),
            _field("alerts.enabled", "Switch", width="half"),
            _field("alerts.on", "Kinds", width="whole"),
        ],
        folded="who is told when it fails",
    ),
]
FIELDS = {each.path: each for section in SECTIONS for each in section.fields}
CHOICES = {section.choice: section.options for section in SECTIONS if section.choice}
