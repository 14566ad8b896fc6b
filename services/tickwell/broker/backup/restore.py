"""Restores a backup.

- Nothing is changed until the whole file has been read and its checksum has matched.
- The first transaction marks the cluster as restoring, under a new generation and secret, and deletes the
  role key. That fences the holder and every broker's writer.
- Every later one compares the cluster key, so a second restore fences this one.
- The old journal stays until the last transaction. It swaps in an entry that ends the open runs as lost, and
  clears the mark. So a restore that stops at any point is finished by running it again.
- A restore adopts the history of a cluster whose store is gone. That history, and not this store, then says
  which uids and numbers are taken.
"""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import partial

from tickwell.broker.backup.contents import Contents, Renumbering, overdue
from tickwell.broker.backup.file import Decoder, damaged
from tickwell.broker.backup.open_runs import Key, Unfinished, read_unfinished, record_ended
from tickwell.broker.context import Broker
from tickwell.broker.history.generations import Legacy
from tickwell.broker.leader import reclaim
from tickwell.broker.settle import settle
from tickwell.broker.writer import FULL_BYTES
from tickwell.internal.v1.journal_pb2 import Counters, Entry, Head
from tickwell.internal.v1.stored_pb2 import Cluster, StoredJob, Version
from tickwell.model.errors import Conflict, FailedPrecondition, Unavailable
from tickwell.model.runs import LOST, MISSED, RunId
from tickwell.model.times import now_ms
from tickwell.rpc.access import Caller
from tickwell.store import journal, keys
from tickwell.store.base import MAX_OPS, Delete, Put, StoreFull
from tickwell.store.cluster import new_cluster
from tickwell.store.mirror import pages
from tickwell.v1.cluster_pb2 import RestoreRequest, RestoreResponse

log = logging.getLogger(__name__)

LOST_REASON = "it was open when the cluster was backed up or restored, so its outcome is unknown"
MISSED_REASON = "it fell due between a backup and its restore; unless it ran then, use `tickwell job run`"


async def restore(broker: Broker, requests: AsyncIterator[RestoreRequest], caller: Caller) -> RestoreResponse:
    decoder, contents, replace = Decoder(), Contents(), None
    async for request in requests:
        replace = request.replace if replace is None else replace
        for part in await asyncio.to_thread(decoder.feed, request.data):
            contents.add(part)
            await asyncio.sleep(0)
    decoder.finish()
    if not contents.summary.generation:
        raise damaged("it has no summary")
    # Stopping halfway would leave the cluster at a standstill, so it goes on if the caller goes away.
    await asyncio.shield(_Restore(broker, contents).run(bool(replace), caller))
    return RestoreResponse(
        jobs=len(contents.jobs), apps=sum(key.startswith(keys.APPS) for key in contents.others)
    )


