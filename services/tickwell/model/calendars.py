"""Calendars: the days on which a job may fire. A `day` counts from 1970-01-01."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date
from functools import lru_cache

from tickwell.model.cron import EPOCH_ORDINAL, weekday_of
from tickwell.model.cron_syntax import WEEKDAY_NAMES
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted
from tickwell.v1.calendar_pb2 import Calendar

_WEEKDAYS = {word: number for number, name in enumerate(WEEKDAY_NAMES) for word in (name, name[:3])}


class Days:
    """A calendar, ready to be asked. Raises InvalidArgument for a weekday or a date that is none."""

    __slots__ = ("_excluded", "_included", "_ordered", "_weekdays")

    def __init__(self, calendar: Calendar) -> None:
        self._weekdays = {_weekday(word, f"weekdays[{n}]") for n, word in enumerate(calendar.weekdays)}
        if not calendar.weekdays and not calendar.include:
            self._weekdays = set(range(7))
        self._excluded = _days(calendar.exclude, "exclude")
        self._included = _days(calendar.include, "include") - self._excluded
        self._ordered = sorted(self._included)

    @property
    def listed(self) -> int:
        """How many dates are named one by one."""
        return len(self._included) + len(self._excluded)

    def allows(self, day: date) -> bool:
        return self._has(day.toordinal() - EPOCH_ORDINAL)

    def next(self, day: int) -> int | None:
        """The first allowed day that is `day` or later."""
        if not self._weekdays:
            place = bisect_left(self._ordered, day)
            return self._ordered[place] if place < len(self._ordered) else None
        while not self._has(day):  # ends within a week of the last excluded date
            day += 1
        return day

    def stretches(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """Each unbroken stretch of allowed days from `first` to `last`: its first day, and the day after."""
        while (start := self.next(first)) is not None and start <= last:
            first = start + 1
            while first <= last and self._has(first):
                first += 1
            yield start, first

    def _has(self, day: int) -> bool:
        return day in self._included or (weekday_of(day) in self._weekdays and day not in self._excluded)


def shared_days(calendar: Calendar) -> Days:
    """One `Days` for all the jobs of a calendar."""
    return _decoded(calendar.SerializeToString())


@lru_cache(1024)
def _decoded(calendar: bytes) -> Days:
    return Days(Calendar.FromString(calendar))


def _weekday(word: str, field: str) -> int:
    if word.title() not in _WEEKDAYS:
        raise InvalidArgument(
            f"{quoted(word)} is not a weekday; use mon, tue, wed, thu, fri, sat or sun",
            reason="BAD_CALENDAR",
            field=field,
        )
    return _WEEKDAYS[word.title()]


def _days(dates: Iterable[str], field: str) -> set[int]:
    days = set()
    for index, text in enumerate(dates):
        try:
            days.add(date.fromisoformat(text).toordinal() - EPOCH_ORDINAL)
        except ValueError:
            raise InvalidArgument(
                f"{quoted(text)} is not a date; write it like 2027-12-24",
                reason="BAD_CALENDAR",
                field=f"{field}[{index}]",
            ) from None
    return days
