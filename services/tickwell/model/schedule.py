"""When a job is due. Times are milliseconds since 1970 UTC.

Invariants:
- `next(t)` is later than `t` and depends on nothing else, so a schedule may be shared.
- `span` counts exactly the instants that repeated `next` calls would visit.
- Both end in bounded work. Cron and calendars know no time past limits.END_OF_TIME_MS.
- A fixed time of day in a gap fires once, as the gap ends; in a repeated span, on the first pass only.
  With wildcard minutes or hours, a job fires whenever the clock reads a match. Intervals ignore zones.
- `start` and the calendar judge an occurrence before jitter delays it. Nothing fires after `end`.
"""

from functools import lru_cache
from hashlib import blake2b

from tickwell.model.calendars import Days, shared_days
from tickwell.model.cron import Cron, memo
from tickwell.model.cron_syntax import parse_cron
from tickwell.model.errors import InvalidArgument
from tickwell.model.limits import END_OF_TIME_MS
from tickwell.model.times import duration_ms, timestamp_ms
from tickwell.model.zones import DAY, REACH, Clock, clock
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.job_pb2 import Job

SCHEDULE_FIELDS = ("cron", "every", "second_delay", "at")
TIMING_FIELDS = (*SCHEDULE_FIELDS, "timezone", "start", "end", "calendar", "jitter")

# A schedule that lands on this many closed days in a row, besides a calendar's listed dates, is taken
# never to fire again. That looks at least 19 years ahead.
_CLOSED_DAYS = 1000
_LAST_MS = END_OF_TIME_MS - 1


class Schedule:
    __slots__ = ()

    # The `second_delay`, if that is the kind. Its `next` takes the end of the last run, or 0 for none.
    delay: int = 0
    # Whether it is an `at`.
    once: bool = False
    # Whether `next` may take over a microsecond or two.
    costly: bool = False

    def next(self, after: int) -> int | None:
        """The first occurrence later than `after`."""
        raise NotImplementedError

    def span(self, after: int, until: int) -> tuple[int, int]:
        """How many occurrences are later than `after` and no later than `until`, and the latest, or 0."""
        due = self.next(after)
        return (0, 0) if due is None or due > until else (1, due)

    def upcoming(self, after: int, count: int) -> list[int]:
        """The next `count` occurrences, or as many as are left."""
        times: list[int] = []
        while len(times) < count and (due := self.next(times[-1] if times else after)) is not None:
            times.append(due)
        return times


class _Every(Schedule):
    __slots__ = ("_first", "_period")

    def __init__(self, first: int, period: int) -> None:
        self._first = first
        self._period = period

    def next(self, after: int) -> int:
        return (
            self._first
            if after < self._first
            else after + self._period - (after - self._first) % self._period
        )

    def span(self, after: int, until: int) -> tuple[int, int]:
        due = self.next(after)
        if due > until:
            return 0, 0
        further = (until - due) // self._period
        return further + 1, due + further * self._period


class _At(Schedule):
    __slots__ = ("_instant",)
    once = True

    def __init__(self, instant: int) -> None:
        self._instant = instant

    def next(self, after: int) -> int | None:
        return self._instant if after < self._instant else None


