"""Keeps a copy of a prefix: list it at one revision, watch from there, and on any error list again."""

import asyncio
import logging
import os.path
from collections.abc import AsyncGenerator, Coroutine, Iterator
from contextlib import aclosing
from typing import Any, NoReturn, Protocol

from tickwell.model.errors import TickwellError
from tickwell.store.base import Compacted, Item, Page, Store
from tickwell.store.keys import end_of

log = logging.getLogger(__name__)

FIRST_PAGE_KEYS = 32
PAGE_KEYS = 10_000
PAGE_BYTES = 8 * 1024 * 1024
SLICE_KEYS = 500  # what a sink is handed between two turns of the event loop
RETRY_SECONDS = 0.2


class Sink(Protocol):
    def begin(self) -> None:
        """A listing starts. It may be broken off by the next."""

    def apply(self, items: list[Item]) -> None:
        """Takes part of a listing or, after `listed`, the changes of whole revisions."""

    def listed(self, revision: int) -> None:
        """The listing is whole: keys not seen since `begin` are gone."""


async def pages(
    store: Store, prefix: str, *, start: str = "", revision: int = 0, most: int = PAGE_KEYS
) -> AsyncGenerator[Page, None]:
    """Reads a prefix from `start` as of one revision, by default the current one. Yields at least one page.

    etcd walks the whole rest of a range for every page, so each page asks only for the keys that begin
    like those of the page before. That scope widens again, a character at a time, as it runs out.
    """
    start, scope, limit = start or prefix, prefix, FIRST_PAGE_KEYS
    while True:
        page = await store.range(start, end_of(scope), limit=limit, revision=revision)
        revision, items = revision or page.revision, page.items
        more = page.more or scope != prefix
        yield Page(items, revision, more)
        if not more:
            return
        if page.more:
            start = items[-1].key + "\0"
            scope = os.path.commonprefix([items[0].key, items[-1].key])  # noqa: RUF071 (keys are no paths)
            size = sum(len(key) + len(value or b"") for key, value, _ in items)
            limit = max(1, min(most, limit * 8, PAGE_BYTES * len(items) // size))
        else:
            start, scope = end_of(scope), scope[:-1]


class Retry:
    """Paces the attempts of an endless reader, and logs one line for each outage."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._failing = False

    async def failed(self, error: Exception) -> None:
        if not self._failing and not isinstance(error, Compacted):
            self._failing = True
            log.warning("cannot follow %s in the store, and will keep trying: %s", self._prefix, error)
        await asyncio.sleep(RETRY_SECONDS)

    def succeeded(self) -> None:
        if self._failing:
            self._failing = False
            log.info("following %s in the store again", self._prefix)


async def mirror(store: Store, prefix: str, sink: Sink) -> NoReturn:
    """Feeds `sink` for ever. A store that does not answer leaves it as it was."""
    retry = Retry(prefix)
    while True:
        try:
            revision = await _list(store, prefix, sink)
            retry.succeeded()
            async with aclosing(store.watch(prefix, revision)) as batches:
                async for batch in batches:
                    for changes in _whole_revisions(batch):
                        sink.apply(changes)
                        await asyncio.sleep(0)
        except (TickwellError, Compacted) as error:
            await retry.failed(error)


async def _list(store: Store, prefix: str, sink: Sink) -> int:
    revision = 0
    async for page in pages(store, prefix):
        if not revision:
            revision = page.revision
            sink.begin()
        for index in range(0, len(page.items), SLICE_KEYS):
            sink.apply(page.items[index : index + SLICE_KEYS])
            await asyncio.sleep(0)
    sink.listed(revision)
    return revision


def _whole_revisions(batch: list[Item]) -> Iterator[list[Item]]:
    start = 0
    while start < len(batch):
        end = start + SLICE_KEYS
        while end < len(batch) and batch[end].revision == batch[end - 1].revision:
            end += 1
        yield batch[start:end]
        start = end


class Mirror:
    """A small prefix in a dict. `items` is always the prefix as it stood at `revision`."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.items: dict[str, Item] = {}
        self.revision = 0
        self._store = store
        self._prefix = prefix
        self._listing: dict[str, Item] | None = None
        self._changed = asyncio.Event()

    async def run(self) -> NoReturn:
        await mirror(self._store, self._prefix, self)

    async def ready(self) -> None:
        """Returns once the first listing is whole."""
        await self.reached(1)

    async def reached(self, revision: int) -> None:
        """Returns once a write to this prefix, made at `revision`, has arrived."""
        while self.revision < revision:
            await self.changed()

    def changed(self) -> Coroutine[Any, Any, object]:
        """Waits for the first change after this call, however much later it is awaited."""
        return self._changed.wait()

    def begin(self) -> None:
        self._listing = {}

    def apply(self, items: list[Item]) -> None:
        target = self.items if self._listing is None else self._listing
        for item in items:
            if item.value is None:
                target.pop(item.key, None)
            else:
                target[item.key] = item
        if self._listing is None:
            self._advance(items[-1].revision)

    def listed(self, revision: int) -> None:
        self.items, self._listing = self._listing or {}, None
        self._advance(revision)

    def _advance(self, revision: int) -> None:
        self.revision = revision
        self._changed.set()
        self._changed = asyncio.Event()
