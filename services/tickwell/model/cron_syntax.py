"""Reads cron expressions: Debian's five fields and macros, and Quartz's six or seven.

cronsim, which the tests compare against, lacks L-3, 15W, wrapping ranges and years.
Fields are parsed once each and shared, so that many different expressions stay quick and small.
"""

import re
from dataclasses import dataclass
from functools import lru_cache

from tickwell.model import limits
from tickwell.model.cron import LAST, Cron, Dates, DayRule, WeekdayRule
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted, suggest

MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_CACHED = 2048


@dataclass(frozen=True, eq=False)  # a key of the caches, so it is hashed by identity
class _Field:
    label: str
    low: int
    high: int
    names: tuple[str, ...] = ()


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of the month", 1, 31)
_MONTH = _Field("month", 1, 12, MONTH_NAMES)
_DEBIAN_WEEKDAY = _Field("weekday", 0, 7, WEEKDAY_NAMES)
_QUARTZ_WEEKDAY = _Field("weekday", 1, 7, WEEKDAY_NAMES)
_YEAR = _Field("year", 1970, 2199)


class _Fault(Exception):
    """What is wrong with a field, and the remedy."""


@lru_cache(_CACHED)
def parse_cron(expression: str) -> Cron:
    try:
        return _parse(expression)
    except _Fault as fault:
        raise InvalidArgument(f"{quoted(expression)}: {fault}", reason="BAD_CRON", field="cron") from None


def _parse(expression: str) -> Cron:
    if len(expression) > limits.CRON_LENGTH:
        raise _Fault(f"it is over {limits.CRON_LENGTH} characters long; use ranges and steps")
    fields = expression.upper().split()
    if fields and fields[0].startswith("@"):
        fields = _expand(" ".join(fields).lower()).split()
    if not 5 <= len(fields) <= 7:
        raise _Fault(
            f"it has {len(fields)} field{'s' * (len(fields) != 1)}; give five (minute hour day month "
            "weekday), or six or seven with seconds first"
        )
    quartz = len(fields) > 5
    second, minute, hour, *dates = fields if quartz else ("0", *fields)
    # In Quartz, 0/15 and /15 are other spellings of */15.
    wildcards = ("*", "0/", "/") if quartz else ("*",)
    return Cron(
        _plain(second, _SECOND, quartz),
        _plain(minute, _MINUTE, quartz),
        _plain(hour, _HOUR, quartz),
        _dates(quartz, *dates),
        not (minute.startswith(wildcards) or hour.startswith(wildcards)),
    )


def _expand(macro: str) -> str:
    if macro in MACROS:
        return MACROS[macro]
    if macro == "@reboot":
        raise _Fault("a cluster has no reboot; trigger the job from the host's start-up instead")
    if macro.startswith("@every"):
        raise _Fault("an interval is not a cron macro; use the job's `every` field")
    raise _Fault(f"there is no such macro; {suggest(macro, MACROS)}")


@lru_cache(_CACHED)
def _plain(text: str, field: _Field, quartz: bool) -> bytes:
    return bytes(_values(text.split(","), field, quartz))


@lru_cache(_CACHED)
def _dates(quartz: bool, day: str, month: str, weekday: str, year: str = "") -> Dates:
    months = _plain(month, _MONTH, quartz)
    if quartz:
        _check_quartz_days(day, weekday, year)
        day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    dates = Dates(
        *_days(day, quartz),
        *_weekdays(weekday, quartz),
        either=not (day.startswith("*") or weekday.startswith("*")),
        months=months,
        years=() if year in ("", "*") else tuple(_values(year.split(","), _YEAR, quartz)),
    )
    if dates.next(0) is None:
        raise _Fault("it can never fire, since no such date exists; for a month's last day, write L")
    return dates