class _Cron(Schedule):
    """An expression in a zone. Jobs that agree in both share one, and so its last answer."""

    __slots__ = ("_clock", "_cron", "_known")
    costly = True

    def __init__(self, cron: Cron, clock: Clock) -> None:
        self._cron = cron
        self._clock = clock
        self._known = (0, 0)

    def next(self, after: int) -> int | None:
        asked, due = self._known
        if asked <= after < due:
            return due
        instant = self._find(max(after, -1) // 1000 + 1)
        if instant is None:
            return None
        known = self._known = memo(after, instant * 1000)
        return known[1]

    def _find(self, instant: int) -> int | None:
        """The first occurrence that is `instant` or later, in seconds."""
        while instant * 1000 < END_OF_TIME_MS:
            start, end, offset, offset_before = self._clock.period(instant)
            wall = instant + offset
            if self._cron.fixed and (instant == start or wall < start + offset_before):
                wall = start + offset_before  # back over the gap, or on past the second pass
            match = self._cron.next(wall)
            if match is not None and match - offset < end:
                return max(match - offset, start)
            if end - instant < REACH:
                instant = end  # the clock may be about to go back over a match
            elif match is None:
                break
            else:
                instant = max(end, match - offset - REACH)
        return None

    def span(self, after: int, until: int) -> tuple[int, int]:
        count = latest = 0
        instant, stop = max(after, -1) // 1000 + 1, min(until, _LAST_MS) // 1000 + 1
        while instant < stop:
            start, end, offset, offset_before = self._clock.period(instant)
            end, wall = min(end, stop), instant + offset
            if self._cron.fixed and instant == start and offset > offset_before:
                # The times in the gap and the one at its end are a single occurrence.
                if self._cron.span(start + offset_before, wall + 1)[0]:
                    count, latest = count + 1, start
                wall += 1
            elif self._cron.fixed:
                wall = max(wall, start + offset_before)
            matches, last = self._cron.span(wall, end + offset)
            if matches:
                count, latest = count + matches, last - offset
            instant = end
        return count, latest * 1000


class _Bounds:
    """A job's `start`, `end` and calendar."""

    __slots__ = ("_clock", "days", "end", "start")

    def __init__(self, start: int, end: int, days: Days | None, clock: Clock) -> None:
        self.start = start
        self.end = end
        self.days = days
        self._clock = clock

    def admit(self, time: int) -> int | None:
        """The first time within bounds that is `time` or later."""
        time = max(time, self.start)
        while self.days and time <= self.end:
            today = self._day_of(time)
            day = self.days.next(today)
            if day == today:
                break
            if day is None or day * DAY * 1000 > END_OF_TIME_MS:
                return None
            # A clock that goes back across midnight has passed that day's start once already.
            time = max(self._start_of(day), time - time % 1000 + 1000)
        return time if time <= self.end else None

    def stretches(self, after: int, until: int) -> list[tuple[int, int]]:
        """The parts of the span that are within bounds, each as `after` and `until`."""
        after, until = max(after, self.start - 1), min(until, self.end)
        if not self.days or after >= until:
            return [(after, until)]
        return [
            (max(after, self._start_of(first) - 1), min(until, self._start_of(stop) - 1))
            for first, stop in self.days.stretches(self._day_of(after), self._day_of(until))
        ]

    def _day_of(self, time: int) -> int:
        return self._clock.wall(time // 1000) // DAY

    def _start_of(self, day: int) -> int:
        return self._clock.instant(day * DAY) * 1000


class _Bounded(Schedule):
    """The occurrences of another schedule that are within bounds, each delayed by the job's jitter."""

    __slots__ = ("_bounds", "_inner", "_jitter", "costly", "once")

    def __init__(self, inner: Schedule, bounds: _Bounds, jitter: int) -> None:
        self._inner = inner
        self._bounds = bounds
        self._jitter = jitter
        self.once = inner.once
        self.costly = inner.costly or bounds.days is not None

    def next(self, after: int) -> int | None:
        bounds = self._bounds
        due = self._inner.next(max(after - self._jitter, bounds.start - 1))
        if bounds.days:
            due = self._on_an_open_day(due, _CLOSED_DAYS + bounds.days.listed)
        if due is not None and self._jitter:
            due += self._jitter
        return None if due is None or due > bounds.end else due

    def _on_an_open_day(self, due: int | None, tries: int) -> int | None:
        for _ in range(tries):
            opening = None if due is None else self._bounds.admit(due)
            if opening is None or opening == due:
                return opening
            due = self._inner.next(opening - 1)
        return None

    def span(self, after: int, until: int) -> tuple[int, int]:
        count = latest = 0
        until = min(until, self._bounds.end)
        for stretch in self._bounds.stretches(after - self._jitter, until - self._jitter):
            found, last = self._inner.span(*stretch)
            if found:
                count, latest = count + found, last + self._jitter
        return count, latest


class _Delay(Schedule):
    """Jitter moves only a run that begins a chain: between runs, the delay is exact."""

    __slots__ = ("_anchor", "_bounds", "_jitter", "costly", "delay")

    def __init__(self, delay: int, anchor: int, bounds: _Bounds | None, jitter: int) -> None:
        self.delay = delay
        self._anchor = anchor
        self._bounds = bounds
        self._jitter = jitter
        self.costly = bounds is not None and bounds.days is not None

    def next(self, after: int) -> int | None:
        due = after + self.delay if after else self._anchor
        if self._bounds is None:
            return due if after else due + self._jitter
        opening = self._bounds.admit(due)
        if opening is None or (after and opening == due):
            return opening
        return min(opening + self._jitter, self._bounds.end)


@lru_cache(8192)
def cron_schedule(expression: str, zone: str) -> Schedule:
    return _Cron(parse_cron(expression), clock(zone))


@lru_cache(4096)
def _bounds(start: int, end: int, days: Days | None, zone: str) -> _Bounds:
    return _Bounds(start, min(end, _LAST_MS), days, clock(zone))


def compile_schedule(
    job: Job, *, anchor: int, zone: str, calendar: Calendar | None, key: str
) -> Schedule | None:
    """The job's schedule whether or not it is paused, or None if it runs only when triggered.

    `anchor` is what an interval counts from if there is no `start`. `key`, APP/NAME, decides the jitter.
    """
    has = job.HasField
    has_start, has_end = has("start"), has("end")
    start = timestamp_ms(job.start) if has_start else 0
    jitter = _jitter(key, duration_ms(job.jitter)) if has("jitter") else 0
    bounded = has_start or has_end or calendar is not None
    schedule: Schedule
    if has("every"):
        period = _interval(duration_ms(job.every), "every")
        first = start if has_start else anchor + period
        if not has_end and calendar is None:
            return _Every(first + jitter, period)
        schedule = _Every(first, period)
    elif job.cron:
        schedule = cron_schedule(job.cron, zone)
    elif has("second_delay"):
        delay = _interval(duration_ms(job.second_delay), "second_delay")
        return _Delay(delay, anchor, _bounds_of(job, start, calendar, zone) if bounded else None, jitter)
    elif has("at"):
        schedule = _At(timestamp_ms(job.at))
    else:
        return None
    return (
        _Bounded(schedule, _bounds_of(job, start, calendar, zone), jitter) if bounded or jitter else schedule
    )


def _bounds_of(job: Job, start: int, calendar: Calendar | None, zone: str) -> _Bounds:
    end = timestamp_ms(job.end) if job.HasField("end") else END_OF_TIME_MS
    if calendar is None:
        return _bounds(start, end, None, "UTC")  # only days depend on the zone
    return _bounds(start, end, shared_days(calendar), zone)


def _interval(ms: int, field: str) -> int:
    """Guards against a stored record that validation never saw."""
    if ms <= 0:
        raise InvalidArgument("an interval must be positive", reason="BAD_DURATION", field=field)
    return ms


def _jitter(key: str, span: int) -> int:
    return int.from_bytes(blake2b(key.encode(), digest_size=8).digest()) % span if span > 0 else 0
