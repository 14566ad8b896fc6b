"""Lanes: one queue for all the tasks of an app that may go to the same agents.

Placement judges a lane once for all its tasks, and a lane that nobody can serve holds up no other.
"""

from __future__ import annotations

from collections import deque
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakValueDictionary

from tickwell.internal.v1 import stored_pb2

if TYPE_CHECKING:
    from tickwell.scheduler.fleet import Agent
    from tickwell.scheduler.jobs import Policy
    from tickwell.scheduler.runs import Task

EVERY_AGENT = -1


class Pin(Enum):
    """How firmly a task is bound to one server."""

    NONE = auto()
    SOFT = auto()  # it waits its turn there, but any other agent will do if that one leaves
    DISTINCT = auto()  # any agent will do that has no other task of the run
    OPTIONAL = auto()  # it is skipped if that agent is drained or gone
    HARD = auto()


class Route(NamedTuple):
    handler: str = ""
    allow: str = ""  # "shell" or "http", for a task that runs no handler
    priority: int = 0
    local: bool = False
    selection: int = 0
    servers: tuple[str, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    deadline: int = 0
    background: bool = False
    forced: bool = False  # passes a flow's gate
    shuns_gates: bool = False  # goes elsewhere whatever a gate says, since its run is under way
    pin: Pin = Pin.NONE
    server: str = ""
    # Not 0 for a run that waits to be given this many agents, or EVERY_AGENT, and is then cut into tasks.
    width: int = 0


class Lane:
    __slots__ = (
        "__weakref__",
        "agents",
        "app",
        "background",
        "gated",
        "gates",
        "judged",
        "noticed",
        "open",
        "queue",
        "reason",
        "route",
        "stranded_at",
        "turn",
    )

    def __init__(self, app: App, route: Route) -> None:
        self.app = app
        self.route = route
        self.background = route.background
        # A task leaves lazily: it counts only while it points to this lane and has no assignment.
        self.queue: deque[Task] = deque()
        self.turn = 0
        # What placement found when it last judged the lane, and under which version of the fleet.
        self.judged: object = None
        self.agents: list[Agent] = []
        self.gates: dict[Agent, int] = {}
        self.open: frozenset[Agent] = frozenset()
        self.reason = ""
        self.gated = False
        self.stranded_at: int | None = None  # since when no agent can serve it
        self.noticed: set[int] = set()  # the jobs that have been reported for that


class App:
    __slots__ = ("_lanes", "name", "policies", "running", "settings", "stored")

    def __init__(self, name: str) -> None:
        self.name = name
        self.stored = stored_pb2.StoredApp()
        self.settings = self.stored.app
        self.running = 0  # tasks that agents hold
        self.policies: WeakValueDictionary[bytes, Policy] = WeakValueDictionary()
        self._lanes: WeakValueDictionary[Route, Lane] = WeakValueDictionary()

    def forget(self) -> None:
        """Lanes outlive a term of the role, with the definitions. What was in them must not."""
        self.running = 0
        for lane in list(self._lanes.values()):
            lane.queue.clear()
            lane.agents, lane.judged, lane.stranded_at = [], None, None

    def lane(self, route: Route) -> Lane:
        lane = self._lanes.get(route)
        if lane is None:
            lane = self._lanes[route] = Lane(self, route)
        return lane