class _Restore:
    def __init__(self, broker: Broker, contents: Contents) -> None:
        self._broker = broker
        self._store = broker.store
        self._catalog = broker.catalog
        self._contents = contents
        self._cluster = new_cluster()
        self._expect: dict[str, int] = {}
        self._next_uid = 0

    async def run(self, replace: bool, caller: Caller) -> None:
        if self._broker.restoring.locked():
            raise Conflict("this broker is in the middle of a restore; wait for it", reason="RESTORING")
        async with self._broker.restoring:
            if legacy := await self._broker.history.legacy():
                self._check_adoption(legacy, replace)
            before = await self._begin(replace, legacy)
            # Beside an adopted history, the runs of this store's journal are those of strangers.
            unfinished = (
                Unfinished(counters=legacy.counters) if legacy else await read_unfinished(self._store)
            )
            await self._let_history_finish(unfinished.position)
            same_generation = (legacy or before).generation == self._contents.summary.generation
            numbers = Renumbering(self._contents, self._cluster.known_uids, same_generation)
            for step, _ in enumerate(numbers.decide(self._catalog)):
                if not step % 1000:
                    await asyncio.sleep(0)
            self._next_uid = numbers.next_uid
            now = now_ms()
            await self._write(self._definitions(numbers, now))
            if legacy:
                await self._broker.history.adopt()
                if same_generation:
                    self._contents.totals.MergeFrom(legacy.totals)
            missed = await self._missed(numbers, unfinished, now)
            await self._write(await self._tokens(caller))
            await self._broker.history.import_totals(self._cluster.generation, numbers.totals())
            unfinished.runs.update(numbers.unfinished())
            await self._finish(unfinished, missed)
            log.info("restored %d jobs", len(self._contents.jobs))

    def _check_adoption(self, legacy: Legacy, replace: bool) -> None:
        if legacy.in_use:
            raise FailedPrecondition(
                "a broker of another cluster is using this history database; stop that cluster's brokers, or "
                "give this one's an empty database",
                reason="HISTORY_IN_USE",
            )
        if legacy.generation != self._contents.summary.generation and not (
            replace or self._broker.cluster.adopting
        ):
            raise FailedPrecondition(
                "the history database is neither this cluster's nor, as far as it shows, the backup's; give "
                "the brokers an empty one, or take it over with --replace",
                reason="FOREIGN_HISTORY",
                field="replace",
            )

    async def _begin(self, replace: bool, legacy: Legacy | None) -> Cluster:
        """Gives the cluster's record as it was."""
        while True:
            await self._catalog.fresh()
            revision, jobs, self._next_uid = (
                self._catalog.revision,
                self._catalog.job_count,
                max(self._catalog.next_uid, legacy.next_uid if legacy else 0),
            )
            (item,) = (await self._store.range(keys.CLUSTER)).items
            before = Cluster.FromString(item.value or b"")
            if jobs and not replace and not before.restoring:
                raise FailedPrecondition(
                    f"the cluster has {jobs:,} job{'s' * (jobs > 1)}, which a restore replaces; "
                    "back them up, then restore with --replace",
                    reason="CLUSTER_NOT_EMPTY",
                    field="replace",
                )
            self._cluster.restoring, self._cluster.adopting = True, legacy is not None
            self._cluster.known_uids = before.known_uids or self._next_uid
            self._expect = {keys.CLUSTER: item.revision, keys.VERSION: revision}
            fence: list[Put | Delete] = [
                Put(keys.CLUSTER, self._cluster.SerializeToString()),
                Delete(keys.ROLE),
                Delete(keys.HANDOVER),
            ]
            if landed := await self._try(fence):
                self._expect[keys.CLUSTER] = landed
                await self._catalog.reach(landed)
                return before

    async def _let_history_finish(self, position: int) -> None:
        """The other brokers have stopped leading, so this one archives what is left of the old journal."""
        if position and not self._broker.cluster.restoring:
            await self._broker.history.reach(position)
        await self._broker.leadership.stand_down()

    def _definitions(self, numbers: Renumbering, now: int) -> Iterator[Put | Delete]:
        catalog, contents = self._catalog, self._contents
        # All that goes, goes first, so that no two jobs share a uid even for a moment.
        leaving = [keys.JOBS + key for key in catalog.jobs.encoded.keys() - numbers.staying]
        yield from map(
            Delete, [*leaving, *catalog.unreadable, *(catalog.others.keys() - contents.others.keys())]
        )
        yield from (Put(key, value) for key, value in contents.others.items())
        yield from (Put(keys.JOBS + key, numbers.job(value, now)) for key, value in contents.jobs.items())

    async def _missed(self, numbers: Renumbering, here: Unfinished, now: int) -> list[Key]:
        """The `at` jobs that will never fire, and of which this cluster has no outcome either.

        They are not run, since the cluster that was backed up may have run them.
        """
        await self._catalog.reach(self._expect[keys.VERSION])  # for their calendars and zones
        missed, seen = [], self._contents.summary.counters.high
        for count, (key, value) in enumerate(self._contents.jobs.items()):
            stored = StoredJob.FromString(value)
            if at := overdue(self._catalog, stored, seen, now):
                uid = numbers.uids[stored.uid]
                lived_through = uid < self._cluster.known_uids and at <= here.counters.high
                if not lived_through or not (
                    key in numbers.staying or await self._broker.history.find(RunId(uid, at, 0))
                ):
                    missed.append((uid, at, 0))
            if not count % 1000:
                await asyncio.sleep(0)
        return missed

    async def _tokens(self, caller: Caller) -> list[Put | Delete]:
        """The caller's own token is left alone, even if the backup has one of that name."""
        saved = self._contents.tokens
        held = {item.key: item.value async for page in pages(self._store, keys.TOKENS) for item in page.items}
        changes: list[Put | Delete] = [Delete(key) for key in held if key not in saved]
        changes += [Put(key, value) for key, value in saved.items() if held.get(key) != value]
        return [change for change in changes if change.key != keys.TOKENS + caller.name]

    async def _finish(self, unfinished: Unfinished, missed: list[Key]) -> None:
        # Numbers count on, since history keeps the runs whose ids hold them.
        old = (unfinished.counters, self._contents.summary.counters)
        counters = Counters(
            next_seq=max(1, *(each.next_seq for each in old)),
            next_number=max(1, *(each.next_number for each in old)),
            high=now_ms(),
        )
        entry = Entry(time=counters.high, counters=counters)
        if unfinished.runs:
            record_ended(entry, unfinished.runs, LOST, LOST_REASON)
        if missed := [key for key in missed if key not in unfinished.runs]:
            record_ended(entry, dict.fromkeys(missed), MISSED, MISSED_REASON)
        parts = [
            Put(keys.journal(at), part) for at, part in enumerate(journal.parts(entry.SerializeToString()), 1)
        ]
        for part in parts[1:]:
            await self._commit([part])
        self._cluster.restoring, self._cluster.adopting, self._cluster.known_uids = False, False, 0
        await self._commit(
            [
                parts[0],
                Delete(keys.journal(len(parts) + 1), keys.end_of(keys.JOURNAL)),
                Put(keys.HEAD, Head(position=len(parts), whole=len(parts), floor=1).SerializeToString()),
                Delete(keys.ARCHIVED),
                Put(keys.CLUSTER, self._cluster.SerializeToString()),
            ]
        )

    async def _write(self, changes: Iterable[Put | Delete]) -> None:
        batch: dict[str, Put | Delete] = {}  # a transaction may name a key only once
        size = 0
        for change in changes:
            batch[change.key] = change
            size += len(change.value) if isinstance(change, Put) else 0
            if len(batch) == MAX_OPS - 1 or size >= FULL_BYTES - 128 * 1024:
                await self._commit(list(batch.values()))
                batch, size = {}, 0
        await self._commit(list(batch.values()))

    async def _commit(self, changes: Sequence[Put | Delete]) -> None:
        if self._broker.stopping.is_set():
            raise Unavailable("the broker is stopping; run the restore again", reason="STOPPING")
        if not await self._try(changes):
            raise Conflict("another restore has begun, and takes the place of this one", reason="RESTORING")

    async def _try(self, changes: Sequence[Put | Delete]) -> int:
        version = Version(next_uid=self._next_uid, nonce=secrets.token_bytes(12))
        mark = Put(keys.VERSION, version.SerializeToString())
        send = partial(settle, self._store, self._expect, [*changes, mark], mark)
        try:
            revision, _ = await send()
        except StoreFull:  # During a restore no scheduler compacts, and no broker leads.
            await reclaim(self._store)
            revision, _ = await send()
        if revision:
            self._expect[keys.VERSION] = revision
        return revision