def _check_quartz_days(day: str, weekday: str, year: str) -> None:
    if day == weekday == "?":
        raise _Fault("only one of day and weekday can be ?; write * in the other")
    if not year and day != "?" and re.search(r"(?<![/#\d])\d", weekday):
        raise _Fault(
            f"weekday {weekday} is ambiguous in six fields with no ?, since Sunday is 1 in Quartz and 0 "
            "elsewhere; use names such as MON, or put ? in the day field to count as Quartz does"
        )
    if day not in ("?", "*") and weekday not in ("?", "*"):
        raise _Fault("with seconds, give a day of the month or a weekday, and ? for the other")


@lru_cache(_CACHED)
def _days(text: str, quartz: bool) -> tuple[int, tuple[DayRule, ...]]:
    plain, rules = [], []
    for term in text.split(","):
        if term.isdigit():
            plain.append(term)
        elif match := re.fullmatch(r"L(?:-(\d+))?(W?)", term):
            back = _number(match[1] or "0", _Field("offset from the last day", 0, 30))
            rules.append(DayRule(-back, bool(match[2])))
        elif match := re.fullmatch(r"(\d+)W", term):
            rules.append(DayRule(_number(match[1], _DAY), True))
        else:
            plain.append(term)
    return sum(1 << day for day in _values(plain, _DAY, quartz)), tuple(rules)


@lru_cache(_CACHED)
def _weekdays(text: str, quartz: bool) -> tuple[bytes, tuple[WeekdayRule, ...]]:
    field = _QUARTZ_WEEKDAY if quartz else _DEBIAN_WEEKDAY
    plain, rules = [], []
    for term in text.split(","):
        if match := re.fullmatch(r"(\w+)(?:L|#(\w+))", term):
            nth = _number(match[2], _Field("week of the month", 1, 5)) if match[2] else LAST
            rules.append(WeekdayRule((_number(match[1], field) - field.low) % 7, nth))
        elif quartz:
            plain.append("SAT" if term == "L" else term)
        else:
            plain.append(re.sub(r"^(?!SUN|0)(\w+)-SUN(DAY)?\b", r"\1-7", term))
    return bytes(sorted({(value - field.low) % 7 for value in _values(plain, field, quartz)})), tuple(rules)


def _values(terms: list[str], field: _Field, quartz: bool) -> list[int]:
    return sorted({value for term in terms for value in _term(term, field, quartz)})


@lru_cache(_CACHED)
def _term(term: str, field: _Field, quartz: bool) -> tuple[int, ...]:
    """`*`, `a` or `a-b`, each with an optional `/step`."""
    span, slash, step = term.partition("/")
    low, dash, high = span.partition("-")
    if span == "*" or (quartz and slash and not span):
        first, last = field.low, field.high
    else:
        first = _number(low, field)
        last = _number(high, field) if dash else field.high if slash else first
    if first <= last:
        values = list(range(first, last + 1))
    elif quartz and field is not _YEAR:
        values = [*range(first, field.high + 1), *range(field.low, last + 1)]
    else:
        remedy = f"{high}-{low}" if field is _YEAR else f"{first}-{field.high},{field.low}-{last}"
        raise _Fault(f"the {field.label} range {span} runs backwards; write {remedy}")
    return tuple(values[:: _step(step, field)] if slash else values)


def _step(text: str, field: _Field) -> int:
    most = 7 if field.label == "weekday" else field.high - field.low + 1
    if text.isascii() and text.isdigit() and 1 <= int(text) <= most:
        return int(text)
    raise _Fault(
        f"the {field.label} step {quoted(text)} is not from 1 to {most}; a step starts over when its field "
        "does, so for an interval such as 90 minutes use `every: 90m`"
    )


def _number(text: str, field: _Field) -> int:
    if text.isascii() and text.isdigit() and field.low <= int(text) <= field.high:
        return int(text)
    for value, name in enumerate(field.names, field.low):
        if len(text) >= 3 and name.upper().startswith(text):
            return value
    if text == "?":
        raise _Fault(
            f"? cannot be the {field.label} here; it stands for the day or the weekday of six or seven "
            "fields, with seconds first; otherwise write *"
        )
    names = f" or {field.names[0][:3]} to {field.names[-1][:3]}" if field.names else ""
    raise _Fault(f"{quoted(text)} is no {field.label}; use {field.low} to {field.high}{names.lower()}")
