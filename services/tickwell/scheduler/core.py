"""The holder's decisions, one step at a time. It has no clock, socket or disk.

A step takes what has come in and what is due, and gives a journal entry and messages. The caller must commit
the entry before it sends any of the messages or gives any answer, and must drop the core if it cannot.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tickwell.internal.v1 import journal_pb2
from tickwell.internal.v1.dispatch_pb2 import SchedulerMessage
from tickwell.scheduler import (
    clock,
    entries,
    fans,
    occurrences,
    outbox,
    placement,
    plans,
    recovery,
    reports,
    triggers,
    upkeep,
)
from tickwell.scheduler.fleet import Link
from tickwell.scheduler.ledger import Ledger
from tickwell.scheduler.state import State
from tickwell.scheduler.sweep import sweep

Event = Callable[[State], object]

BATCH = 5000
LONGEST_NAP_MS = 1000
WATCH_MS = 100
PATROL_MS = 2000


class Step(NamedTuple):
    entry: journal_pb2.Entry | None
    messages: list[tuple[Link, SchedulerMessage]]
    begins_sweep: bool


class Core:
    def __init__(self, ledger: Ledger, name: str, generation: str, epoch: int, now: int, mono: int) -> None:
        state = self.state = State(ledger.catalog, name, generation, epoch)
        state.now, state.mono = now, mono
        self._sweep: Iterator[None] | None = None
        self._watch_at = self._patrol_at = mono
        self._patrolled = ledger.time
        recovery.recover(state, ledger)

    def step(self, now: int, mono: int, events: Iterable[Event], *, checkpoint: bool = False) -> Step:
        """`checkpoint` asks for a sweep, unless one is under way."""
        state = self.state
        # A longer wait than any nap was a freeze, or a store that did not answer. That is no agent's silence.
        state.awake += min(mono - state.mono, LONGEST_NAP_MS)
        state.now, state.mono, state.unplaced = now, mono, False
        clock.observe(state)
        upkeep.adopt_definitions(state)
        upkeep.adopt_drains(state)
        for event in events:
            event(state)
        self._keep_watch()
        upkeep.begin_retries(state)
        fans.advance(state)
        occurrences.use_free_slots(state)
        # A herd is started before its next occurrences are worked out.
        upkeep.arm_timers(state, BATCH // 5 if state.timers.earliest() <= now else 4 * BATCH)
        occurrences.fire(state, BATCH)
        fans.advance(state)
        plans.widen(state)
        fans.advance(state)
        if state.busy:
            for task, outcome, reason in placement.place(state, 2 * BATCH):
                reports.end_task(state, task, outcome, reason)
        begins_sweep = checkpoint and self._sweep is None
        if begins_sweep:
            self._sweep = sweep(state)
        if self._sweep is not None:
            state.changes.entry.time = now  # so that there is an entry, even for an empty slice
            if next(self._sweep, self) is self:
                self._sweep = None
        return Step(entries.seal(state), outbox.post(state), begins_sweep)

    def _keep_watch(self) -> None:
        state = self.state
        if state.mono >= self._watch_at:
            self._watch_at = state.mono + WATCH_MS
            reports.watch_silence(state)
            fans.watch_timeouts(state)
            upkeep.watch_deadlines(state)
        if state.mono >= self._patrol_at:
            self._patrol_at = state.mono + PATROL_MS
            upkeep.watch_stranded(state)
            triggers.expire_receipts(state.receipts, state.now)
            # After a takeover, agents need a moment to say again what has started.
            if state.awake >= PATROL_MS:
                upkeep.watch_stalled(state, max(self._patrolled, upkeep.STALLED_MS))
                self._patrolled = state.now

    def prepare_to_leave(self, leaving: bool) -> bool:
        """Holds back new grids, or lets them go. True if none is running, so that a move loses nothing."""
        state = self.state
        if state.leaving != leaving:
            state.leaving = leaving
            state.stirred.update(state.fans)
        return not any(fan.grid and fan.under_way() for fan in state.fans)

    @property
    def waiting(self) -> bool:
        """Whether a result could let something else start."""
        state = self.state
        return bool(state.busy or state.fans or state.queueing) or state.mono < state.holding_until

    def nap(self, now: int, mono: int) -> int:
        """How many ms may pass before the next step, if nothing comes in."""
        state = self.state
        if (
            state.unplaced
            or state.freed
            or state.stirred
            or state.unarmed
            or state.catalog.changed
            or self._sweep
        ):
            return 0
        longest = WATCH_MS if self.waiting else LONGEST_NAP_MS
        return max(0, min(state.timers.earliest() - now, state.retries.earliest() - mono, longest))
