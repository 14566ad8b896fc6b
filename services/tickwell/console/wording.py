"""How values read on a page. These are the templates' filters; all but `prose` return plain text."""

import json
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from tickwell.model.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from tickwell.sdk.record import Record
from tickwell.v1.records import Attempt, Job, Run, Task

_TONES = {
    word: tone
    for tone, words in {
        "good": "succeeded delivered recovery",
        "bad": "failed timed_out lost undelivered failure consecutive_failures timeout",
        "warn": "skipped missed paused drained active no_agent stalled",
        "busy": "running sending flow",
        "accent": "scheduler",
    }.items()
    for word in words.split()
}
_UNITS = (("d", DAY_MS), ("h", HOUR_MS), ("min", MINUTE_MS), ("s", SECOND_MS))


def words(name: str) -> str:
    return capital(name.replace("_", " "))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    """An error's one line, standing alone. A first word that may be a name or a value keeps its case."""
    if text.partition(" ")[0].isalpha():
        text = capital(text)
    return text + "." if text and not text.endswith((".", "?", "!")) else text


def prose(text: str) -> Markup:
    """Our own text, with what stands in backticks as code."""
    parts = enumerate(text.split("`"))
    return Markup().join(Markup("<code>%s</code>") % part if i % 2 else escape(part) for i, part in parts)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def compact(number: float) -> str:
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if number >= size * 0.9995:
            return f"{number / size:.3g}{suffix}"
    return f"{round(number, 2):.3g}"


def percent(value: float) -> str:
    return f"{value:.0f}%"


def share(part: int, whole: int) -> str:
    """Rounded down, so that only all of it is 100%."""
    return f"{part * 1000 // whole / 10:g}%" if whole else "0%"


def size(number: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20)):
        if number >= scale:
            return f"{round(number / scale, 1):g} {unit}"
    return f"{number / 1024:.0f} KiB"


def span(ms: float) -> str:
    """A length of time in at most two units."""
    if ms < SECOND_MS - 0.5:
        return f"{round(ms, 1 if ms < 10 else 0):g} ms"
    if ms < MINUTE_MS:
        return f"{round(ms / SECOND_MS, 1):g} s"
    parts, rest = list[str](), int(ms)
    for unit, scale in _UNITS:
        number, rest = divmod(rest, scale)
        if number or parts:
            parts.append(f"{number:,} {unit}" if number else "")
    return " ".join(parts[:2]).strip()


def relative(time: datetime, now: datetime) -> str:
    seconds = round((time - now).total_seconds())
    ms = abs(seconds) * SECOND_MS
    grain = DAY_MS if ms >= 10 * DAY_MS else MINUTE_MS if ms >= 10 * MINUTE_MS else SECOND_MS
    text = span(ms - ms % grain)
    return "now" if not seconds else f"in {text}" if seconds > 0 else f"{text} ago"


def took(work: Run | Task | Attempt, now: datetime) -> str:
    return _between(work.started_at, work.finished_at or now)


def lateness(run: Run) -> str:
    """Only a first attempt that was due by itself, or triggered by hand, can be late."""
    timely = run.attempt <= 1 and run.trigger not in ("backfill", "retry")
    return _between(run.scheduled_at, run.started_at) if timely else ""


def why(run: Run) -> str:
    """The reason in one line. Of a run that failed in its one task, the error says more."""
    return ((run.state == "failed" and run.server and run.error) or run.reason)[:300]


def _between(start: datetime | None, end: datetime | None) -> str:
    return span(max(0, (end - start).total_seconds() * 1000)) if start and end else ""


def action(job: Job) -> tuple[str, str]:
    """The kind of a job's action, and one line about it."""
    if job.handler:
        return "handler", job.handler
    if job.shell:
        return "shell", job.shell
    if job.http:
        return "http", f"{job.http.method} {job.http.url}".strip()
    return "script", job.script.interpreter if job.script else ""


def as_json(value: Any, indent: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2 if indent else None)


def settings(record: Record) -> list[tuple[str, str]]:
    """What a user has set in a definition, as dotted names and text."""

    def flatten(fields: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
        for name, value in fields.items():
            if isinstance(value, dict):
                yield from flatten(value, f"{prefix}{name}.")
            else:
                yield prefix + name, ", ".join(map(str, value)) if isinstance(value, list) else _text(value)

    own = record.definition()
    return list(flatten(own | {name: as_json(own[name]) for name in ("params", "shards") if name in own}, ""))


def _text(value: object) -> str:
    return value if isinstance(value, str) else as_json(value)


def segment(text: str) -> str:
    return quote(text, safe="")


def job_url(key: str) -> str:
    return "/jobs/" + "/".join(map(segment, key.split("/", 1)))


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (words, capital, sentence, prose, count, percent, share, size, span)},
    **{each.__name__: each for each in (relative, took, lateness, why, action, settings, segment, job_url)},
    "json": as_json,
    "number": "{:,}".format,
    "tone": lambda word: _TONES.get(word, "muted"),
    "iso": lambda time: time.isoformat(timespec="milliseconds"),
    "utc": lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC",
    "pairs": lambda mapping: [f"{key}={value}" for key, value in sorted(mapping.items())],
    "readings": lambda values: [f"{name} = {round(value, 2):g}" for name, value in sorted(values.items())],
}
