"""The one path by which definitions are written.

- A transaction is decided from the catalog and compares the version key, so it lands only if the catalog was
  current. Otherwise it is decided again. A refusal, or a write that changes nothing, is confirmed likewise.
- It compares the cluster key too, so a restore fences every broker of the generation before.
- One transaction is in flight at a time. Calls that arrive meanwhile share the next, and batches take turns.
- An unknown outcome is settled by sending the same transaction again and reading the nonce.
- A call returns only after the role's holder has the write.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from google.protobuf.message import Message

from tickwell.broker.catalog import Catalog
from tickwell.broker.draft import Draft
from tickwell.broker.holder import Holder
from tickwell.broker.settle import settle
from tickwell.internal.v1.stored_pb2 import Cluster, Version
from tickwell.model import limits
from tickwell.model.errors import FailedPrecondition, LimitExceeded, Unavailable
from tickwell.model.times import now_ms
from tickwell.store import keys
from tickwell.store.base import MAX_OPS, Delete, Item, Put, Store

T = TypeVar("T")

# Room remains for one more decision's two keys, and for the version.
_FULL_KEYS = MAX_OPS - 2
FULL_BYTES = 1024 * 1024
_GATHER_STEPS = 10
_GATHER_STEP_SECONDS = 0.002


@dataclass(slots=True)
class _Work:
    decide: Callable[[Draft, Any], Any]
    items: Sequence[Any]
    done: asyncio.Future[None]
    results: list[Any]
    # The fate of the items in the transaction in flight.
    decided: list[Any] = field(default_factory=list)
    refusal: Exception | None = None


class Writer:
    def __init__(self, store: Store, cluster: Cluster, catalog: Catalog, holder: Holder) -> None:
        self._store = store
        self._generation = cluster.generation
        self._cluster_revision = 0  # learnt from the first compare that fails
        self._catalog = catalog
        self._holder = holder
        self._queue: deque[_Work] = deque()
        self._arrived = asyncio.Event()
        self._crowded = False  # whether calls have been overlapping; a lone caller is never kept waiting

    async def put(self, key: str, value: Message | bytes) -> None:
        """Writes a definition other than a job, unchecked. Returns once the catalog has it."""
        await self.write(lambda draft: draft.put(key, value))

    async def delete(self, key: str) -> None:
        await self.write(lambda draft: draft.delete(key))

    async def write(self, decide: Callable[[Draft], T]) -> T:
        """Commits what `decide` stages and returns its result. It may be called more than once."""
        return (await self.write_each(lambda draft, _: decide(draft), (None,)))[0]

    async def write_each(
        self, decide: Callable[[Draft, Any], T], items: Sequence[Any], results: list[T] | None = None
    ) -> list[T]:
        """Writes the items in order, and stops at the first refusal. `results` grows as they land."""
        if len(self._queue) >= limits.PENDING_WRITES:
            raise LimitExceeded(
                f"{limits.PENDING_WRITES:,} writes are waiting already; slow down, or send them in batches",
                reason="TOO_MANY_WRITES",
            )
        work = _Work(decide, items, asyncio.Future(), [] if results is None else results)
        self._queue.append(work)
        self._arrived.set()
        await work.done
        await self._holder.await_definitions()
        return work.results

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            while self._queue:
                if self._crowded:
                    await self._gather()
                await self._round()

    async def _gather(self) -> None:
        """Waits while calls keep coming. gRPC hands them over singly, so few would share a transaction."""
        for _ in range(_GATHER_STEPS):
            waiting = len(self._queue)
            if waiting >= _FULL_KEYS or any(len(work.items) > 1 for work in self._queue):
                return
            await asyncio.sleep(_GATHER_STEP_SECONDS)
            if len(self._queue) == waiting:
                return

    async def _round(self) -> None:
        taken: list[_Work] = []
        try:
            await self._catalog.reach(0)
            draft = Draft(self._catalog, now_ms())
            while self._queue and not _is_full(draft) and len(taken) < MAX_OPS:
                work = self._queue.popleft()
                if not work.done.cancelled():
                    taken.append(work)
                    _decide(draft, work)
            if not await self._commit(draft):
                self._queue.extendleft(reversed(taken))
                return
        except Exception as error:
            if isinstance(error, Unavailable):
                # Those behind would each wait as long for the same answer.
                taken += self._queue
                self._queue.clear()
            for work in taken:
                if not work.done.done():
                    work.done.set_exception(error)
            return
        self._crowded = len(taken) + len(self._queue) > 1
        for work in taken:
            work.results += work.decided
            if work.done.cancelled():
                continue
            if work.refusal is not None:
                work.done.set_exception(work.refusal)
            elif len(work.results) == len(work.items):
                work.done.set_result(None)
            else:
                self._queue.append(work)

    async def _commit(self, draft: Draft) -> bool:
        """False if the draft was decided from a stale catalog, which has now caught up."""
        follows = self._catalog.revision
        if not draft.staged:
            await self._catalog.fresh()
            return self._catalog.revision == follows
        version = Version(next_uid=draft.next_uid, nonce=secrets.token_bytes(12)).SerializeToString()
        changes = [*draft.staged.items(), (keys.VERSION, version)]
        ops = [Delete(key) if value is None else Put(key, value) for key, value in changes]
        expect = {keys.VERSION: follows, keys.CLUSTER: self._cluster_revision}
        revision, current = await settle(self._store, expect, ops, Put(keys.VERSION, version))
        if revision:
            self._catalog.adopt(follows, [Item(key, value, revision) for key, value in changes])
            await self._catalog.reach(revision)
            return True
        self._check_cluster(current.get(keys.CLUSTER))
        seen = current[keys.VERSION].revision if keys.VERSION in current else 0
        if seen < follows:
            raise Unavailable(
                "the store has gone back in time; try again once the broker has reloaded it",
                reason="BROKER_LOADING",
            )
        await self._catalog.reach(seen)
        return False

    def _check_cluster(self, item: Item | None) -> None:
        cluster = Cluster.FromString(item.value or b"") if item else Cluster()
        if cluster.restoring:
            raise FailedPrecondition(
                "a restore has not finished; wait for it or, if it was interrupted, run it again",
                reason="RESTORING",
            )
        if item is None or cluster.generation != self._generation:
            raise Unavailable("the broker is starting over after a restore; try again", reason="RESTORED")
        self._cluster_revision = item.revision


def _is_full(draft: Draft) -> bool:
    return len(draft.staged) >= _FULL_KEYS or draft.size >= FULL_BYTES


def _decide(draft: Draft, work: _Work) -> None:
    work.decided, work.refusal = [], None
    start = len(work.results)
    try:
        # Items that change nothing fill no transaction, so their number needs a bound of its own.
        for item in work.items[start : start + 2 * MAX_OPS]:
            work.decided.append(work.decide(draft, item))
            if _is_full(draft):
                return
    except Exception as error:
        work.refusal = error
