"""Sets of jobs whose due times follow by arithmetic, so that an audit need not ask the system under test."""

import math
import time
import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime

APP = "bench"
DIGITS = 7
DAY = 86_400


def job_name(number):
    return f"{number:0{DIGITS}}"


def soon(lead):
    """A whole second, in ms, that is at least `lead` seconds away."""
    return math.ceil(time.time() + lead) * 1000


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


@dataclass(frozen=True)
class Plan:
    """Job n is due at `first + phase(n)`, and again each `every`. Times are ms.

    `kind` is every, second_delay, cron (with many times and zones), or for a herd, which has no phases,
    every, cron (one expression) or crons (all different).
    """

    jobs: int
    every: int
    first: int
    kind: str = "every"
    herd: bool = False
    apps: int = 1

    def phase(self, number):
        """Takes arrays too."""
        step = 1000 if self.kind == "cron" else 1
        return number * (0 if self.herd else self.every) // self.jobs // step * step

    def app(self, number):
        """All have one length, which the handlers count on."""
        return APP if self.apps == 1 else f"{number % self.apps:0{len(APP)}}"

    def definitions(self, handler):
        zones = sorted(
            zone for zone in zoneinfo.available_timezones() if zone.startswith(("Am", "Asia", "Eu"))
        )
        for number in range(self.jobs):
            job = {"app": self.app(number), "name": job_name(number), "handler": handler}
            start = datetime.fromtimestamp((self.first + self.phase(number)) / 1000, UTC)
            if self.kind in ("every", "second_delay"):
                yield job | {self.kind: f"{self.every}ms", "start": start.isoformat()}
            elif self.herd:
                yield job | {"cron": self.herd_cron(number)}
            else:
                cron = self._steady_cron(number, start)
                yield job | {"cron": cron, "timezone": zones[number % len(zones)], "start": start.isoformat()}

    def herd_cron(self, number):
        due = time.gmtime(self.first // 1000)
        days = _days(number, {due.tm_mday}) if self.kind == "crons" else "*"
        return f"{due.tm_sec} {due.tm_min} {due.tm_hour} {days} * ?"

    def _steady_cron(self, number, start):
        period = self.every // 1000
        seconds = f"{start.second % period}/{period}" if period < 60 else start.second
        # Whatever the zone, today is among these.
        near = {time.gmtime(self.first // 1000 + day * DAY).tm_mday for day in (-1, 0, 1)}
        return f"{seconds} * * {_days(number, near)} * ?"


def _days(number, needed):
    """A list of days that has the needed ones, and is different for each number."""
    others = [day for day in range(1, 29) if day not in needed]
    return ",".join(
        map(str, sorted([*needed, *(day for bit, day in enumerate(others) if number >> bit & 1)]))
    )
