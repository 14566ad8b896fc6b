"""One term of the role: decide, commit, then send, one batch at a time."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

from tickwell.internal.v1.stored_pb2 import Member
from tickwell.model.errors import TickwellError, Unavailable
from tickwell.model.times import now_ms
from tickwell.scheduler import metrics
from tickwell.scheduler.core import BATCH, Core, Event, Step
from tickwell.scheduler.journal import Journal
from tickwell.scheduler.state import State
from tickwell.store import keys
from tickwell.store.base import Delete, LeaseGone, Put

log = logging.getLogger(__name__)

T = TypeVar("T")

# Nothing is sent, pongs least of all, unless the store has confirmed the role this recently.
CONFIRM_SECONDS = 1.0
STUCK_SECONDS = 5
INBOX = 10_000
GRID_WAIT_SECONDS = 30
SETTLE_SECONDS = 2.5
# Commits are spaced by their size: not at all when idle, and at most this far under load.
PACE_SECONDS = 0.008
PACE_PER_ROW = 0.0004
UNPACED_ROWS = 4
# Results that nothing waits for may wait this long, unless a broker has asked something this recently.
NEWS_SECONDS = 0.025
ATTENTIVE_SECONDS = 0.25


def mono_ms() -> int:
    return int(time.monotonic() * 1000)


class Term:
    def __init__(self, core: Core, journal: Journal, listening_since: float) -> None:
        self.core = core
        self.journal = journal
        self._settled_at = listening_since + SETTLE_SECONDS
        self._inbox: list[Event] = []
        self._answers: list[Callable[[], None]] = []
        self._asked: set[asyncio.Future[Any]] = set()
        self._asked_at = 0.0
        self._reminder: asyncio.TimerHandle | None = None
        self._wake = asyncio.Event()
        self._drained = asyncio.Event()

    @property
    def stuck(self) -> bool:
        return time.monotonic() - self.journal.confirmed_at > STUCK_SECONDS

    def wake(self) -> None:
        self._wake.set()

    def tell(self, event: Event) -> None:
        self._inbox.append(event)
        self._wake.set()

    def mention(self, event: Event) -> None:
        """Like `tell`, but if nothing waits for the news it may share the commit of the next timer."""
        if self.core.waiting or time.monotonic() - self._asked_at < ATTENTIVE_SECONDS:
            self.tell(event)
            return
        self._inbox.append(event)
        if self._reminder is None:
            self._reminder = asyncio.get_running_loop().call_later(NEWS_SECONDS, self._wake.set)

    async def room(self) -> None:
        """Holds a stream's reader back while the inbox is full."""
        while len(self._inbox) >= INBOX:
            self._drained.clear()
            await self._drained.wait()

    async def ask(self, question: Callable[[State], T]) -> T:
        """Runs a function in the next step, and gives its result once that step is committed."""
        if len(self._inbox) >= INBOX:
            raise Unavailable("the scheduler is waiting for the store; see `tickwell status`")
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

        def event(state: State) -> None:
            if future.done():
                return
            try:
                result = question(state)
            except TickwellError as error:
                future.set_exception(error)
            else:
                self._answers.append(lambda: None if future.done() else future.set_result(result))

        self._asked.add(future)
        self._asked_at = time.monotonic()
        self.tell(event)
        try:
            return await future
        finally:
            self._asked.discard(future)

    async def run(self, successor: Callable[[], Member | None], stop: asyncio.Event) -> None:
        """Returns when the role has been passed on, or on a stop with nobody to pass it to."""
        leaving_since = None
        while True:
            began = time.monotonic()
            rows = await self._step()
            heir = successor()
            leaving_since = (leaving_since or began) if heir else None
            clear = self.core.prepare_to_leave(heir is not None)
            if heir and leaving_since and (clear or began - leaving_since > GRID_WAIT_SECONDS):
                if await self._hand_over(heir):
                    return
            elif heir is None and stop.is_set():
                return
            pace = 0 if rows >= BATCH else min(PACE_SECONDS, (rows - UNPACED_ROWS) * PACE_PER_ROW)
            await asyncio.sleep(max(0, began + pace - time.monotonic()))
            await self._nap()

    def end(self) -> None:
        """Releases whoever waits for a step that will not come."""
        self._inbox.clear()
        self._drained.set()
        for future in self._asked:
            if not future.done():
                future.set_exception(Unavailable("the role has moved", reason="NOT_THE_HOLDER"))

    async def _nap(self) -> None:
        now = time.time() * 1000
        nap = self.core.nap(int(now), mono_ms())
        if nap and not self._wake.is_set():
            timer = asyncio.get_running_loop().call_later(nap / 1000, self._wake.set)
            await self._wake.wait()
            timer.cancel()

    async def _step(self) -> int:
        self._wake.clear()
        if self._reminder is not None:
            self._reminder.cancel()
            self._reminder = None
        events, self._inbox = self._inbox, []
        self._drained.set()
        state, journal, began = self.core.state, self.journal, time.monotonic()
        state.settling = began < self._settled_at
        checkpoint = journal.wants_sweep(len(state.catalog.jobs) + len(state.open) + len(state.receipts))
        step = self.core.step(now_ms(), mono_ms(), events, checkpoint=checkpoint)
        if step.entry is not None:
            decided = time.monotonic()
            await journal.append(step.entry, begins_sweep=step.begins_sweep)
            metrics.committed(step.entry, time.monotonic() - decided)
        elif began - journal.confirmed_at > CONFIRM_SECONDS:
            await journal.fenced()
        for link, message in step.messages:
            link.send(message)
        answers, self._answers = self._answers, []
        for answer in answers:
            answer()
        return _rows(step)

    async def _hand_over(self, heir: Member) -> bool:
        log.info("passing the role to %s", heir.name)
        try:
            await self.journal.fenced(
                [Put(keys.ROLE, heir.SerializeToString(), heir.lease), Delete(keys.HANDOVER)]
            )
        except LeaseGone:
            return False
        return True


def _rows(step: Step) -> int:
    return 0 if step.entry is None else max(len(step.entry.open.uid), len(step.entry.finished.uid))
