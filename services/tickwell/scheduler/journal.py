"""The holder's writes to the journal.

Every write compares the role's epoch, so a deposed holder cannot commit. A commit also compares and
advances the head key. A read cannot settle an unknown outcome, because the write may still land; so the
identical transaction is sent until the store answers, and then head and role say what happened.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from tickwell.internal.v1 import journal_pb2
from tickwell.model.errors import Unavailable
from tickwell.store import keys
from tickwell.store.base import Delete, Item, Outcome, Put, Store, StoreFull
from tickwell.store.journal import parts

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.05
# Replay pays for each entry as it would for this many more bytes.
ENTRY_COST = 1000
LEAST_SWEEP_GAP = 4_000_000


class Deposed(Exception):
    """The role is no longer held under this epoch."""


def head_of(stored: Item | None) -> journal_pb2.Head:
    return journal_pb2.Head.FromString(stored.value or b"") if stored else journal_pb2.Head(floor=1)


class Journal:
    def __init__(self, store: Store, epoch: int, stored: Item | None) -> None:
        self._store = store
        self._epoch = epoch
        head = self.head = head_of(stored)
        self._head_revision = stored.revision if stored else 0
        self._sweep_start = 0
        self._since_sweep = (head.position - head.floor) * ENTRY_COST * 4
        self.written = 0  # bytes, in this term
        self.revision = self._head_revision  # the store's, as last seen
        self.confirmed_at = 0.0  # the role was ours at some time after this, by the monotonic clock

    def wants_sweep(self, rows: int) -> bool:
        """Sweeps take about a quarter of what is written, which also bounds a replay."""
        return self._since_sweep > max(LEAST_SWEEP_GAP, rows * 60)

    async def append(self, entry: journal_pb2.Entry, *, begins_sweep: bool) -> None:
        if begins_sweep:
            self._sweep_start = self.head.position + 1
        pieces = parts(entry.SerializeToString())
        for index, part in enumerate(pieces, 1):
            position, floor, whole = self.head.position + 1, self.head.floor, self.head.whole
            if index == len(pieces):
                whole = position
                floor = self._sweep_start if entry.sweep_done else floor
            await self._commit(
                part, journal_pb2.Head(position=position, floor=floor, epoch=self._epoch, whole=whole)
            )
            self.written += len(part)
            self._since_sweep += len(part) + ENTRY_COST
        if entry.sweep_done:
            self._since_sweep = 0

    async def _commit(self, part: bytes, head: journal_pb2.Head) -> None:
        value = head.SerializeToString()
        outcome = await self._settle(
            {keys.ROLE: self._epoch, keys.HEAD: self._head_revision},
            [Put(keys.journal(head.position), part), Put(keys.HEAD, value)],
        )
        if outcome.succeeded:
            self._head_revision = outcome.revision
        else:
            role, stored = outcome.current.get(keys.ROLE), outcome.current.get(keys.HEAD)
            if role is None or role.revision != self._epoch or stored is None or stored.value != value:
                raise Deposed
            self._head_revision = stored.revision  # an earlier try had landed
        self.head = head

    async def fenced(self, ops: Sequence[Put | Delete] = ()) -> None:
        """Applies writes that are safe to repeat. With none, it only confirms the role."""
        if not (await self._settle({keys.ROLE: self._epoch}, ops)).succeeded:
            raise Deposed

    async def _settle(self, expect: dict[str, int], ops: Sequence[Put | Delete]) -> Outcome:
        complained = False
        while True:
            sent_at = time.monotonic()
            try:
                outcome = await self._store.txn(expect, ops)
            except (Unavailable, StoreFull) as error:
                if not complained:
                    log.warning("nothing new opens until the store takes a write: %s", error)
                    complained = True
                await asyncio.sleep(RETRY_SECONDS * (10 if isinstance(error, StoreFull) else 1))
                continue
            if complained:
                log.info("the store answers again")
            self.revision = outcome.revision
            if outcome.succeeded:
                self.confirmed_at = max(self.confirmed_at, sent_at)
            return outcome
