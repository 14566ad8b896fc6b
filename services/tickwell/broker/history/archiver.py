"""The leading broker's loop from the journal into the archive."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from tickwell.broker.history import generations
from tickwell.broker.history.archive import Archive, Deposed
from tickwell.broker.history.database import Database, HistoryDown
from tickwell.broker.history.jobs import Jobs
from tickwell.broker.history.progress import Progress
from tickwell.broker.history.retention import Retention
from tickwell.broker.history.rows import NO_ROWS, Rows
from tickwell.broker.history.series import Series
from tickwell.broker.history.view import Views
from tickwell.broker.history.waits import pause
from tickwell.internal.v1.journal_pb2 import Head
from tickwell.internal.v1.stored_pb2 import Cluster
from tickwell.model import limits
from tickwell.model.errors import TickwellError
from tickwell.model.times import now_ms
from tickwell.rpc.tasks import first
from tickwell.store import keys
from tickwell.store.base import Put, Store
from tickwell.store.cluster import join
from tickwell.store.journal import Record, follow

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

T = TypeVar("T")

_REWIND_SECONDS = 10
_PACE_SECONDS = 0.1  # between commits, while nobody waits for one
_MANY_CREATED = 1000  # between two looks
_TEND_SECONDS = 1.0
_PENDING_BYTES = 4 * limits.MIB


async def read_head(store: Store) -> int:
    """The position of the journal's newest whole entry."""
    items = (await store.range(keys.HEAD)).items
    return Head.FromString(items[0].value or b"").whole if items else 0


class Archiver:
    def __init__(
        self, broker: "Broker", database: Database, views: Views, jobs: Jobs, progress: Progress
    ) -> None:
        self.fault: HistoryDown | None = None
        self._broker, self._database, self._views, self._jobs = broker, database, views, jobs
        self._progress = progress

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._serve_claim()
                except HistoryDown as fault:
                    if self.fault is None:
                        log.error("not archiving: %s", fault)
                    self.fault = fault
                except Deposed:
                    log.warning("not archiving: another broker has claimed %s", self._database.sql.address)
                except TickwellError as error:
                    log.warning("not archiving: %s", error)
                await asyncio.sleep(1)
        finally:
            self.fault = None

    async def _serve_claim(self) -> None:
        broker, work, generation = self._broker, self._database.archive, self._broker.cluster.generation
        archive: Archive = await work(Archive, self._database, self._views, self._jobs, generation)
        if archive.state.generation != generation:
            await broker.catalog.fresh()
            await work(generations.restart, archive, generation)
        await generations.reserve_uids(broker, self._database)
        head = await read_head(broker.store)
        if (await join(broker.store)).generation != generation:
            return  # the head may be that of a restore, after which this broker starts over
        if head < archive.journal_position:
            log.warning("the journal has gone back from position %d to %d", archive.journal_position, head)
            await work(archive.rewind, head, now_ms())
        if head == archive.journal_position:
            self.fault = None
        options = broker.options
        retention = await work(Retention, archive, options.retention_ms, options.history_bytes, now_ms())
        try:
            self._progress.archiving = True
            self._progress.advance(archive.journal_position, NO_ROWS)
            await _Term(self, broker, archive, retention, self._progress).run()
        finally:
            self._progress.archiving = False


