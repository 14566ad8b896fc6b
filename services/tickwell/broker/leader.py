"""Which brokers run, and which one of them leads: it archives, alerts and steers the role.

A broker stops its duties before it gives up the lead. One that froze past its lease learns of it late, so a
duty that must not be done twice fences its writes with `epoch`.
"""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Callable, Coroutine
from typing import Any

import psutil

from tickwell.internal.v1.stored_pb2 import BrokerMember
from tickwell.model.errors import FailedPrecondition, Unavailable
from tickwell.rpc.tasks import cancel, first
from tickwell.store import keys
from tickwell.store.base import LeaseGone, Put, Store, StoreFull
from tickwell.store.lease import Lease
from tickwell.store.mirror import Mirror

log = logging.getLogger(__name__)

LEASE_SECONDS = 4
_RIVAL_SECONDS = LEASE_SECONDS + 2  # by then a dead broker's lease has run out


class Leadership:
    def __init__(self, store: Store, history_kind: str, *, eligible: bool = True) -> None:
        self.instance = secrets.token_hex(8)
        self.lease = 0  # the id of this broker's lease, or 0 while it has none
        self.epoch = 0  # the revision of keys.LEADING_BROKER while this broker leads, else 0
        self.admitted = asyncio.Event()  # no other broker stands in this one's way
        self._store = store
        self._eligible = eligible
        self._member = BrokerMember(
            host=socket.gethostname(),
            pid_space=f"{socket.gethostname()} {psutil.Process(min(psutil.pids())).create_time()}",
            pid=os.getpid(),
            history=history_kind,
        )
        self._brokers = Mirror(store, keys.BROKERS)
        self._leader = Mirror(store, keys.LEADING_BROKER)
        self._leads = asyncio.Event()
        self._duties: set[asyncio.Task[Any]] = set()

    @property
    def leading(self) -> bool:
        return self._leads.is_set()

    def is_running(self, instance: str) -> bool:
        return keys.BROKERS + instance in self._brokers.items

    @property
    def count(self) -> int:
        return max(1, len(self._brokers.items))

    async def while_leading(self, factory: Callable[[], Coroutine[Any, Any, Any]]) -> None:
        """Runs `factory()` whenever this broker leads, and cancels it when it stops. Never returns."""
        while True:
            while not self.leading:
                await self._leads.wait()
            duty = asyncio.create_task(_persist(factory))
            self._duties.add(duty)
            try:
                await asyncio.wait([duty])
            finally:
                await cancel({duty})
                self._duties.discard(duty)

    async def stand_down(self) -> None:
        """Stops this broker's duties for good. If it has the lead, no other broker can take it meanwhile."""
        self._eligible = False
        await self._step_down()

    async def run(self) -> None:
        """Raises only if another broker's history rules this one out."""
        await first(self._keep_a_lease(), self._brokers.run(), self._leader.run())

    async def _keep_a_lease(self) -> None:
        while True:
            try:
                await self._hold_lease()
            except (Unavailable, LeaseGone) as error:
                log.warning("this broker has no lease: %s", str(error) or "it has expired")
                await asyncio.sleep(0.5)
            except StoreFull:
                # A full store grants no lease, so nobody may be left to lead and to make room.
                self.admitted.set()
                await asyncio.sleep(1 if await reclaim(self._store) else 5)

    async def _hold_lease(self) -> None:
        async with Lease(self._store, LEASE_SECONDS) as lease:
            self.lease = self._member.lease = lease.id
            try:
                await first(self._campaign(), lease.lost.wait())
            finally:
                await self._step_down()
                self.lease = 0

    async def _campaign(self) -> None:
        await self._register()
        self.admitted.set()
        await self._leader.ready()
        while True:
            item, revision = self._leader.items.get(keys.LEADING_BROKER), self._leader.revision
            if item is not None and item.value == self.instance.encode() and self._eligible:
                self.epoch = item.revision
                self._leads.set()
            elif self.leading:
                await self._step_down()
                continue
            elif item is None and self._eligible:
                claim = Put(keys.LEADING_BROKER, self.instance.encode(), self.lease)
                await self._store.txn({keys.LEADING_BROKER: 0}, [claim])
            if self._leader.revision == revision:
                await self._leader.changed()

    async def _step_down(self) -> None:
        self._leads.clear()
        self.epoch = 0
        await cancel(set(self._duties))

    async def _register(self) -> None:
        own = Put(keys.BROKERS + self.instance, self._member.SerializeToString(), self.lease)
        revision = (await self._store.txn({}, [own])).revision
        deadline = asyncio.get_running_loop().time() + _RIVAL_SECONDS
        while rival := await self._rival(revision):
            if asyncio.get_running_loop().time() > deadline:
                raise FailedPrecondition(
                    f"another broker is running (pid {rival.pid} on {rival.host}), and SQLite history serves "
                    "only one; stop it, or give every broker the same --history postgresql://...",
                    reason="SECOND_BROKER",
                )
            await asyncio.sleep(0.2)

    async def _rival(self, revision: int) -> BrokerMember | None:
        """A broker that came first and cannot share history with this one. Clears away the plainly dead."""
        for item in (await self._store.range(keys.BROKERS, keys.end_of(keys.BROKERS))).items:
            other = BrokerMember.FromString(item.value or b"")
            if other.pid_space == self._member.pid_space and not psutil.pid_exists(other.pid):
                await self._store.revoke(other.lease)
            elif item.revision < revision and "sqlite" in (other.history, self._member.history):
                return other
        return None


async def reclaim(store: Store) -> bool:
    """Tries to make a full store writable again."""
    freed = await store.reclaim()
    log.warning("the store was full; %s", "it has room again" if freed else "it still is")
    return freed


async def _persist(factory: Callable[[], Coroutine[Any, Any, Any]]) -> None:
    while True:
        try:
            await factory()
        except Exception:
            log.exception("a duty of the leading broker failed, and starts again")
            await asyncio.sleep(1)
        else:
            await asyncio.Future()  # done until the next term
