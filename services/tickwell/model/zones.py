"""Time zones, read from the tzdata package so that every host agrees on them.

This module and `cron` count in whole seconds. An *instant* is seconds since 1970 UTC; a *wall time*
is an instant plus the zone's offset.
"""

from datetime import datetime
from functools import cache
from os import path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import tzdata  # type: ignore[import-untyped]

from tickwell.model.errors import InvalidArgument
from tickwell.model.names import nearest, quoted

DAY = 86_400
# No clock change is as large as this, and no two are as close together.
REACH = 2 * DAY
# Changes are looked for one block at a time. Times end in 2200, which bounds the blocks of a zone.
_BLOCK = 64 * DAY
_TZDATA = path.dirname(tzdata.__file__)


@cache
def zone_names() -> frozenset[str]:
    with open(path.join(_TZDATA, "zones"), encoding="ascii") as names:
        return frozenset(names.read().split())


@cache
def zone(name: str) -> ZoneInfo:
    """The IANA zone of that name; UTC for an empty one."""
    name = name or "UTC"
    if name not in zone_names():
        cities = {
            known.rpartition("/")[2]: known for known in sorted(zone_names(), key=lambda n: (-len(n), n))
        }
        match = nearest(name, [*cities, *zone_names()])
        remedy = f"did you mean {cities.get(match, match)!r}?" if match else ""
        if not match or "+" in name or "-" in name:  # Etc/GMT+2 is two hours *behind* UTC
            remedy = "use an IANA name such as Europe/Berlin"
        raise InvalidArgument(
            f"{quoted(name)} is not a time zone; {remedy}", reason="BAD_TIMEZONE", field="timezone"
        )
    with open(path.join(_TZDATA, "zoneinfo", name), "rb") as rules:
        return ZoneInfo.from_file(rules, key=name)


class Period(NamedTuple):
    """The instants from `start` up to `end`, which share one offset."""

    start: int
    end: int
    offset: int
    # Differs from `offset` if the clock changed at `start`.
    offset_before: int


class Clock:
    """A zone's offsets and the instants at which they change, which ZoneInfo does not reveal."""

    __slots__ = ("_blocks", "_zone")

    def __init__(self, name: str) -> None:
        self._zone = zone(name)
        self._blocks: dict[int, list[Period]] = {}

    def period(self, instant: int) -> Period:
        """The period that holds `instant`. If the clock changed within REACH before, it starts there."""
        block = instant // _BLOCK
        periods = self._blocks.get(block)
        if periods is None:
            periods = self._blocks[block] = self._scan(block * _BLOCK - REACH, (block + 1) * _BLOCK)
        for period in periods:
            if instant < period.end:
                break
        return period

    def wall(self, instant: int) -> int:
        return instant + self.period(instant).offset

    def instant(self, wall: int) -> int:
        """When the clock first reads `wall` or later: the end of a gap, the first pass of a repeat."""
        cursor = wall - DAY
        while True:
            start, end, offset, _ = self.period(cursor)
            if wall - offset < end:
                return max(wall - offset, start)
            cursor = end

    def _offset(self, instant: int) -> int:
        offset = datetime.fromtimestamp(instant, self._zone).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    def _scan(self, start: int, end: int) -> list[Period]:
        periods = []
        before = offset = self._offset(start)
        for high in range(start + REACH, end + 1, REACH):
            if self._offset(high) == offset:
                continue
            low = high - REACH
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self._offset(middle) == offset else (low, middle)
            periods.append(Period(start, high, offset, before))
            start, before, offset = high, offset, self._offset(high)
        return [*periods, Period(start, end, offset, before)]


@cache
def clock(name: str) -> Clock:
    return Clock(name)
