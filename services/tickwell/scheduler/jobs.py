"""A job as the scheduler holds it. There may be a million, so what like jobs share is kept in a Policy."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Final

from tickwell.model import limits
from tickwell.model.runs import FAILURES, SUCCEEDED
from tickwell.model.times import duration_ms
from tickwell.scheduler.lanes import EVERY_AGENT, App, Lane, Route
from tickwell.v1 import job_pb2

if TYPE_CHECKING:
    from tickwell.model.schedule import Schedule
    from tickwell.scheduler.occurrences import Backlog
    from tickwell.scheduler.runs import Run

NEVER: Final = 1 << 62
# An occurrence that is found later than this fell due in an outage or a stall.
STALL_MS: Final = 1000
DEFAULT_WINDOW_MS: Final = 60_000
DEFAULT_RETRY_DELAY_MS: Final = 10_000


class Policy:
    """What like jobs share: no name, params, command or schedule, and the app's defaults filled in."""

    __slots__ = (
        "__weakref__",
        "alerting",
        "app",
        "attempts",
        "fans",
        "lane",
        "level",
        "limit",
        "mode",
        "older_once",
        "overlap",
        "retry_delay",
        "window",
        "wire",
    )

    def __init__(self, app: App, wire: bytes) -> None:
        self.app = app
        self.wire = wire
        spec = self.spec()
        self.mode = _mode(spec, app)
        self.fans = bool(spec.prepare or spec.reduce) or self.mode not in (
            job_pb2.DISTRIBUTION_LOCAL,
            job_pb2.DISTRIBUTION_ONE,
        )
        self.overlap = spec.overlap or job_pb2.OVERLAP_SKIP
        self.limit = limits.OPEN_RUNS if self.overlap == job_pb2.OVERLAP_ALLOW else spec.max_concurrency or 1
        self.window = DEFAULT_WINDOW_MS
        if spec.catch_up.HasField("window"):
            self.window = max(duration_ms(spec.catch_up.window), STALL_MS)
        self.older_once = spec.catch_up.older != job_pb2.OLDER_SKIP
        # Retrying the only task of a run is retrying the run.
        self.attempts = (spec.retries + 1) * (1 if self.fans else spec.task_retries + 1)
        self.retry_delay = DEFAULT_RETRY_DELAY_MS
        if spec.HasField("retry_delay"):
            self.retry_delay = duration_ms(spec.retry_delay)
        self.alerting = spec.HasField("alerts") or app.settings.HasField("alerts")
        action = "http" if spec.HasField("http") else "script" if spec.HasField("script") else "shell"
        self.level = spec.handler or action
        self.lane = app.lane(
            Route(
                handler=spec.handler,
                allow="" if spec.handler else "http" if action == "http" else "shell",
                priority=spec.priority,
                local=self.mode == job_pb2.DISTRIBUTION_LOCAL,
                selection=spec.selection or app.settings.selection or job_pb2.SELECTION_ROUND_ROBIN,
                servers=tuple(spec.servers),
                labels=tuple(sorted(spec.labels.items())),
                deadline=duration_ms(spec.start_deadline),
                width=EVERY_AGENT if self.mode == job_pb2.DISTRIBUTION_ALL else spec.instances,
            )
        )

    def spec(self) -> job_pb2.Job:
        return job_pb2.Job.FromString(self.wire)

    def backoff(self, attempt: int) -> int:
        """The wait after this attempt has failed."""
        return min(self.retry_delay << min(attempt - 1, 32), max(limits.MAX_BACKOFF_MS, self.retry_delay))


def policy_for(app: App, wire: bytes) -> Policy:
    policy = app.policies.get(wire)
    if policy is None:
        policy = app.policies[wire] = Policy(app, wire)
    return policy


def _mode(spec: job_pb2.Job, app: App) -> int:
    if spec.instances:
        return job_pb2.DISTRIBUTION_INSTANCES
    if spec.shards:
        return job_pb2.DISTRIBUTION_SHARDS
    return spec.distribution or app.settings.distribution or job_pb2.DISTRIBUTION_LOCAL


class Job:
    """It has no `record` once deleted, or while the journal knows it and the definitions do not yet."""

    __slots__ = (
        "action",
        "backlog",
        "delay",
        "due",
        "effective",
        "failures",
        "key",
        "lane",
        "last",
        "others",
        "params",
        "past",
        "policy",
        "record",
        "runs",
        "schedule",
        "successes",
        "uid",
        "waiting",
        "wake",
    )

    def __init__(self, uid: int, policy: Policy) -> None:
        self.uid = uid
        self.key = ""
        self.record = b""  # the encoded StoredJob
        self.params = ""
        self.action = b""  # an encoded Job; after the policy's `wire`, it completes what an agent is sent
        self.policy = policy
        self.lane: Lane = policy.lane
        self.schedule: Schedule | None = None  # None while paused, too
        self.delay = 0
        self.effective = 0
        # What was in force before `effective`, oldest first: each schedule, from when, and until when.
        self.past: tuple[tuple[Schedule, int, int], ...] = ()
        self.forget()

    def forget(self) -> None:
        """Drops all that came from the journal or from holding the role."""
        self.last = 0  # the last instant handled
        self.successes = self.failures = self.others = 0
        self.due = 0  # the next occurrence, or 0 if it has not been worked out
        self.wake = 0  # the time of the job's one timer
        self.runs: list[Run] | tuple[()] = ()  # those that hold a slot, oldest first; most jobs need no list
        self.waiting: deque[Run] | None = None
        self.backlog: Backlog | None = None

    def tally(self, outcome: int, count: int) -> None:
        if outcome == SUCCEEDED:
            self.successes += count
        elif outcome in FAILURES:
            self.failures += count
        else:
            self.others += count

    def give_slot(self, run: Run) -> None:
        if self.runs:
            self.runs.append(run)
        else:
            self.runs = [run]

    def next_due(self) -> int:
        """The first occurrence that has no outcome yet."""
        last, schedule = self.last, self.schedule
        if last < self.effective:
            for earlier, effective, until in self.past:
                due = earlier.next(max(last, effective - 1))
                if due is not None and due <= until:
                    return due
        if schedule is None:
            return NEVER
        if not self.delay:
            return schedule.next(max(last, self.effective - 1)) or NEVER
        if any(run.scheduled for run in (*self.runs, *(self.waiting or ()))):
            return NEVER
        due = schedule.next(last)
        if due is not None and due < self.effective:
            due = schedule.next(self.effective - self.delay)
        return due or NEVER

    def span(self, until: int) -> tuple[int, int]:
        """How many occurrences there are from `due` up to a time, under one schedule, and the last."""
        schedule = self.schedule
        for earlier, _, replaced in self.past:
            if self.due <= replaced:
                schedule, until = earlier, min(until, replaced)
                break
        if schedule is None or schedule.delay:
            return 1, self.due
        count, latest = schedule.span(self.due, until)
        return count + 1, latest or self.due
