"""Open runs and their tasks.

A run with one task is that task, so the commonest run is one small object. A run with more has a Fan, whose
Pieces go through the same lanes, assignments and results.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Final, TypeAlias

from tickwell.internal.v1 import journal_pb2
from tickwell.model.runs import CANCELLED, QUEUED, RUNNING, SKIPPED, SUCCEEDED, RunId
from tickwell.model.times import duration_ms
from tickwell.scheduler.lanes import Pin
from tickwell.v1 import job_pb2, run_pb2

if TYPE_CHECKING:
    from tickwell.scheduler.fleet import Agent
    from tickwell.scheduler.jobs import Job, Policy
    from tickwell.scheduler.lanes import Lane

RunState: TypeAlias = run_pb2.RunState.ValueType
CLOSED: Final = -1

PREPARE: Final = journal_pb2.STAGE_PREPARE
TASKS: Final = journal_pb2.STAGE_TASKS
REDUCE: Final = journal_pb2.STAGE_REDUCE


@dataclass(slots=True)
class Detail:
    """What a run has beyond being the first attempt of a one-task occurrence. See OpenDetail."""

    seq: int = 0
    trigger: run_pb2.Trigger.ValueType = run_pb2.TRIGGER_SCHEDULE
    attempt: int = 1
    params: str | None = None
    server: str = ""
    traceparent: str = ""
    opened_at: int = 0
    waiting: bool = False
    retry_at: int = 0
    stop: RunState = run_pb2.RUN_STATE_UNSPECIFIED
    stop_reason: str = ""
    recorded: bool = False
    earlier_attempts: list[run_pb2.Attempt] = field(default_factory=list)
    fan: Fan | None = None


class Task:
    __slots__ = ("agent", "at", "detail", "job", "lane", "number", "started")

    def __init__(self, job: Job, at: int, detail: Detail | None) -> None:
        self.job = job
        self.at = at
        self.detail = detail  # a Piece shares its run's
        self.lane: Lane | None = None  # it stays set while the task is assigned
        self.agent: Agent | None = None
        self.number = 0  # of its assignment; 0 while it has none; CLOSED in the end
        self.started = 0


class Run(Task):
    __slots__ = ()

    @property
    def id(self) -> RunId:
        return RunId(self.job.uid, self.at, self.detail.seq if self.detail else 0)

    @property
    def scheduled(self) -> bool:
        return self.detail is None or self.detail.trigger == run_pb2.TRIGGER_SCHEDULE

    @property
    def backfill(self) -> bool:
        return self.detail is not None and self.detail.trigger == run_pb2.TRIGGER_BACKFILL

    @property
    def fan(self) -> Fan | None:
        return self.detail.fan if self.detail else None

    @property
    def due(self) -> int:
        """When it should have started."""
        return (self.detail and self.detail.opened_at) or self.at

    def details(self) -> Detail:
        if self.detail is None:
            self.detail = Detail()
        return self.detail


@dataclass(slots=True)
class Level:
    name: str
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    # For the reducer, as the columns of a Feed.
    index: list[int] = field(default_factory=list)
    ok: list[bool] = field(default_factory=list)
    value: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Mapping:
    """The items of one Map that have not been made tasks yet."""

    handler: str
    depth: int
    items: deque[str] = field(default_factory=deque)
    count: int = 0
    bytes: int = 0


class Piece(Task):
    __slots__ = (
        "attempt",
        "collected",
        "count",
        "depth",
        "ended",
        "fan",
        "has_output",
        "home",
        "index",
        "item",
        "kept",
        "level",
        "lingering",
        "mapping",
        "ordinal",
        "reason",
        "server",
        "stage",
        "state",
    )

    def __init__(self, fan: Fan, level: Level, home: Lane, index: int = 0, count: int = 1) -> None:
        super().__init__(fan.run.job, fan.run.at, fan.run.detail)
        self.fan = fan
        self.stage = fan.stage
        self.level = level
        self.home = home  # the lane that it joins, and joins again for a retry
        self.ordinal = fan.made
        fan.made += 1
        self.index = index
        self.count = count
        self.item = ""
        self.depth = 0
        self.attempt = 1
        self.state: RunState = QUEUED
        self.reason = self.server = ""
        self.ended = 0
        self.lingering = self.has_output = False
        self.collected = False  # its level has its value, for the reducer
        self.kept = 0  # the assignment under which its agent keeps that value
        self.mapping: Mapping | None = None

    @property
    def failed(self) -> bool:
        """Whether it has ended in a way that counts against its run."""
        if self.state == SKIPPED:
            return self.home.route.pin is not Pin.OPTIONAL
        return self.state not in (QUEUED, RUNNING, SUCCEEDED) and not (
            self.state == CANCELLED and self.fan.verdict
        )


class Fan:
    """One attempt of a run with several tasks, under the job as it was when the attempt began."""

    def __init__(self, run: Run, policy: Policy, action: bytes) -> None:
        self.run = run
        self.policy = policy
        self.wire = policy.wire + action
        self.key, self.params = run.job.key, run.job.params
        self.spec = policy.spec()
        self.grid = policy.mode == job_pb2.DISTRIBUTION_GRID
        self.reduces = bool(self.spec.reduce)
        self.timeout = duration_ms(self.spec.timeout)
        self.stage: journal_pb2.Stage.ValueType = PREPARE
        self.staged = False  # the stage's pieces have been made
        self.made = 0
        self.levels: dict[tuple[int, str], Level] = {}  # by stage and name
        self.pieces: list[Piece] = []  # those on record: all of them, but for a grid's mapped ones
        self.unsent: deque[Piece] = deque()  # held back by max_parallel
        self.mappings: list[Mapping] = []
        self.live: dict[Piece, None] = {}  # queued, assigned or waiting to retry
        self.bytes = self.depth = 0
        self.started = 0
        self.deadline = 0  # by State.mono
        # Set once the attempt's outcome is known, and it waits only for its running tasks to stop.
        self.verdict: tuple[RunState, str] | None = None
        self.cancelled = False  # they have been told to

    def level(self, name: str) -> Level:
        level = self.levels.get((self.stage, name))
        if level is None:
            level = self.levels[self.stage, name] = Level(name)
        return level

    def task_levels(self) -> list[Level]:
        return [level for (stage, _), level in self.levels.items() if stage == TASKS]

    def under_way(self) -> bool:
        """Whether any task of it has reached an agent."""
        return bool(self.started or self.verdict) or any(
            piece.number or piece.attempt > 1 for piece in self.pieces
        )

    def uncollected(self) -> list[Piece]:
        """The ended tasks whose values the reducer needs and this holder has not seen."""
        if self.grid or not self.reduces:
            return []
        return [p for p in self.pieces if p.stage == TASKS and p.number == CLOSED and not p.collected]

    def result(self) -> Piece | None:
        """The task whose value, or whose error, is the run's."""
        last = self.pieces[-1] if self.pieces else None
        if last is not None and (
            last.stage != TASKS or sum(level.total for level in self.task_levels()) == 1
        ):
            return last
        return None

    def dissolve(self) -> None:
        """Frees its memory now, rather than when the cycle collector next runs."""
        self.pieces, self.levels = [], {}
        if self.run.detail is not None and self.run.detail.fan is self:
            self.run.detail.fan = None
