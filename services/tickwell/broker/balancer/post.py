"""A server that this broker judges: its agent joined here last, or its own broker is gone."""

import asyncio
import copy
import logging
from collections.abc import Container

from tickwell.broker.balancer.judge import Judge
from tickwell.broker.balancer.link import Link
from tickwell.broker.balancer.reading import Facts, read
from tickwell.broker.balancer.roster import Record
from tickwell.broker.balancer.rules import Rulebook, settings_of
from tickwell.broker.balancer.series import Series
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.internal.v1.uplink_pb2 import JoinRequest, Settings
from tickwell.model import limits
from tickwell.model.conditions import Term
from tickwell.model.health import health

log = logging.getLogger(__name__)

# An agent that is changing brokers, or restarting, is back within this.
AWAY_SECONDS = 5.0
_HEALTH_SECONDS = 10
_FAULTS_SHOWN_MS = 3_600_000


class Post:
    def __init__(self, hello: Hello, record: Record, broker: str) -> None:
        self.name = hello.name
        self.hello = hello
        # `state` runs ahead of `stored`, which the store has at `revision`.
        self.stored, self.revision = record
        self.state = ServerState()
        self.state.CopyFrom(self.stored)
        self.state.broker = broker
        self.stored_hello: Hello | None = hello if record.revision else None
        self.claimed = asyncio.Event()  # the store has confirmed this broker's claim, or refused it
        self.forgotten = False  # its keys are to be deleted
        self.judge = Judge(self.name, self.state)
        self.series = Series()
        self.link: Link | None = None
        self.news = True  # something has changed since it was last judged
        self.judged = 0.0
        self.dropped_outputs = 0
        self.dropped_at = 0
        # By flow: why its latest one-off action has not been carried out.
        self.faults: dict[str, str] = {}
        self._fault_at = 0
        self._away_since = 0.0
        self._health_at = float("-inf")
        self._book: Rulebook | None = None
        self._terms: dict[str, Term] = {}
        self._watched: set[str] = set()
        self._asked: set[str] = set()
        self._running: dict[str, bool] = {}

    @property
    def has_rules(self) -> bool:
        """False from its agent's arrival until it has been judged."""
        return self._book is not None

    def attach(self, link: Link, hello: Hello) -> None:
        if hello.incarnation != self.hello.incarnation:
            self.series = Series()
            self.dropped_outputs = 0
        self.link, self.hello, self.forgotten = link, hello, False
        self.state.left_at = 0
        self.claimed.clear()
        self.news, self._book, self._asked, self._running = True, None, set(), {}

    def detach(self, now: int, clock: float) -> None:
        self.link = None
        self.state.left_at = self.state.left_at or now
        self.news, self._away_since = True, clock

    def hear(self, request: JoinRequest, now: int) -> None:
        self.series.add(request.load, now)
        if self._watched or self._running:
            # A sample may have crossed the settings that asked about a job, so the second one counts.
            running = set(request.running_jobs)
            self._running = {job: job in running for job in self._asked}
            self._asked = self._watched
        if request.dropped_outputs > self.dropped_outputs:
            self.dropped_outputs, self.dropped_at = request.dropped_outputs, now
        self.news = True

    def step(self, book: Rulebook, calendars: Container[str], now: int, clock: float) -> None:
        if book is not self._book:
            self._book = book
            rules = book.of(self.hello)
            self.judge.adopt(rules, now)
            self._terms = {label: term for rule in rules for label, term in rule.terms.items()}
            self._watched = {job for rule in rules for job in rule.watched}
            self.faults = {flow: fault for flow, fault in self.faults.items() if flow in book.rules}
        connected = True if self.link else None if clock - self._away_since < AWAY_SECONDS else False
        facts = Facts(now, connected, self.hello.started_at, self.series, self._running, calendars)
        owed = len(self.state.owed)
        self.judge.step(read(self._terms, facts), now)
        if len(self.state.owed) > owed:  # A message frees what was removed from it only when it goes itself.
            self.state = self.judge.state = copy.deepcopy(self.state)
        self.news, self.judged = False, clock
        while len(self.state.owed) > 3 and self._owed_bytes() > limits.FLOW_OWED_BYTES:
            dropped = self.state.owed.pop(0)
            self.note_fault(dropped.flow, "too many actions were waiting, so the oldest was dropped", now)
        if self.faults and now - self._fault_at > _FAULTS_SHOWN_MS:
            self.faults.clear()

    def note_fault(self, flow: str, fault: str, now: int) -> None:
        if self.faults.get(flow) != fault:
            log.warning("flow %s on %s: %s", flow, self.name, fault)
        self.faults[flow], self._fault_at = fault, now

    def _owed_bytes(self) -> int:
        return sum(owed.ByteSize() for owed in self.state.owed)

    def rate(self, clock: float) -> None:
        """Brings up to date what steers the role. Health is smoothed, since each change is a write."""
        self.state.strained = self.judge.strained
        if not self.link:
            self.state.health = 0
        elif self.series.settled and (not self.state.health or clock - self._health_at >= _HEALTH_SECONDS):
            cpu, memory = (self.series.value(Term(kind, "", _HEALTH_SECONDS)) for kind in ("cpu", "memory"))
            self.state.health, self._health_at = health(cpu or 0, memory or 0), clock

    def settings(self, *, drained: bool) -> Settings:
        """A flow takes hold at once, but lets go only when the store has its end."""
        kept = {flow.digest for flow in self.stored.flows.values() if not flow.ended_at}
        active = [rule for rule in self.judge.rules if rule.name in self.judge.active or rule.digest in kept]
        apps = self.hello.apps
        watched = (job for job in self._watched if not apps or job.partition("/")[0] in apps)
        return settings_of(self.name, active, drained=drained, watched=watched)
