"""How journal entries are cut into keys, and read back whole.

Positions have no holes, so one that is skipped was truncated away. Part 0 discards an unfinished entry before
it, which a deposed holder may leave; that is no gap, since the entry never took effect.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from google.protobuf.message import DecodeError

from tickwell.internal.v1.journal_pb2 import Entry, Part, RunKey
from tickwell.model.errors import TickwellError
from tickwell.model.runs import RunId
from tickwell.store import keys
from tickwell.store.base import Compacted, Item, Store
from tickwell.store.mirror import Retry, pages

log = logging.getLogger(__name__)

PART_BYTES = 1024 * 1024
# Few, because the small entries of an idle hour may be followed by large ones.
PAGE_PARTS = 256


class Record(NamedTuple):
    position: int  # of its last part
    first: int  # of its first part
    entry: Entry
    gap: bool = False  # entries before it were lost
    size: int = 0  # of the encoded entry


def run_key(run: RunId) -> RunKey:
    return RunKey(uid=run.uid, at=run.at, seq=run.seq)


def parts(data: bytes) -> list[bytes]:
    """Cuts an encoded entry into encoded Parts that each fit a transaction."""
    starts = range(0, len(data) or 1, PART_BYTES)
    return [
        Part(index=index, last=start == starts[-1], data=data[start : start + PART_BYTES]).SerializeToString()
        for index, start in enumerate(starts)
    ]


class Joiner:
    """Puts the parts past a position together again."""

    def __init__(self, after: int) -> None:
        self.position = after
        self._pieces: list[bytes] = []
        self._gap = False

    def add(self, item: Item) -> Record | None:
        position = keys.position_of(item.key)
        if item.value is None or position <= self.position:
            return None
        if position != self.position + 1:
            self._lose()
        self.position = position
        try:
            return self._join(Part.FromString(item.value))
        except DecodeError:
            log.error("passing over the journal entry at position %d, which cannot be read", position)
            self._lose()
            return None

    def _join(self, part: Part) -> Record | None:
        if part.index == 0:
            self._pieces = []
        elif part.index != len(self._pieces):
            self._lose()
            return None
        self._pieces.append(part.data)
        if not part.last:
            return None
        data = b"".join(self._pieces)
        record = Record(
            self.position, self.position - part.index, Entry.FromString(data), self._gap, len(data)
        )
        self._pieces, self._gap = [], False
        return record

    def _lose(self) -> None:
        self._pieces, self._gap = [], True


async def follow(store: Store, after: int) -> AsyncGenerator[Record, None]:
    """Yields each whole entry past a position, for ever, through any outage of the store."""
    joiner, retry = Joiner(after), Retry(keys.JOURNAL)
    while True:
        try:
            async with aclosing(_batches(store, joiner.position)) as batches:
                async for batch in batches:
                    retry.succeeded()
                    for item in batch:
                        if record := joiner.add(item):
                            yield record
                            await asyncio.sleep(0)
        except (TickwellError, Compacted) as error:
            await retry.failed(error)


async def _batches(store: Store, after: int) -> AsyncGenerator[list[Item], None]:
    async for page in pages(store, keys.JOURNAL, start=keys.journal(after + 1), most=PAGE_PARTS):
        yield page.items
    async with aclosing(store.watch(keys.JOURNAL, page.revision)) as changes:
        async for batch in changes:
            yield batch
