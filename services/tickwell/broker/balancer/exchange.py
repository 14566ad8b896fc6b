"""How a broker learns the load of servers whose agents are connected to other brokers.

Samples never go to the store by themselves. A broker that is asked about such servers writes one question,
and each broker that judges some of them writes one answer. The keys are reused, under the asker's lease.
A broker has one question open at a time, asks only for samples that it lacks, and keeps answers for a second;
for ten while no scheduler holds the role, since nobody compacts the store then.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tickwell.broker.balancer.ledger import Ledger
from tickwell.broker.balancer.post import Post
from tickwell.broker.balancer.roster import Roster
from tickwell.broker.balancer.series import Series
from tickwell.internal.v1.directory_pb2 import Answer, Question
from tickwell.model.errors import Unavailable
from tickwell.model.times import now_ms, timestamp_ms
from tickwell.store import keys
from tickwell.store.base import LeaseGone, Put, StoreFull
from tickwell.v1.flow_pb2 import FlowStatus

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.5
_SPACING_SECONDS = 0.1
_KEEP_SECONDS = 1.0
_KEEP_UNCOMPACTED_SECONDS = 10.0
_ANSWER_BYTES = 512 * 1024  # of samples, and again of statuses
_SAMPLE_BYTES = 80
_GAP_MS = 5000


@dataclass(slots=True)
class _Copy:
    """What is known of a server that another broker judges."""

    series: Series = field(default_factory=Series)
    covers: int = 0  # `series` has no hole from this time on
    asked: float = float("-inf")
    flow: str = ""
    status: FlowStatus | None = None


class Exchange:
    def __init__(
        self,
        broker: "Broker",
        roster: Roster,
        ledger: Ledger,
        explain: Callable[[Post, str], FlowStatus | None],
    ) -> None:
        self._broker = broker
        self._roster = roster
        self._ledger = ledger
        self._explain = explain
        self._instance = broker.leadership.instance
        self._copies: dict[str, _Copy] = {}
        self._turn = asyncio.Lock()
        self._asked = float("-inf")

    def series(self, name: str) -> Series:
        if post := self._ledger.posts.get(name):
            return post.series
        return self._copies[name].series if name in self._copies else Series()

    def status(self, name: str, flow: str) -> FlowStatus | None:
        if post := self._ledger.posts.get(name):
            return self._explain(post, flow)
        copy = self._copies.get(name)
        return copy.status if copy and copy.flow == flow else None

    async def learn(
        self, names: Collection[str], *, seconds: int = 0, flow: str = "", urgent: bool = False
    ) -> bool:
        """Brings `series` and `status` up to date for these servers. True if it asked and all answered."""
        if not self._stale(names, seconds, flow, urgent):
            return False
        with contextlib.suppress(TimeoutError, Unavailable, StoreFull, LeaseGone):
            async with asyncio.timeout(_PATIENCE_SECONDS), self._turn:
                await asyncio.sleep(self._asked + _SPACING_SECONDS - time.monotonic())
                if stale := self._stale(names, seconds, flow, urgent):
                    await self._ask(stale, now_ms() - seconds * 1000, flow)
                    return True
        return False

    def _stale(self, names: Collection[str], seconds: int, flow: str, urgent: bool) -> dict[str, str]:
        """The servers to ask about, with their brokers."""
        keep = 0 if urgent else _KEEP_SECONDS if self._broker.holder.epoch else _KEEP_UNCOMPACTED_SECONDS
        clock, since = time.monotonic(), now_ms() - seconds * 1000
        stale = {}
        for name in names:
            record = self._roster.records.get(name)
            if record is None or name in self._ledger.posts or (record.state.left_at and not flow):
                continue
            copy = self._copies.get(name)
            if copy and clock - copy.asked < keep and copy.covers <= since and flow in ("", copy.flow):
                continue
            if record.state.broker != self._instance and self._broker.leadership.is_running(
                record.state.broker
            ):
                stale[name] = record.state.broker
        return stale

    async def _ask(self, stale: dict[str, str], since: int, flow: str) -> None:
        question = Question(flow=flow, lease=self._broker.leadership.lease)
        if not question.lease:
            raise LeaseGone
        self._asked = time.monotonic()
        self._copies = {name: copy for name, copy in self._copies.items() if name in self._roster.records}
        for name in stale:
            copy = self._copies.setdefault(name, _Copy(covers=since))
            if copy.covers > since or copy.series.time < since - _GAP_MS:
                copy.series, copy.covers = Series(), since
            copy.asked, copy.flow, copy.status = self._asked, flow, None
            question.after[name] = copy.series.time or since
        put = Put(keys.QUESTIONS + self._instance, question.SerializeToString(), question.lease)
        revision = (await self._broker.store.txn({}, [put])).revision
        awaited = set(stale.values())
        while True:
            for broker in list(awaited):
                answer = self._roster.answers.get(f"{self._instance}/{broker}")
                if answer and answer.question == revision:
                    awaited.remove(broker)
                    self._take(answer)
            if not awaited:
                return
            await self._roster.changed.wait()

    def _take(self, answer: Answer) -> None:
        for name, samples in answer.samples.items():
            series = self._copies[name].series
            for load in samples.loads:
                if (at := timestamp_ms(load.time)) > series.time:
                    series.add(load, at)
        for status in answer.status:
            self._copies[status.server].status = status

    async def run(self) -> None:
        """Answers the other brokers' questions."""
        seen = max((revision for _, revision in self._roster.questions.values()), default=0)
        while True:
            changed = self._roster.changed
            for asker, (question, revision) in sorted(self._roster.questions.items(), key=lambda q: q[1][1]):
                if revision > seen and asker != self._instance:
                    seen = revision
                    await self._answer(asker, question, revision)
            await changed.wait()

    async def _answer(self, asker: str, question: Question, revision: int) -> None:
        posts = [post for name, post in self._ledger.posts.items() if name in question.after]
        if not posts:
            return
        answer = Answer(question=revision)
        share = _ANSWER_BYTES // len(posts)
        for post in posts:
            oldest = post.series.time - share // _SAMPLE_BYTES * 1000
            loads = post.series.loads(max(question.after[post.name], oldest))
            if loads and loads[-1].ByteSize() > share:
                loads[-1].ClearField("gauges")
            answer.samples[post.name].loads.extend(loads)
        room = _ANSWER_BYTES
        for post in posts if question.flow else ():
            if (status := self._explain(post, question.flow)) and (room := room - status.ByteSize()) > 0:
                answer.status.append(status)
        put = Put(f"{keys.ANSWERS}{asker}/{self._instance}", answer.SerializeToString(), question.lease)
        try:
            await self._broker.store.txn({}, [put])
        except (Unavailable, StoreFull, LeaseGone) as error:
            log.debug("another broker's question goes unanswered: %s", error)