class _Term:
    """One claim's work. Each part is a loop of its own, and the archiver's thread takes them in turn."""

    def __init__(
        self, archiver: Archiver, broker: "Broker", archive: Archive, retention: Retention, progress: Progress
    ) -> None:
        self._archiver, self._broker, self._progress = archiver, broker, progress
        self._archive, self._retention, self._series = archive, retention, Series()
        self._pending: list[Record] = []
        self._pending_bytes = 0
        self._arrived, self._urgent, self._taken = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._durable, self._synced = -1, asyncio.Event()
        self._turn = asyncio.Lock()  # a step that fails keeps it

    async def run(self) -> None:
        """Ends as soon as any part does."""
        parts = (self._feed, self._commit, self._tend, self._introduce, self._publish, self._await_rewind)
        await first(*(part() for part in parts))

    async def _feed(self) -> None:
        async with aclosing(follow(self._broker.store, self._archive.journal_position)) as journal:
            async for record in journal:
                self._pending.append(record)
                self._pending_bytes += record.size + 200
                self._arrived.set()
                finished = record.entry.finished
                # Whoever triggered a run may be waiting for it on another broker.
                triggered = finished.details and np.asarray(finished.seq).any()
                if triggered:
                    self._urgent.set()
                if self._pending_bytes >= _PENDING_BYTES:
                    self._urgent.set()
                    self._taken.clear()
                    await self._taken.wait()

    async def _commit(self) -> None:
        committed = 0.0
        while True:
            await self._arrived.wait()
            if (rest := committed + _PACE_SECONDS - time.monotonic()) > 0:
                await pause(rest, self._urgent, self._progress.wanted)
            committed, batch = time.monotonic(), self._pending
            self._pending, self._pending_bytes = [], 0
            self._arrived.clear()
            self._urgent.clear()
            self._taken.set()
            uids = (record.entry.finished.uid for record in batch)
            await self._archive.jobs.reach(max((int(np.asarray(u).max()) for u in uids if u), default=0))
            rows = await self._work(self._append, batch)
            self._progress.advance(batch[-1].position, rows)
            self._archiver.fault = None
            self._wake_senders()

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(_TEND_SECONDS)
            durable = await self._work(self._keep_house)
            self._wake_senders()
            if durable != self._durable:
                self._durable = durable
                self._synced.set()

    async def _introduce(self) -> None:
        """While jobs wait to be looked up, it takes half of the time, but gives way to their creation."""
        catalog, next_uid = self._broker.catalog, 0
        while True:
            began, created, next_uid = time.monotonic(), catalog.next_uid - next_uid, catalog.next_uid
            more = created < _MANY_CREATED and await self._work(self._archive.introduce)
            await asyncio.sleep(time.monotonic() - began if more else _TEND_SECONDS)

    async def _publish(self) -> None:
        """Tells the scheduler what it may truncate. A position means nothing in another generation."""
        store, revision = self._broker.store, 0
        while True:
            await self._synced.wait()
            self._synced.clear()
            try:
                put = Put(keys.ARCHIVED, str(self._durable).encode())
                if (outcome := await store.txn({keys.CLUSTER: revision}, [put])).succeeded:
                    continue
                item = outcome.current.get(keys.CLUSTER)
                if item is None or Cluster.FromString(item.value or b"") != self._broker.cluster:
                    return
                revision = item.revision
            except TickwellError:
                await asyncio.sleep(_TEND_SECONDS)
            self._synced.set()

    async def _await_rewind(self) -> None:
        while True:
            await asyncio.sleep(_REWIND_SECONDS)
            archived = self._progress.position
            with suppress(TickwellError):
                if await read_head(self._broker.store) < archived:
                    return

    def _wake_senders(self) -> None:
        if self._archive.raiser.take_news():
            self._broker.alerts.wake()

    async def _work(self, step: Callable[..., T], *args: object) -> T:
        """Takes one step on the archiver's thread. After one that failed, memory is not to be trusted."""
        await self._turn.acquire()
        result = await self._archive.database.archive(step, *args)
        self._turn.release()
        return result

    def _append(self, batch: list[Record]) -> Rows:
        self._retention.seal_if_full(now_ms())
        rows = self._archive.append(batch, now_ms())
        self._series.add(rows)
        return rows

    def _keep_house(self) -> int:
        """Returns the position that is durable."""
        archive, now = self._archive, now_ms()
        if self._series.is_due(now) or archive.raiser.is_due(now):
            with archive.writing(archive.state, durable=False) as conn:
                self._series.flush(conn, now)
                archive.raiser.flush(conn, now)
        self._retention.tend(now)
        return self._durable if archive.journal_position == self._durable else archive.sync()
