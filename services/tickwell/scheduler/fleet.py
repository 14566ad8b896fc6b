"""The agents as the holder sees them, and the streams that reach them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from zlib import crc32

from tickwell.internal.v1 import dispatch_pb2
from tickwell.model.errors import TickwellError
from tickwell.scheduler.lanes import Lane, Route
from tickwell.v1 import flow_pb2

if TYPE_CHECKING:
    from tickwell.scheduler.runs import Piece, Task

OPEN = flow_pb2.NEW_JOBS_UNSPECIFIED
REDIRECT = flow_pb2.NEW_JOBS_REDIRECT
SKIP = flow_pb2.NEW_JOBS_SKIP


class Link(NamedTuple):
    """One stream from an agent."""

    hello: dispatch_pb2.Hello
    apps: frozenset[str]  # those that it may serve; empty means all
    send: Callable[[dispatch_pb2.SchedulerMessage], None]
    close: Callable[[TickwellError], None]


class Mail:
    """What an agent will be sent once this step is committed."""

    __slots__ = ("ack", "cancel", "pong", "recall", "release", "sync", "tasks")

    def __init__(self) -> None:
        self.sync = False
        self.tasks: tuple[list[Task], list[Task]] = [], []  # by Lane.background
        self.recall: list[int] = []
        self.cancel: list[int] = []
        self.release: list[int] = []
        self.ack = self.pong = 0


class Agent:
    """One incarnation of an agent. It outlives its streams, until it has been silent for too long."""

    def __init__(self, name: str, incarnation: str, started_at: int, heard: int) -> None:
        self.name = name
        self.incarnation = incarnation
        self.started_at = started_at
        self.salt = crc32(name.encode())
        self.heard = heard  # by State.awake
        self.vouched = heard  # when its helper process last said that it is alive but cannot speak
        self.clock = 0  # its own time, up to which every ended task has been reported
        self.quiet = False  # it has not been heard lately, so it is given nothing new
        self.drained = False  # by the definitions, which the holder may have before the agent does
        self.link: Link | None = None
        self.handlers: frozenset[str] = frozenset()
        self.status = dispatch_pb2.Status()
        self.capacity = self.background_capacity = 0
        self.tasks: dict[int, Task] = {}  # open assignments, by number
        self.background = 0  # how many of them are
        self.kept: dict[int, Piece] = {}  # ended ones whose values it keeps for a reducer

    def room(self, lane: Lane) -> int:
        if lane.background:
            return self.background_capacity - self.background
        return self.capacity - len(self.tasks) + self.background

    def serves(self, app: str) -> bool:
        link = self.link
        return link is not None and not self.quiet and (not link.apps or app in link.apps)

    def has_labels(self, route: Route) -> bool:
        labels = self.link.hello.labels if self.link else {}
        return all(key in labels and labels[key] == value for key, value in route.labels)

    def can_run(self, route: Route) -> bool:
        if route.handler:
            return route.handler in self.handlers
        return self.link is not None and route.allow in self.link.hello.allow

    def gate(self, route: Route) -> int:
        """What its gate does to this route's tasks."""
        gate = self.status.gate
        if self.drained or gate.drained or self.status.stopping:
            return REDIRECT
        urgent = gate.HasField("except_priority") and route.priority >= gate.except_priority
        if not gate.new_jobs or route.forced or urgent:
            return OPEN
        return REDIRECT if route.shuns_gates else gate.new_jobs

    def gate_reason(self) -> str:
        if self.status.stopping:
            return f"the agent on {self.name} is shutting down"
        if self.drained or self.status.gate.drained:
            return f"{self.name} is drained: `tickwell server resume {self.name}` ends that"
        return self.status.gate.reason or f"a flow is active on {self.name}"
