"""How values read on a page. These are the templates' filters; all but `prose` return plain text."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import quote

from markupsafe import Markup, escape

from tickwell.model.times import DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS
from tickwell.sdk.phrases import action, as_json, count_of, flatten, size, why
from tickwell.v1.records import Attempt, Run, Task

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


def compact(number: float) -> str:
    for suffix, scale in (("M", 1e6), ("k", 1e3)):
        if number >= scale * 0.9995:
            return f"{number / scale:.3g}{suffix}"
    return f"{round(number, 2):.3g}"


def percent(value: float) -> str:
    return f"{value:.0f}%"


def share(part: int, whole: int) -> str:
    """Rounded down, so that only all of it is 100%."""
    return f"{part * 1000 // whole / 10:g}%" if whole else "0%"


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


def _between(start: datetime | None, end: datetime | None) -> str:
    return span(max(0, (end - start).total_seconds() * 1000)) if start and end else ""


def segment(text: str) -> str:
    return quote(text, safe="")


def job_url(key: str) -> str:
    return "/jobs/" + "/".join(map(segment, key.split("/", 1)))


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (words, capital, sentence, prose, percent, share, size, span)},
    **{each.__name__: each for each in (relative, took, lateness, why, action, segment, job_url)},
    "count": count_of,
    "json": as_json,
    "settings": lambda record: list(flatten(record.definition()).items()),
    "number": "{:,}".format,
    "tone": lambda word: _TONES.get(word, "muted"),
    "iso": lambda time: time.isoformat(timespec="milliseconds"),
    "utc": lambda time: f"{time:%Y-%m-%d %H:%M:%S} UTC",
    "pairs": lambda mapping: [f"{key}={value}" for key, value in sorted(mapping.items())],
    "readings": lambda values: [f"{name} = {round(value, 2):g}" for name, value in sorted(values.items())],
}
