"""Keeps the definitions warm and, while this scheduler is a spare, the journal too."""

import asyncio
import contextlib
import gc
from collections.abc import Callable

from tickwell.model.errors import Unavailable
from tickwell.rpc.tasks import first
from tickwell.scheduler.catalog import Catalog
from tickwell.scheduler.journal import head_of
from tickwell.scheduler.ledger import Ledger
from tickwell.store import keys
from tickwell.store.base import Item, Store
from tickwell.store.journal import follow
from tickwell.store.mirror import mirror

SLICE = 500


class Standby:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.catalog = Catalog()
        self.ledger = Ledger(self.catalog)
        self.on_definitions: Callable[[], None] | None = None  # set while this scheduler holds the role
        self._work = asyncio.Event()
        self._moved = asyncio.Event()

    def begin(self) -> None:
        self.catalog.begin()

    def apply(self, items: list[Item]) -> None:
        self.catalog.apply(items)
        self._work.set()

    def listed(self, revision: int) -> None:
        self.catalog.listed(revision)
        self._work.set()

    async def run(self) -> None:
        await first(self._work_off(), mirror(self._store, keys.DEFINITIONS, self))

    async def _work_off(self) -> None:
        while True:
            await self._work.wait()
            more = self.catalog.work(SLICE)
            if self.on_definitions is not None:
                self.on_definitions()
            elif not more:
                more = self.ledger.warm(SLICE)
            if not more:
                self._work.clear()
            self._announce()
            await asyncio.sleep(0)

    def _announce(self) -> None:
        self._moved.set()
        self._moved.clear()

    async def reach(self, revision: int = 0, position: int = 0) -> None:
        while self.catalog.reached < revision or self.ledger.position < position:
            await self._moved.wait()

    async def catch_up(self) -> Item | None:
        """Returns the journal's head, once everything that was stored before the call is known here."""
        version, head = await asyncio.gather(self.read(keys.VERSION), self.read(keys.HEAD))
        await self.reach(version.revision if version else 0, head_of(head).whole)
        gc.freeze()  # the jobs are here to stay, and the collector need not walk them
        return head

    def start_over(self) -> None:
        self.catalog.forget()
        self.ledger = Ledger(self.catalog)
        self._work.set()

    async def follow(self) -> None:
        start = head_of(await self.read(keys.HEAD)).floor
        async with contextlib.aclosing(follow(self._store, start - 1)) as records:
            async for record in records:
                if record.gap:  # what is left still begins at or before a whole sweep
                    self.start_over()
                self.ledger.apply(record.position, record.entry)
                if self.catalog.changed:
                    self._work.set()
                self._announce()
                await asyncio.sleep(0)

    async def read(self, key: str) -> Item | None:
        while True:
            with contextlib.suppress(Unavailable):
                return next(iter((await self._store.range(key)).items), None)
            await asyncio.sleep(0.1)
