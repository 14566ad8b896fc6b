"""Nodes that can stall or die, ordered pipes between them, and each node's way to the store."""

import asyncio
import time
from collections import deque

from tickwell.model.errors import Unavailable
from tickwell.store.base import DEFAULT_QUOTA, Delete, Item, LeaseGone, Outcome, Page, Usage
from tickwell.store.keys import end_of


class Node:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.dead = False
        self.stalled_until = 0.0  # nothing reaches it or leaves it before then

    def stall(self, seconds):
        self.stalled_until = max(self.stalled_until, time.monotonic() + seconds)

    async def hop(self):
        await asyncio.sleep(self.world.delay())
        while (wait := self.stalled_until - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if self.dead:
            raise Unavailable("the process is dead")


class Pipe:
    """Delivers in order, late, and not while either end is stalled."""

    def __init__(self, ends, deliver):
        self._ends, self._deliver = ends, deliver
        self._flying = deque()

    def send(self, message):
        self._flying.append(message)
        if len(self._flying) == 1:
            asyncio.get_running_loop().call_later(self._ends[0].world.delay(), self._arrive)

    def _arrive(self):
        wait = max(end.stalled_until for end in self._ends) - time.monotonic()
        if wait > 0:
            asyncio.get_running_loop().call_later(wait, self._arrive)
            return
        arrived, self._flying = self._flying, deque()
        for message in arrived:
            self._deliver(message)


class Keys:
    """What etcd would hold."""

    def __init__(self, on_put):
        self.items, self.revision = {}, 1
        self.log = []  # every change
        self.watchers = []
        self.leases, self._leased = {}, {}
        self.down_until = 0.0
        self._on_put = on_put

    def txn(self, expect, ops):
        if any((self.items[key].revision if key in self.items else 0) != at for key, at in expect.items()):
            return Outcome(
                False, self.revision, {key: self.items[key] for key in expect if key in self.items}
            )
        if any(getattr(op, "lease", 0) and not self.leases.get(op.lease) for op in ops):
            raise LeaseGone
        changes = []
        for op in ops:
            if isinstance(op, Delete):
                for key in [key for key in self.items if key == op.key or op.key <= key < op.end]:
                    del self.items[key]
                    self._leased.pop(key, None)
                    changes.append(Item(key, None, self.revision + 1))
            else:
                item = self.items[op.key] = Item(op.key, op.value, self.revision + 1)
                self._leased[op.key] = op.lease
                changes.append(item)
                self._on_put(item)
        self.revision += bool(changes)
        self.log += changes
        for prefix, queue in self.watchers:
            if wanted := [item for item in changes if item.key.startswith(prefix)]:
                queue.put_nowait(wanted)
        return Outcome(True, self.revision, {})

    def renew(self, lease, ttl=4):
        if timer := self.leases.get(lease):
            timer.cancel()
        self.leases[lease] = asyncio.get_running_loop().call_later(ttl + 0.3, self.revoke, lease)

    def revoke(self, lease):
        self.leases[lease] = None
        self.txn({}, [Delete(key) for key, owner in self._leased.items() if owner == lease != 0])


class Remote:
    """The Store, as one node reaches it."""

    kind = "simulated"

    def __init__(self, node, keys):
        self._node, self._keys = node, keys

    async def _call(self, work):
        await self._node.hop()
        if time.monotonic() < self._keys.down_until:
            await asyncio.sleep(1)
            raise Unavailable("the store is down")
        result = work()
        await self._node.hop()
        return result

    async def range(self, start, end="", *, limit=0, revision=0):
        keys = self._keys

        def read():
            if not end:
                return Page([keys.items[start]] if start in keys.items else [], keys.revision, False)
            items = keys.items
            if revision and revision != keys.revision:
                items = {item.key: item for item in keys.log if item.revision <= revision}
            found = sorted(
                item for key, item in items.items() if start <= key < end and item.value is not None
            )
            return Page(found[: limit or None], keys.revision, 0 < limit < len(found))

        return await self._call(read)

    async def txn(self, expect, ops=()):
        world = self._node.world
        if ops and not self._node.dead and world.chance.random() < world.unknown_commits:
            world.faults["unknown commit"] += 1
            if lands := world.chance.choice([0, 0.001, 0.03, 0.3, 5]):
                asyncio.get_running_loop().call_later(lands, self._land, expect, ops)
            await asyncio.sleep(0.01)
            raise Unavailable("the outcome is unknown")
        return await self._call(lambda: self._keys.txn(expect, ops))

    def _land(self, expect, ops):
        try:
            self._keys.txn(expect, ops)
        except LeaseGone:
            return

    async def watch(self, prefix, after):
        keys, queue = self._keys, asyncio.Queue()
        if missed := [
            item for item in keys.log if item.revision > after and prefix <= item.key < end_of(prefix)
        ]:
            queue.put_nowait(missed)
        keys.watchers.append(watcher := (prefix, queue))
        try:
            while True:
                batch = await queue.get()
                await self._node.hop()
                if self._node.world.chance.random() < self._node.world.unknown_commits / 4:
                    raise Unavailable("the watch broke")
                yield batch
        finally:
            keys.watchers.remove(watcher)

    async def grant(self, ttl):
        def grant():
            self._keys.renew(lease := len(self._keys.leases) + 1)
            return lease

        return await self._call(grant)

    async def renew(self, lease):
        return await self._call(lambda: bool(self._keys.leases[lease]) and not self._keys.renew(lease))

    async def revoke(self, lease):
        await self._call(lambda: self._keys.revoke(lease))

    async def compact(self, revision):
        pass

    async def usage(self):
        return Usage(0, 0, DEFAULT_QUOTA, False)
