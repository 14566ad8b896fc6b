"""A parsed cron expression, and the wall times that it matches. It knows nothing of zones.

Wall times are seconds, and days are days, since 1970-01-01. Weekdays run from Sunday, 0.
"""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache, lru_cache
from typing import NamedTuple

from tickwell.model import limits
from tickwell.model.zones import DAY

EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
LAST = -1
DAYS = range(1, 32)
ALL_WEEKDAYS = bytes(range(7))
ALL_MONTHS = bytes(range(1, 13))


@lru_cache(4096)
def memo(asked: int, answer: int) -> tuple[int, int]:
    """A remembered answer. Many different expressions give the same one, and share it."""
    return asked, answer


def weekday_of(day: int) -> int:
    return (day + 4) % 7


class DayRule(NamedTuple):
    """`L`, `L-3`, `LW` or `15W`."""

    # A day of the month if positive, else counted back from the last: 0 is the last itself.
    day: int
    nearest_workday: bool

    def find(self, first_weekday: int, length: int) -> int:
        """The day in a month of this shape, or 0."""
        day = self.day if self.day > 0 else length + self.day
        if not 1 <= day <= length:
            return 0
        weekday = (first_weekday + day - 1) % 7
        if self.nearest_workday and weekday == 6:
            return day - 1 if day > 1 else day + 2
        if self.nearest_workday and weekday == 0:
            return day + 1 if day < length else day - 2
        return day


class WeekdayRule(NamedTuple):
    """`FRI#2`, or `FRIL` if `nth` is LAST."""

    weekday: int
    nth: int

    def find(self, first_weekday: int, length: int) -> int:
        """The day in a month of this shape, or 0."""
        days = range(1 + (self.weekday - first_weekday) % 7, length + 1, 7)
        if self.nth == LAST:
            return days[-1]
        return days[self.nth - 1] if self.nth <= len(days) else 0


@cache
def _month(index: int) -> tuple[int, int]:
    """The first day and the length of the month that is `year * 12 + month - 1`."""
    first, following = (date(n // 12, n % 12 + 1, 1).toordinal() for n in (index, index + 1))
    return first - EPOCH_ORDINAL, following - first


@cache
def _weekday_mask(weekdays: bytes, first_weekday: int) -> int:
    return sum(1 << day for day in DAYS if (first_weekday + day - 1) % 7 in weekdays)


@dataclass(slots=True)
class Dates:
    """The day, month, weekday and year fields. Expressions that agree in these share one."""

    # Bit n is the nth of the month.
    days: int
    day_rules: tuple[DayRule, ...]
    weekdays: bytes
    weekday_rules: tuple[WeekdayRule, ...]
    # Whether a date needs only one of its day and its weekday to match.
    either: bool
    months: bytes
    # Empty means any.
    years: tuple[int, ...]
    # The last answer of `next`, and the day that it was asked about.
    _known: tuple[int, int] = (0, -1)

    def next(self, day: int) -> int | None:
        """The first matching day that is `day` or later."""
        asked, found = self._known
        if asked <= day <= found:
            return found
        for eve, mask in self._masks(day, limits.END_OF_TIME_MS // 1000 // DAY):
            found = eve + (mask & -mask).bit_length() - 1
            self._known = memo(day, found)
            return found
        return None

    def span(self, start: int, end: int) -> tuple[int, int]:
        """How many days match from `start` up to `end`, and the last of them."""
        count = latest = 0
        for eve, mask in self._masks(start, end):
            count += mask.bit_count()
            latest = eve + mask.bit_length() - 1
        return count, latest

    def _masks(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """For each month with a match in the span: the day before its first, and a bit for each match."""
        opening = date.fromordinal(start + EPOCH_ORDINAL)
        index = opening.year * 12 + opening.month - 1
        while True:
            first, length = _month(index)
            if first >= end:
                return
            if self.years and index // 12 not in self.years:
                index += 12 - index % 12
                continue
            if index % 12 + 1 in self.months:
                within = (2 << min(length, end - first)) - (2 << max(0, start - first))
                if mask := self._mask(weekday_of(first), length) & within:
                    yield first - 1, mask
            index += 1

    def _mask(self, first_weekday: int, length: int) -> int:
        by_day = self.days
        for day_rule in self.day_rules:
            by_day |= 1 << day_rule.find(first_weekday, length)
        by_weekday = _weekday_mask(self.weekdays, first_weekday)
        for weekday_rule in self.weekday_rules:
            by_weekday |= 1 << weekday_rule.find(first_weekday, length)
        return by_day | by_weekday if self.either else by_day & by_weekday


@dataclass(slots=True)
class Cron:
    """Each field is its values in order. A day's fire times are numbered from 0, in order too."""

    seconds: bytes
    minutes: bytes
    hours: bytes
    dates: Dates
    # Neither minutes nor hours are a wildcard, so the job keeps its time of day when the clock changes.
    fixed: bool

    def next(self, wall: int) -> int | None:
        """The first match that is `wall` or later."""
        today, second = divmod(wall, DAY)
        day, number = self.dates.next(today), 0
        if day == today:
            number = self._times_before(second)
            if number == self._times_a_day():
                day, number = self.dates.next(today + 1), 0
        return None if day is None else day * DAY + self._time(number)

    def span(self, start: int, end: int) -> tuple[int, int]:
        """How many matches there are from `start` up to `end`, and the last of them if there are any."""
        if start >= end:
            return 0, 0
        first_day, last_day = start // DAY, end // DAY
        days, latest_day = self.dates.span(first_day, last_day)
        head = self._times_before(start % DAY) if self.dates.next(first_day) == first_day else 0
        tail = self._times_before(end % DAY) if self.dates.next(last_day) == last_day else 0
        a_day = self._times_a_day()
        latest = last_day * DAY + self._time(tail - 1) if tail else latest_day * DAY + self._time(a_day - 1)
        return days * a_day - head + tail, latest

    def _times_a_day(self) -> int:
        return len(self.hours) * len(self.minutes) * len(self.seconds)

    def _times_before(self, second: int) -> int:
        hour, minute = second // 3600, second // 60 % 60
        count = bisect_left(self.hours, hour) * len(self.minutes)
        if hour not in self.hours:
            return count * len(self.seconds)
        count = (count + bisect_left(self.minutes, minute)) * len(self.seconds)
        return count + bisect_left(self.seconds, second % 60) if minute in self.minutes else count

    def _time(self, number: int) -> int:
        rest, second = divmod(number, len(self.seconds))
        hour, minute = divmod(rest, len(self.minutes))
        return self.hours[hour] * 3600 + self.minutes[minute] * 60 + self.seconds[second]
