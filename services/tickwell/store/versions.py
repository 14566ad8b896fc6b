"""The embedded store's contents, with enough of their past for watches and for reads at a revision.

`_log[i]` is the revision `compacted + 1 + i`: its changes, and beside each what it replaced.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import NamedTuple

from sortedcontainers import SortedDict

from tickwell.store.base import MAX_PAGE_BYTES, Compacted, Delete, Item, Page, Put

PAST_BYTES = 256 * 1024 * 1024  # beyond this the store compacts itself
KEPT_REVISIONS = 100  # whatever their size, so that one large deletion breaks no watch
BATCH_REVISIONS = 64
_ITEM_BYTES = 100  # what an item costs besides its key and value


class _Revision(NamedTuple):
    changes: list[Item]
    replaced: list[Item | None]
    size: int


def size_of(item: Item | None) -> int:
    return len(item.key) + len(item.value or b"") + _ITEM_BYTES if item else 0


class Versions:
    def __init__(self, items: Iterable[Item], revision: int) -> None:
        self.live: SortedDict[str, Item] = SortedDict((item.key, item) for item in items)
        self.revision = self.compacted = revision
        self.size = sum(map(size_of, self.live.values()))
        self._log: deque[_Revision] = deque()
        self._past_size = 0

    def keys(self, start: str, end: str) -> Iterator[str]:
        """The key `start` if there is no `end`, else those up to it."""
        keys: Iterator[str] = self.live.irange(start, end or start, inclusive=(True, not end))
        return keys

    def range(self, start: str, end: str, limit: int, revision: int) -> Page:
        revision = revision or self.revision
        self._check(revision)
        earlier: dict[str, Item | None] = {}
        stop = end or start + "\0"
        for entry in islice(reversed(self._log), self.revision - revision):
            for change, replaced in zip(entry.changes, entry.replaced, strict=True):
                if start <= change.key < stop:
                    earlier[change.key] = replaced
        unchanged = (self.live[key] for key in self.keys(start, end) if key not in earlier)
        items: list[Item] = []
        size = 0
        for item in merge(unchanged, sorted(filter(None, earlier.values()))):
            size += size_of(item)
            if limit and (len(items) == limit or size > MAX_PAGE_BYTES):
                return Page(items, revision, True)
            items.append(item)
        return Page(items, revision, False)

    def since(self, prefix: str, after: int) -> tuple[list[Item], int]:
        """The next changes under a prefix, and the revision that they reach."""
        self._check(after)
        until = min(self.revision, after + BATCH_REVISIONS)
        entries = (self._log[index] for index in range(after - self.compacted, until - self.compacted))
        return [item for entry in entries for item in entry.changes if item.key.startswith(prefix)], until

    def plan(self, ops: Sequence[Put | Delete]) -> list[Item]:
        """The changes that `ops` would make as the next revision."""
        revision = self.revision + 1
        changes: dict[str, Item] = {}
        for op in ops:
            if isinstance(op, Put):
                changes[op.key] = Item(op.key, op.value, revision)
            else:
                changes.update((key, Item(key, None, revision)) for key in self.keys(op.key, op.end))
        return list(changes.values())

    def apply(self, changes: list[Item]) -> None:
        replaced = [self.live.get(item.key) for item in changes]
        for item in changes:
            if item.value is None:
                del self.live[item.key]
            else:
                self.live[item.key] = item
                self.size += size_of(item)
        freed = sum(map(size_of, replaced))
        self.size -= freed
        self.revision += 1
        self._log.append(_Revision(changes, replaced, freed + _ITEM_BYTES))
        self._past_size += self._log[-1].size
        while self._past_size > PAST_BYTES and len(self._log) > KEPT_REVISIONS:
            self.compact(self.compacted + 1)

    def compact(self, revision: int) -> None:
        while self.compacted < revision <= self.revision:
            self._past_size -= self._log.popleft().size
            self.compacted += 1

    def _check(self, revision: int) -> None:
        if not self.compacted <= revision <= self.revision:
            raise Compacted
