"""Which events are alerts, and how many messages they make. No clock and no I/O."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from tickwell.model import runs, times
from tickwell.v1 import job_pb2 as kinds
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.job_pb2 import AlertKind, Alerts

CONSECUTIVE = 11
DIGEST_MS = times.MINUTE_MS
# Up to this many alerts that wait for a channel go one by one, and more go as one summary.
_SINGLY, _SINGLY_WHEN_LATE = 10, 3
_LATE_MS = 30 * times.SECOND_MS
_SUMMARY_LINES = 10
_MOST_RETRY_SECONDS = 30


def kind_name(kind: int) -> str:
    return AlertKind.Name(AlertKind.ValueType(kind)).removeprefix("ALERT_KIND_").lower()


def streak_kind(failed: bool, streak: int, has_succeeded: bool) -> AlertKind.ValueType | None:
    """`streak` includes a failure, and is the one that a success ends."""
    if not failed:
        return kinds.ALERT_KIND_RECOVERY
    if streak == 1:
        return kinds.ALERT_KIND_FAILURE
    return kinds.ALERT_KIND_CONSECUTIVE_FAILURES if streak == CONSECUTIVE and has_succeeded else None


def wants(switch: Alerts, kind: int) -> bool:
    return switch.enabled and (not switch.on or kind in switch.on)


def describe(kind: int, job: str, state: int, number: int, reason: str) -> str:
    """`number` is the length of a streak, or how many occurrences were missed."""
    if kind == kinds.ALERT_KIND_RECOVERY:
        return f"{job} succeeded after {_counted(number, 'failure')}"
    if kind == kinds.ALERT_KIND_CONSECUTIVE_FAILURES:
        what = f"has failed {number} times in a row"
    elif kind == kinds.ALERT_KIND_MISSED:
        what = f"missed {_counted(number, 'occurrence')}"
    elif kind == kinds.ALERT_KIND_TIMEOUT:
        what = "timed out"
        if reason.startswith(what):
            return f"{job} {reason}"
    else:
        what = "was lost" if state == runs.LOST else "failed"
    return f"{job} {what}: {reason}" if reason else f"{job} {what}"


class Burst(NamedTuple):
    until: int
    held: Alert  # the first alert since the last message, with the count of all, which may be 0


class Bursts:
    """After the first alert of an app and kind, one digest a minute, until a minute passes with none.

    Jobs that name other channels are another burst, so that no channel hears of a job that does not name it.
    """

    def __init__(self, bursts: dict[str, Burst]) -> None:
        self.open = bursts
        self.changed: set[str] = set()

    def offer(self, alert: Alert, now: int) -> Alert | None:
        """The alert, if it is to be sent now. Call `close` first."""
        key = identify([alert.app, str(alert.kind), *alert.channels])
        self.changed.add(key)
        if (burst := self.open.get(key)) is None:
            self.open[key] = Burst(now + DIGEST_MS, Alert())
            return alert
        if burst.held.count:
            burst.held.count += 1
        else:
            burst.held.CopyFrom(alert)
        return None

    def due(self, now: int) -> list[str]:
        # A clock that was set back must not hold a digest for longer than a minute.
        return [key for key, burst in self.open.items() if not 0 < burst.until - now <= DIGEST_MS]

    def close(self, now: int) -> list[Alert]:
        """The digests whose minute is over."""
        digests = []
        for key in self.due(now):
            self.changed.add(key)
            held = self.open.pop(key).held
            if held.count:
                self.open[key] = Burst(now + DIGEST_MS, Alert())
                digests.append(held)
            if held.count > 1:
                others = f"{held.count:,} more {kind_name(held.kind)} alerts in app {held.app}"
                held.message = f"{others}; the first: {held.message}"
        return digests


def goes_singly(waiting: int, oldest_time: int, has_failed: bool, now: int) -> bool:
    late = has_failed or now - oldest_time > _LATE_MS
    return waiting <= (_SINGLY_WHEN_LATE if late else _SINGLY)


def summarize(first: Sequence[Alert], waiting: int, channel: str) -> Alert:
    """One message in place of all that wait for a channel, of which `first` are the oldest."""
    lines = [f"- {alert.message}" for alert in first[:_SUMMARY_LINES]]
    if waiting > len(lines):
        lines.append(f"and {waiting - len(lines):,} more; `tickwell alert list` has them all")
    summary = Alert()
    summary.CopyFrom(first[0])
    summary.id = identify([first[0].id, channel, str(waiting)])
    summary.count = sum(alert.count for alert in first) + waiting - len(first)
    summary.message = "\n".join([f"{waiting:,} alerts were waiting for channel {channel}:", *lines])
    return summary


def retry_seconds(failures: int) -> float:
    return float(min(2 ** min(failures - 1, 10), _MOST_RETRY_SECONDS))


def identify(parts: Sequence[str]) -> str:
    return hashlib.blake2b("\n".join(parts).encode(), digest_size=12).hexdigest()


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
