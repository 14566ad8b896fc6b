"""Keeps the journal and the store bounded, with no broker needed.

Entries go once they are checkpointed and archived. Past a byte cap they go unarchived, but never
uncheckpointed.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Iterator

from tickwell.model import limits
from tickwell.model.errors import FailedPrecondition, Unavailable
from tickwell.scheduler import metrics
from tickwell.scheduler.journal import Journal
from tickwell.store import keys
from tickwell.store.base import Compacted, Delete, Store
from tickwell.v1.cluster_pb2 import Problem

log = logging.getLogger(__name__)

EVERY_SECONDS = 2
KEY_BYTES = 150  # what the store spends on a key besides its value
SLICE = 5000  # keys deleted at once
# A listing at one revision has this long before it may be compacted away, and must start again.
COMPACT_LAG_SECONDS = 20
COMPACT_EVERY_SECONDS = 30
COMPACT_AFTER_REVISIONS = 1000
ABSENCE_SECONDS = 60  # of every broker, before the log says so
REPEAT_SECONDS = 60  # between two warnings of a kind


def first_to_keep(floor: int, archived: int, marks: deque[tuple[int, int]], cap: int) -> int:
    """`marks` pairs positions with the bytes written before them, oldest first; the last is the head's."""
    newest = marks[-1][1]
    within_cap = next(position for position, before in marks if newest - before <= cap)
    return min(floor, max(archived + 1, within_cap))


class Trimmer:
    def __init__(self, store: Store, journal: Journal, *, compact: bool) -> None:
        self._store = store
        self._journal = journal
        self._compact = compact
        self._oldest = 0
        self._marks: deque[tuple[int, int]] = deque()
        self._revisions: deque[tuple[float, int]] = deque()
        self._compacted = 0
        self._compacted_at = time.monotonic()
        self._led_at = time.monotonic()
        self._warned_at: dict[str, float] = {}
        self._cap = limits.JOURNAL_BYTES
        self._unarchived = 0  # bytes
        self._refused = False  # the last compaction

    def problems(self) -> Iterator[Problem]:
        if self._unarchived >= self._cap // 2:
            yield Problem(
                reason="JOURNAL_FILLING",
                message=f"{self._unarchived // limits.MIB} MiB of the journal are not in history; "
                f"past {self._cap // limits.MIB} MiB, the oldest runs lose their detail",
                remedy="see that a broker is running and can write its history",
            )
        if self._refused:
            yield Problem(
                reason="CANNOT_COMPACT",
                message="etcd does not let the scheduler compact it, and will fill up",
                remedy="start etcd with --auto-compaction-retention=1m, and schedulers with --no-compact",
            )

    async def run(self) -> None:
        while True:
            await asyncio.sleep(EVERY_SECONDS)
            with contextlib.suppress(Unavailable, Compacted):
                if not self._marks:
                    await self._survey()
                usage = await self._store.usage()
                self._cap = min(limits.JOURNAL_BYTES, usage.quota // 4)
                if usage.full:  # first, since a full etcd may refuse even a transaction that only deletes
                    await self._store.reclaim()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(5 * EVERY_SECONDS):
                        await self._truncate()
                await self._miss_brokers()
                if self._compact:
                    await self._compact_store(pressed=usage.in_use > usage.quota // 2)

    async def _miss_brokers(self) -> None:
        """With no broker there is no status and no alert, so only the holder can raise the alarm."""
        if (await self._store.range(keys.LEADING_BROKER)).items:
            self._led_at = time.monotonic()
        absence, fill = time.monotonic() - self._led_at, self._unarchived / self._cap
        metrics.broker_absence.set(round(absence))
        metrics.journal_fill.set(fill)
        if absence > ABSENCE_SECONDS:
            self._warn(
                "no broker has run for %d s: jobs fire, but no flow is judged and no alert is sent; "
                "start one before the journal, now %d%% full, drops runs that history lacks",
                absence,
                min(100, fill * 100),
            )

    def _warn(self, message: str, *values: object) -> None:
        now = time.monotonic()
        if now - self._warned_at.get(message, -REPEAT_SECONDS) >= REPEAT_SECONDS:
            self._warned_at[message] = now
            log.warning(message, *values)

    def _mark(self) -> tuple[int, int]:
        position = self._journal.head.position + 1
        return position, self._journal.written + position * KEY_BYTES

    async def _survey(self) -> None:
        """Estimates what earlier holders left, from a few of its parts."""
        page = await self._store.range(keys.JOURNAL, keys.end_of(keys.JOURNAL), limit=1)
        head, before = self._mark()
        self._oldest = keys.position_of(page.items[0].key) if page.items else head
        marks = deque([(head, before)])
        for start in reversed(range(self._oldest, head, max(1, (head - self._oldest) // 32))):
            sample = (await self._store.range(keys.journal(start), keys.journal(start + 4))).items
            size = KEY_BYTES + sum(len(item.value or b"") for item in sample) // max(1, len(sample))
            marks.appendleft((start, marks[0][1] - (marks[0][0] - start) * size))
        self._marks = marks

    async def _truncate(self) -> None:
        marks, mark = self._marks, self._mark()
        if mark[1] - marks[-1][1] > self._cap // 4096:
            marks.append(mark)
        page = await self._store.range(keys.ARCHIVED)
        archived = int(page.items[0].value or b"0") if page.items else 0
        self._unarchived = mark[1] - next(
            (before for position, before in marks if position > archived), mark[1]
        )
        keep = first_to_keep(self._journal.head.floor, archived, marks, self._cap)
        if keep > max(self._oldest, archived + 1):
            self._warn(
                "the journal is over its cap: history will lack entries %d to %d", archived + 1, keep - 1
            )
        while self._oldest < keep:
            end = min(keep, self._oldest + SLICE)
            await self._journal.fenced([Delete(keys.journal(self._oldest), keys.journal(end))])
            self._oldest = end
        while len(marks) > 1 and marks[1][0] <= keep:
            marks.popleft()

    async def _compact_store(self, *, pressed: bool) -> None:
        now, revisions = time.monotonic(), self._revisions
        revisions.append((now, self._journal.revision))
        while len(revisions) > 1 and now - revisions[1][0] >= COMPACT_LAG_SECONDS:
            revisions.popleft()
        seen_at, revision = revisions[0]
        gap = COMPACT_EVERY_SECONDS / (3 if pressed else 1)
        worthwhile = revision - self._compacted >= (1 if pressed else COMPACT_AFTER_REVISIONS)
        if worthwhile and now - seen_at >= COMPACT_LAG_SECONDS and now - self._compacted_at >= gap:
            try:
                await self._store.compact(revision)
                self._refused = False
            except FailedPrecondition as error:  # no reason to give up the role
                self._refused = True
                self._warn("cannot compact the store, so have etcd do it and pass --no-compact: %s", error)
            self._compacted, self._compacted_at = revision, now
