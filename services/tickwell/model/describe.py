"""Schedules in plain words."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from tickwell.model import times
from tickwell.model.cron import ALL_MONTHS, ALL_WEEKDAYS, DAYS, LAST, Cron, Dates, DayRule, WeekdayRule
from tickwell.model.cron_syntax import MONTH_NAMES, WEEKDAY_NAMES, parse_cron
from tickwell.model.limits import END_OF_TIME_MS
from tickwell.v1.job_pb2 import Job

_UNITS = {"day": times.DAY_MS, "hour": times.HOUR_MS, "minute": times.MINUTE_MS, "second": times.SECOND_MS}
_WEEKS = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", LAST: "last"}
_MOST_TIMES_LISTED = 6


def describe_schedule(job: Job, zone: str) -> str:
    """Such as "At 18:30 on Monday to Friday (Europe/Berlin)". `zone` is the job's, resolved."""
    zone = zone or "UTC"
    if job.cron:
        text = describe_cron(job.cron)
    elif job.HasField("every"):
        text = f"Every {_duration(times.duration_ms(job.every)).removeprefix('1 ')}"
    elif job.HasField("second_delay"):
        text = f"{_duration(times.duration_ms(job.second_delay))} after each run ends"
    elif job.HasField("at"):
        text = f"Once, at {_moment(times.timestamp_ms(job.at), zone)}"
    else:
        return "Only when triggered"
    zoned = bool(job.cron) or job.HasField("at")
    if job.calendar:
        text, zoned = f"{text}, on the days of calendar {job.calendar}", True
    for field, word in (("start", "from"), ("end", "until")):
        if job.HasField(field) and (ms := times.timestamp_ms(getattr(job, field))) < END_OF_TIME_MS:  # type: ignore[arg-type]
            text, zoned = f"{text}, {word} {_moment(ms, zone)}", True
    if jitter := times.duration_ms(job.jitter):
        text += f", delayed by up to {_duration(jitter)}"
    return f"{text} ({zone})" if zoned else text


@lru_cache(4096)
def describe_cron(expression: str) -> str:
    cron = parse_cron(expression)
    listed = _listed_times(cron)
    dates = _dates(cron.dates)
    if listed:
        text = f"at {listed} {dates}" if dates.startswith("on") else f"at {listed} every day {dates}"
    else:
        text = f"{_repeating_times(cron)}, {dates}"
    return text[0].upper() + text[1:].rstrip(", ")


def _duration(ms: int) -> str:
    for unit, size in _UNITS.items():
        if ms % size == 0 and ms // size < 1000:
            return f"{ms // size} {unit}{'s' * (ms != size)}"
    return times.format_duration(ms)


def _moment(ms: int, zone: str) -> str:
    local = times.to_datetime(ms).astimezone(times.zone(zone))
    return f"{local:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _listed_times(cron: Cron) -> str:
    """A few times of day, one by one; empty if there are many."""
    if len(cron.hours) * len(cron.minutes) * len(cron.seconds) > _MOST_TIMES_LISTED:
        return ""
    seconds = [""] if cron.seconds == b"\0" else [f":{second:02}" for second in cron.seconds]
    return _join([f"{h:02}:{m:02}{s}" for h in cron.hours for m in cron.minutes for s in seconds])


def _repeating_times(cron: Cron) -> str:
    parts = []
    if cron.seconds != b"\0":
        parts.append(_within(cron.seconds, "second"))
    if not parts:
        parts.append(_within(cron.minutes, "minute"))
    elif len(cron.minutes) < 60:
        step = _step(cron.minutes, 60)
        parts.append(
            f"of every {_ordinal(step)} minute" if step else f"of {_counted('minute', cron.minutes)}"
        )
    elif parts[0].startswith("at"):
        parts.append("of every minute")
    hours, step = cron.hours, _step(cron.hours, 24)
    if parts == ["at minute 0"] and step:
        return "every hour" if step == 1 else f"every {step} hours"
    if step > 1:
        parts.append(f"of every {_ordinal(step)} hour")
    elif not step and hours[-1] - hours[0] == len(hours) - 1:
        parts.append(f"from {hours[0]:02}:00 to {hours[-1]:02}:59")
    elif not step:
        parts.append(f"of {_counted('hour', hours)}")
    elif len(cron.minutes) < 60 and not _step(cron.minutes, 60):
        parts.append("of every hour")
    return " ".join(parts)


def _within(values: bytes, unit: str) -> str:
    step = _step(values, 60)
    if step:
        return f"every {unit}" if step == 1 else f"every {step} {unit}s"
    return f"at {_counted(unit, values)}"


def _step(values: bytes, size: int) -> int:
    """The distance between values that divide their cycle evenly from 0, else 0."""
    step = size // len(values)
    return step if len(values) > 1 and values == bytes(range(0, size, step)) else 0


def _dates(dates: Dates) -> str:
    numbers = [day for day in DAYS if dates.days >> day & 1]
    days = [f"the {_ranges(numbers, _ordinal)}"] if numbers else []
    days += map(_day_rule, dates.day_rules)
    monday_first = sorted(weekday or 7 for weekday in dates.weekdays)
    weekdays = [_ranges(monday_first, lambda n: WEEKDAY_NAMES[n % 7])] if dates.weekdays else []
    weekdays += map(_weekday_rule, dates.weekday_rules)
    any_day, any_weekday = len(numbers) == len(DAYS), dates.weekdays == ALL_WEEKDAYS
    months = "" if dates.months == ALL_MONTHS else _ranges(dates.months, lambda n: MONTH_NAMES[n - 1])
    parts = []
    if (any_day or any_weekday) if dates.either else (any_day and any_weekday):
        pass
    elif any_day:
        parts.append(f"on {_join(weekdays)}")
    elif any_weekday:
        parts.append(f"on {_join(days)} of {months or 'the month'}")
        months = ""
    else:
        link = "and on" if dates.either else "if it is"
        parts.append(f"on {_join(days)} of the month {link} {_join(weekdays)}")
    if months:
        parts.append(f"in {months}")
    if dates.years:
        parts.append(f"in {_ranges(dates.years, str)}")
    return ", ".join(parts)


def _day_rule(rule: DayRule) -> str:
    if rule.day == 0:
        return "the last weekday" if rule.nearest_workday else "the last day"
    day = f"the {_ordinal(rule.day)}" if rule.day > 0 else f"the {_ordinal(1 - rule.day)} last day"
    return f"the weekday nearest {day}" if rule.nearest_workday else day


def _weekday_rule(rule: WeekdayRule) -> str:
    return f"the {_WEEKS[rule.nth]} {WEEKDAY_NAMES[rule.weekday]} of the month"


def _counted(unit: str, values: bytes) -> str:
    return f"{unit}{'s' * (len(values) > 1)} {_ranges(values, str)}"


def _ranges(values: Sequence[int], name: Callable[[int], str]) -> str:
    """Ordered values, with three or more in a row as "a to b"."""
    rows: list[list[int]] = []
    for value in values:
        if rows and rows[-1][-1] == value - 1:
            rows[-1].append(value)
        else:
            rows.append([value])
    words: list[str] = []
    for row in rows:
        words += [f"{name(row[0])} to {name(row[-1])}"] if len(row) > 2 else map(name, row)
    return _join(words)


def _ordinal(number: int) -> str:
    suffix = "th" if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"


def _join(words: list[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
