"""The store inside `tickwell up`. It keeps etcd's contract and limits, so that nothing above can tell.

Reads and watches are served from memory. A write holds the lock from its compare until the disk has it, and
only then changes memory, so nothing is seen that a crash could take back. Cancelling its caller does not
stop it.
"""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from tickwell.model.errors import InvalidArgument, LimitExceeded, TickwellError, Unavailable
from tickwell.store.base import (
    MAX_REQUEST_BYTES,
    Delete,
    Item,
    LeaseGone,
    Outcome,
    Page,
    Put,
    StoreFull,
    Usage,
    check_counts,
)
from tickwell.store.disk import Disk
from tickwell.store.versions import Versions

T = TypeVar("T")

MIN_TTL = 2
TICK_SECONDS = 0.5
_OP_BYTES = 32  # roughly what etcd's encoding and a prefix add to each operation


@dataclass
class _Lease:
    ttl: int
    left: float


class EmbeddedStore:
    kind = "embedded"

    def __init__(self, thread: ThreadPoolExecutor, disk: Disk, versions: Versions, quota: int) -> None:
        self._thread = thread
        self._disk = disk
        self._versions = versions
        self._quota = quota
        self._full = False
        self._closed = False
        self._writing = asyncio.Lock()
        self._changed = asyncio.Event()
        self._leases: dict[int, _Lease] = {}
        self._lease_of: dict[str, int] = {}
        self._expiring = asyncio.create_task(self._expire())

    @classmethod
    async def open(cls, path: Path, quota: int) -> Self:
        def load() -> tuple[Disk, Versions]:
            disk = Disk(path)
            try:
                return disk, Versions(*disk.load())
            except TickwellError:
                disk.close()
                raise

        thread = ThreadPoolExecutor(1, "store")
        return cls(thread, *await asyncio.wrap_future(thread.submit(load)), quota)

    async def range(self, start: str, end: str = "", *, limit: int = 0, revision: int = 0) -> Page:
        await asyncio.sleep(0)  # A caller that polls must let others run, as it does on etcd.
        self._check_open()
        return self._versions.range(start, end, limit, revision)

    async def txn(self, expect: dict[str, int], ops: Sequence[Put | Delete] = ()) -> Outcome:
        size = _check_request(expect, ops)
        return await asyncio.shield(self._txn(dict(expect), list(ops), size))

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[list[Item], None]:
        after = after or 1  # As in etcd, the first write is revision 2.
        while True:
            self._check_open()
            changes, after = self._versions.since(prefix, after)
            if changes:
                yield changes
            await (self._changed.wait() if after == self._versions.revision else asyncio.sleep(0))

    async def grant(self, ttl: int) -> int:
        self._check_open()
        lease, ttl = secrets.randbits(62) + 1, max(ttl, MIN_TTL)
        self._leases[lease] = _Lease(ttl, ttl)
        return lease

    async def renew(self, lease: int) -> bool:
        self._check_open()
        held = self._leases.get(lease)
        if held is None or held.left < 0:
            return False
        held.left = held.ttl
        return True

    async def revoke(self, lease: int) -> None:
        await asyncio.shield(self._revoke(lease))

    async def compact(self, revision: int) -> None:
        self._versions.compact(revision)

    async def usage(self) -> Usage:
        return Usage(self._versions.size, self._versions.size, self._quota, self._full)

    async def reclaim(self) -> bool:
        # A deletion frees its space at once, so all that is left is to let the next write try.
        self._full = self._full and self._versions.size + MAX_REQUEST_BYTES > self._quota
        return not self._full

    async def close(self) -> None:
        self._expiring.cancel()
        async with self._writing:
            if not self._closed:
                self._closed = True
                self._changed.set()
                await self._in_thread(self._disk.close)
                self._thread.shutdown()

    async def _txn(self, expect: dict[str, int], ops: list[Put | Delete], size: int) -> Outcome:
        async with self._writing:
            self._check_open()
            versions = self._versions
            current = {key: versions.live[key] for key in expect if key in versions.live}
            if any((current[key].revision if key in current else 0) != seen for key, seen in expect.items()):
                return Outcome(False, versions.revision, current)
            puts = [op for op in ops if isinstance(op, Put)]
            if any(put.lease and put.lease not in self._leases for put in puts):
                raise LeaseGone
            try:
                if puts and versions.size + size > self._quota:
                    raise StoreFull(
                        f"the embedded store has reached its {self._quota:,} bytes: delete jobs, "
                        "or move to etcd with `tickwell backup` and `tickwell restore`",
                        reason="STORE_FULL",
                    )
                await self._commit(versions.plan(ops), ops)
            except StoreFull:
                self._full = True
                raise
            self._full = self._full and not puts
            return Outcome(True, versions.revision, {})

    async def _revoke(self, lease: int) -> None:
        async with self._writing:
            self._check_open()
            deletes = [Delete(key) for key, holder in self._lease_of.items() if holder == lease]
            await self._commit(self._versions.plan(deletes), [])
            self._leases.pop(lease, None)

    async def _commit(self, changes: list[Item], ops: list[Put | Delete]) -> None:
        if not changes:
            return
        await self._in_thread(lambda: self._disk.write(ops, changes[0].revision))
        self._versions.apply(changes)
        for change in changes:
            self._lease_of.pop(change.key, None)
        self._lease_of.update((op.key, op.lease) for op in ops if isinstance(op, Put) and op.lease)
        self._changed.set()
        self._changed = asyncio.Event()

    async def _expire(self) -> None:
        # Counts ticks, not time: when this process stalls, so does whoever would have renewed.
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for lease, held in list(self._leases.items()):
                held.left -= TICK_SECONDS
                if held.left < 0:
                    with suppress(TickwellError):
                        await self.revoke(lease)

    async def _in_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._thread.submit(work))

    def _check_open(self) -> None:
        if self._closed:
            raise Unavailable("the store has been closed", reason="STORE_UNAVAILABLE")


def _check_request(expect: dict[str, int], ops: Sequence[Put | Delete]) -> int:
    """Refuses what etcd would, and returns the request's size."""
    check_counts(expect, ops)
    puts = [op for op in ops if isinstance(op, Put)]
    size = sum(len(put.value) for put in puts)
    size += sum(len(key) + _OP_BYTES for key in (*expect, *expect, *(op.key for op in ops)))
    if size > MAX_REQUEST_BYTES:
        raise LimitExceeded(f"a transaction is larger than {MAX_REQUEST_BYTES:,} bytes: split it")
    written = {put.key for put in puts}
    if len(written) < len(puts) or any(
        op.key in written or (op.end and any(op.key < key < op.end for key in written))
        for op in ops
        if isinstance(op, Delete)
    ):
        raise InvalidArgument("a transaction writes one key twice")
    return size
