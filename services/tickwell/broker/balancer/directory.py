"""Admits agents, judges their servers as samples come in, and tells each agent what follows.

- No agent is sent Settings before its server's stored state is loaded and the catalog has reached the
  definitions that it was judged by. Until then it keeps those that it has.
- Nothing on the way from a sample to a closed gate waits for the store.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import TYPE_CHECKING

from tickwell.broker.balancer.actions import Actions
from tickwell.broker.balancer.admission import await_name
from tickwell.broker.balancer.exchange import Exchange
from tickwell.broker.balancer.ledger import Ledger
from tickwell.broker.balancer.link import Link
from tickwell.broker.balancer.post import Post
from tickwell.broker.balancer.roster import Roster
from tickwell.broker.balancer.rules import Rulebook
from tickwell.broker.balancer.steering import Steering
from tickwell.internal.v1.dispatch_pb2 import Hello, Peers
from tickwell.model import limits
from tickwell.model.calendars import shared_days
from tickwell.model.errors import AlreadyExists, TickwellError, Unavailable
from tickwell.model.times import now_ms, zone
from tickwell.rpc.access import Caller
from tickwell.rpc.server_names import check_claim
from tickwell.rpc.tasks import first
from tickwell.rpc.telemetry import meter
from tickwell.store import keys
from tickwell.store.mirror import mirror
from tickwell.v1.cluster_pb2 import Problem
from tickwell.v1.flow_pb2 import FlowStatus

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.2
_SILENT_SECONDS = 15
_CLAIM_SECONDS = 2
_DROPS_SHOWN_MS = 600_000

_agents = meter.create_gauge("tickwell.broker.agents", description="Agents connected to this broker")
_active = meter.create_gauge("tickwell.flows.active", description="Activations that this broker judges")


class Directory:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker
        self._roster = Roster()
        self.ledger = Ledger(broker.store, self._roster, broker.leadership.instance, self._on_stored)
        self.exchange = Exchange(broker, self._roster, self.ledger, self._explain)
        self.steering = Steering(broker, self.ledger, self.book)
        self._actions = Actions(broker, self.ledger)
        self._book: Rulebook | None = None
        self._peers = Peers()
        # The servers whose health and strain can matter: those with one of several schedulers.
        self._rivals: set[str] = set()
        self._today: set[str] = set()
        self._today_at = 0
        broker.catalog.listeners.append(self._on_definition)

    @property
    def agents(self) -> int:
        records = map(self.ledger.record, self.ledger.names())
        return sum(not record.state.left_at for record in records if record)

    def serves(self, name: str, caller: Caller) -> bool:
        """Whether that server's agent serves any app that the caller sees."""
        apps = self.ledger.hello(name).apps
        return not apps or any(map(caller.sees, apps))

    async def seen_by(self, caller: Caller) -> list[str]:
        """The servers that have had an agent and serve an app of the caller's, in order."""
        await self.ready()
        return sorted(name for name in self.ledger.names() if self.serves(name, caller))

    def book(self) -> Rulebook:
        if self._book is None:
            self._book = Rulebook(self._broker.catalog.flows)
        return self._book

    async def ready(self) -> None:
        await self._roster.loaded.wait()

    def problems(self) -> list[Problem]:
        problems = [
            Problem(
                reason="FLOW_UNREADABLE",
                message=f"flow {name} cannot be read, and does nothing",
                remedy="apply it again, or delete it",
            )
            for name in self.book().faults
        ]
        posts = self.ledger.posts.values()
        if failing := sorted({flow for post in posts for flow in post.faults}):
            message = f"flow {failing[0]} has an action that could not be carried out"
            remedy = f"`tickwell flow get {failing[0]}` says where and why"
            problems.append(Problem(reason="FLOW_ACTION_FAILED", message=message, remedy=remedy))
        if dropping := [post.name for post in posts if now_ms() - post.dropped_at < _DROPS_SHOWN_MS]:
            message = f"{len(dropping)} agent(s), such as {dropping[0]}, had to drop results or logs of runs"
            remedy = "check that history keeps up and has room, or have jobs write less"
            problems.append(Problem(reason="OUTPUTS_DROPPED", message=message, remedy=remedy))
        return problems

    async def run(self) -> None:
        following = mirror(self._broker.store, keys.DIRECTORY, self._roster)
        await first(self._work(), following, self._follow_members())

    async def _work(self) -> None:
        await self.ready()
        while_leading = self._broker.leadership.while_leading
        await first(
            self._keep_judging(),
            self.ledger.run(),
            self.exchange.run(),
            self._actions.run(),
            while_leading(self.steering.run),
            while_leading(self._adopt_orphans),
        )

    async def _keep_judging(self) -> None:
        while True:
            await asyncio.sleep(_ROUND_SECONDS)
            await self._round()
            posts = self.ledger.posts.values()
            _agents.set(sum(post.link is not None for post in posts))
            _active.set(sum(len(post.judge.active) for post in posts))

    @contextlib.asynccontextmanager
    async def joined(self, hello: Hello, caller: Caller) -> AsyncIterator[tuple[Post, Link]]:
        """Holds the agent's name for the length of the block."""
        await self.ready()
        while True:
            await await_name(hello, self.ledger, self.exchange)
            check_claim(self._broker.tokens, self.ledger.hello(hello.name), caller)
            post, link = self.ledger.claim(hello.name), Link()
            if post.link:
                post.link.end(_replaced(post.hello, hello))
            post.attach(link, hello)
            try:
                # With the store away, the state last seen must do: the agent needs its peers.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_CLAIM_SECONDS):
                        await post.claimed.wait()
                if self.ledger.posts.get(post.name) is post:
                    await self._broker.catalog.reach(post.state.definitions)
                    link.tell_peers(self._peers)
                    self._judge(post, now_ms(), time.monotonic())
                    log.info("agent %s has joined, with token %s", post.name, caller.name)
                    yield post, link
                    return
            finally:
                self._leave(post, link)
            await asyncio.sleep(0.05)  # its last broker wrote at the same moment

    def _leave(self, post: Post, link: Link) -> None:
        if post.link is link:
            post.detach(now_ms(), time.monotonic())
            if self.ledger.posts.get(post.name) is post and not self._broker.stopping.is_set():
                log.info("agent %s has left", post.name)
                self.ledger.save(post)

    async def _round(self) -> None:
        crowded = len(self._roster.records) >= limits.SERVERS * 0.9
        for count, post in enumerate(list(self.ledger.posts.values())):
            if count % 50 == 0:
                await asyncio.sleep(0)
                now, clock = now_ms(), time.monotonic()
            if self.ledger.is_superseded(post):
                self.ledger.drop(post)
                continue
            if link := post.link:
                link.beat(clock)
                if self._broker.stopping.is_set():
                    link.end(Unavailable("the broker is stopping; join another", reason="STOPPING"))
                elif clock - link.heard > _SILENT_SECONDS:
                    link.end(
                        Unavailable(f"no load has come for {_SILENT_SECONDS}s; join again", reason="SILENT")
                    )
                    self._leave(post, link)
            elif now - post.state.left_at > (60_000 if crowded else limits.FORGET_SERVER_MS):
                self._forget(post, now)
                continue
            if post.news or 0 < post.judge.due <= now or clock - post.judged > (2 if link else 1):
                self._judge(post, now, clock)

    def _judge(self, post: Post, now: int, clock: float) -> None:
        catalog = self._broker.catalog
        if catalog.revision < post.state.definitions:
            return
        post.step(self.book(), self._calendars(now), now, clock)
        if post.name in self._rivals:
            post.rate(clock)
        if post.state != post.stored:
            post.state.definitions = catalog.revision
            self.ledger.save(post)
        self._tell(post)

    def _tell(self, post: Post) -> None:
        if post.link and post.has_rules:
            post.link.tell_settings(post.settings(drained=post.name in self._broker.catalog.drained))

    def _on_stored(self, post: Post) -> None:
        self._tell(post)
        self._actions.notice(post)

    def _forget(self, post: Post, now: int) -> None:
        post.judge.adopt((), now)
        post.forgotten = not post.state.owed
        if post.forgotten or post.state != post.stored:
            self.ledger.save(post)

    def _calendars(self, now: int) -> set[str]:
        """Those that flows name and that include today."""
        if self._today_at != now // 1000:
            self._today_at, self._today = now // 1000, set()
            for name in self.book().calendars & self._broker.catalog.calendars.keys():
                calendar = self._broker.catalog.calendars[name]
                with contextlib.suppress(TickwellError):  # one that cannot be read has no days
                    today = datetime.fromtimestamp(now / 1000, zone(calendar.timezone or "UTC")).date()
                    if shared_days(calendar).allows(today):
                        self._today.add(name)
        return self._today

    def _explain(self, post: Post, flow: str) -> FlowStatus | None:
        rule = self.book().rules.get(flow)
        if rule is None or rule.excludes(post.hello):
            return None
        if rule not in post.judge.rules:
            self._judge(post, now_ms(), time.monotonic())
        status = post.judge.explain(rule, now_ms())
        if flow in post.faults:
            status.reason += f"; {post.faults[flow]}"
        return status

    def _on_definition(self, key: str, old: object, new: object) -> None:
        if key.startswith((keys.FLOWS, keys.CALENDARS)):
            self._book, self._today_at = None, 0
            for each in self.ledger.posts.values():
                each.news = True
        elif key.startswith(keys.DRAINED) and (post := self.ledger.posts.get(key.removeprefix(keys.DRAINED))):
            self._tell(post)

    async def _follow_members(self) -> None:
        holder = self._broker.holder
        while True:
            members = holder.members
            self._peers = Peers(addresses=sorted({member.address for member in members.values()}))
            self._rivals = set(members) if len(members) > 1 and self.steering.automatic else set()
            for post in self.ledger.posts.values():
                if post.link:
                    post.link.tell_peers(self._peers)
            await holder.election.changed()

    async def _adopt_orphans(self) -> None:
        """Takes over the servers of brokers that are gone, until their agents join another."""
        store, leadership = self._broker.store, self._broker.leadership
        while True:
            if self._orphans(leadership.is_running):
                # The list of brokers comes by another watch, which may lag.
                with contextlib.suppress(Unavailable):
                    page = await store.range(keys.BROKERS, keys.end_of(keys.BROKERS))
                    running = {item.key.removeprefix(keys.BROKERS) for item in page.items}
                    for name in self._orphans(running.__contains__, page.revision):
                        self.ledger.claim(name).detach(now_ms(), time.monotonic())
            await asyncio.sleep(1)

    def _orphans(self, is_running: Callable[[str], bool], as_of: int = 1 << 63) -> list[str]:
        return [
            name
            for name, (state, revision) in self._roster.records.items()
            if name not in self.ledger.posts and revision <= as_of and not is_running(state.broker)
        ]


def _replaced(old: Hello, new: Hello) -> TickwellError:
    if old.incarnation == new.incarnation:
        return Unavailable("the agent has opened another stream", reason="REJOINED")
    return AlreadyExists(
        f"another agent took the name {old.name} while this one was silent; give one of them another --name",
        reason="NAME_TAKEN",
        field="name",
    )
