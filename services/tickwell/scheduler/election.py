"""This scheduler's standing: its lease, its entry among the members, and its claims to the role.

Nothing here is needed for safety, which rests on the journal's compare of the epoch. It decides only how soon
and by whom a vacant role is taken.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Callable

from tickwell.internal.v1.stored_pb2 import Handover, Member, Succession
from tickwell.model.errors import AlreadyExists, Unavailable
from tickwell.rpc.tls import Tls
from tickwell.scheduler import probe, succession
from tickwell.store import keys
from tickwell.store.base import Delete, LeaseGone, Put, Store, StoreFull
from tickwell.store.lease import Lease
from tickwell.store.mirror import Mirror

log = logging.getLogger(__name__)

LEASE_SECONDS = 4
TURN_SECONDS = 0.3  # the head start of each place in the line
RETRY_SECONDS = 0.2
PATIENCE_SECONDS = 3
RECLAIM_SECONDS = 3


class Election:
    def __init__(self, store: Store, name: str, address: str, priority: int, tls: Tls) -> None:
        self._store = store
        self._tls = tls
        self.me = Member(name=name, address=address, priority=priority, instance=secrets.token_hex(8))
        self.mirror = Mirror(store, keys.ELECTION)
        self.enrolled = asyncio.Event()
        self._restate = asyncio.Event()
        self._spent = 0  # the last epoch that this scheduler held

    def members(self) -> list[Member]:
        items = self.mirror.items
        return [Member.FromString(items[key].value or b"") for key in items if key.startswith(keys.MEMBERS)]

    def holder(self) -> tuple[Member | None, int]:
        item = self.mirror.items.get(keys.ROLE)
        return (None, 0) if item is None else (Member.FromString(item.value or b""), item.revision)

    def successor(self, epoch: int, drained: set[str], *, stopping: bool) -> Member | None:
        if not (stopping or self.me.name in drained or keys.HANDOVER in self.mirror.items):
            return None  # asked at every step, so the usual answer is quick
        asked = Handover.FromString(self._value(keys.HANDOVER))
        return succession.successor(
            self._line(drained), self.me.name, epoch, asked, drained, stopping=stopping
        )

    def _line(self, drained: set[str]) -> list[Member]:
        preferred = Succession.FromString(self._value(keys.SUCCESSION)).names
        return succession.line_up(self.members(), preferred, drained)

    def _value(self, key: str) -> bytes:
        item = self.mirror.items.get(key)
        return (item and item.value) or b""

    def set_ready(self, ready: bool) -> None:
        if self.me.ready != ready:
            self.me.ready = ready
            self._restate.set()

    async def stay_enrolled(self) -> None:
        """Keeps a lease and the member key under it, and takes new ones whenever the lease is lost."""
        while True:
            with contextlib.suppress(Unavailable, StoreFull, LeaseGone):
                async with Lease(self._store, LEASE_SECONDS) as lease:
                    self.me.lease = lease.id
                    await self._take_name()
                    self.enrolled.set()
                    restating = asyncio.create_task(self._keep_stating())
                    try:
                        await lease.lost.wait()
                    finally:
                        restating.cancel()
                    log.warning("this scheduler's lease was lost; taking a new one")
            await asyncio.sleep(RETRY_SECONDS)

    async def make_room(self) -> None:
        """A full store refuses every lease and claim, and there may be no holder or broker to free it."""
        while True:
            await asyncio.sleep(RECLAIM_SECONDS)
            with contextlib.suppress(Unavailable):
                if keys.ROLE not in self.mirror.items and (await self._store.usage()).full:
                    log.warning("the store is full, so no scheduler can take the role; reclaiming space")
                    await self._store.reclaim()

    async def _take_name(self) -> None:
        key = keys.MEMBERS + self.me.name
        deadline = time.monotonic() + LEASE_SECONDS + 2
        while True:
            outcome = await self._store.txn({key: 0}, [Put(key, self.me.SerializeToString(), self.me.lease)])
            if outcome.succeeded:
                return
            owner = Member.FromString(outcome.current[key].value or b"")
            first = not self.enrolled.is_set()
            if owner.instance == self.me.instance:
                if owner.lease == self.me.lease:
                    return
                await self._store.revoke(owner.lease)
            elif first and (owner.address == self.me.address or await probe.refuses(owner.address)):
                await self._store.revoke(owner.lease)
            elif first and time.monotonic() > deadline:
                raise AlreadyExists(
                    f"a scheduler named {owner.name} runs at {owner.address}; give this one another --name",
                    reason="NAME_TAKEN",
                )
            else:
                await asyncio.sleep(RETRY_SECONDS)

    async def _keep_stating(self) -> None:
        while True:
            await self._restate.wait()
            self._restate.clear()
            try:
                await self._store.txn(
                    {}, [Put(keys.MEMBERS + self.me.name, self.me.SerializeToString(), self.me.lease)]
                )
            except (Unavailable, StoreFull, LeaseGone):
                self._restate.set()
                await asyncio.sleep(RETRY_SECONDS)

    async def win(self, cluster_revision: int, drained: set[str]) -> int:
        """Waits until the role is this scheduler's, by its own claim or by a handover. Returns the epoch."""
        vacant_since = None
        while True:
            holder, epoch = self.holder()
            wait = None
            if holder is not None:
                vacant_since = None
                if holder.instance == self.me.instance and epoch > self._spent:
                    self._spent = epoch
                    return epoch
            else:
                vacant_since = vacant_since or time.monotonic()
                line = [member.instance for member in self._line(drained)]
                place = line.index(self.me.instance) if self.me.instance in line else len(line)
                wait = vacant_since + place * TURN_SECONDS - time.monotonic()
                if wait <= 0:
                    wait = RETRY_SECONDS
                    revision = self.mirror.revision
                    await self._claim(cluster_revision)
                    if self.mirror.revision != revision:
                        continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self.mirror.changed()

    async def _claim(self, cluster_revision: int) -> None:
        # The cluster key is compared so that no claim lands in a restore.
        with contextlib.suppress(Unavailable, StoreFull, LeaseGone):
            await self._store.txn(
                {keys.ROLE: 0, keys.CLUSTER: cluster_revision},
                [Put(keys.ROLE, self.me.SerializeToString(), self.me.lease)],
            )

    async def ask_for_role(self, epoch: int, still_needed: Callable[[], bool]) -> None:
        with contextlib.suppress(Unavailable, StoreFull):
            # A holder also falls silent while the store is down, so it is given time to recover from that.
            await self._store.txn({keys.ROLE: epoch})
            await asyncio.sleep(PATIENCE_SECONDS)
            if still_needed():
                log.warning("no agent here hears from the holder; asking for the role")
                request = Handover(to=self.me.name, epoch=epoch).SerializeToString()
                await self._store.txn({keys.ROLE: epoch}, [Put(keys.HANDOVER, request)])

    async def resign(self, epoch: int) -> None:
        while True:
            with contextlib.suppress(Unavailable):
                await self._store.txn({keys.ROLE: epoch}, [Delete(keys.ROLE)])
                return
            await asyncio.sleep(RETRY_SECONDS)

    async def watch_holder(self) -> None:
        """Revokes the lease of a holder whose process is plainly gone, rather than wait for it to expire."""
        while True:
            holder, epoch = self.holder()
            watching = None
            if holder is not None and holder.instance != self.me.instance:
                watching = asyncio.create_task(self._outlive(holder))
            try:
                while self.holder()[1] == epoch:
                    await self.mirror.changed()
            finally:
                if watching is not None:
                    watching.cancel()

    async def _outlive(self, holder: Member) -> None:
        await probe.gone(holder.address, self._tls)
        log.warning("the scheduler on %s is gone; revoking its lease", holder.name)
        with contextlib.suppress(Unavailable):
            await self._store.revoke(holder.lease)
