"""Gives each uid a slot in a dense table, for whole arrays of uids at once.

Uids are never reused, so those that exist may be few and far apart. They are found through pages of
consecutive uids: a page that has any costs 1 KiB, and one that has none 4 bytes.
"""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tickwell.broker.history.packing import Ints

PAGE_BITS = 8
PAGE = 1 << PAGE_BITS

T = TypeVar("T", bound=np.generic)


def grown(table: NDArray[T], length: int) -> NDArray[T]:
    """The table, or a copy with zeroes added, that has at least so many rows."""
    if len(table) >= length:
        return table
    larger = np.zeros((2 * length, *table.shape[1:]), table.dtype)  # takes memory only once written
    larger[: len(table)] = table
    return larger


class _Pool:
    """The numbers from 1 up. Those that were given back are used first."""

    def __init__(self) -> None:
        self.end = 1
        self.free: list[int] = []

    def take(self, count: int) -> list[int]:
        reused = [self.free.pop() for _ in range(min(count, len(self.free)))]
        start, self.end = self.end, self.end + count - len(reused)
        return [*reused, *range(start, self.end)]


class Slots:
    """Slot 0 stands for every absent uid, and frame 0 for every absent page."""

    def __init__(self) -> None:
        self._frames = np.zeros(1, np.int32)  # by page: its row in `_slots`
        self._slots = np.zeros((1, PAGE), np.int32)
        self._frame_pool, self._slot_pool = _Pool(), _Pool()

    @property
    def end(self) -> int:
        """Every slot is below it."""
        return self._slot_pool.end

    def find(self, uids: Ints) -> Ints:
        self._frames = grown(self._frames, (int(uids.max(initial=0)) >> PAGE_BITS) + 1)
        return self._slots.take(self._places(uids)).astype(np.int64)

    def add(self, uids: Ints) -> Ints:
        """Like `find`, but makes those that are absent."""
        if (slots := self.find(uids)).all():
            return slots
        new = np.unique(uids[slots == 0])
        pages = np.unique(new >> PAGE_BITS)
        pages = pages[self._frames[pages] == 0]
        self._frames[pages] = self._frame_pool.take(len(pages))
        self._slots = grown(self._slots, self._frame_pool.end)
        self._slots.put(self._places(new), self._slot_pool.take(len(new)))
        return self.find(uids)

    def remove(self, uids: Ints) -> None:
        uids = np.unique(uids[self.find(uids) > 0])
        self._slot_pool.free += self.find(uids).tolist()
        self._slots.put(self._places(uids), 0)
        pages = np.unique(uids >> PAGE_BITS)
        emptied = pages[~self._slots[self._frames[pages]].any(axis=1)]
        self._frame_pool.free += self._frames[emptied].tolist()
        self._frames[emptied] = 0

    def uids(self, page: int | None = None) -> Ints:
        """Those of one page or of all, in order."""
        pages = np.flatnonzero(self._frames) if page is None else np.array([page])
        rows, columns = np.nonzero(self._slots[self._frames[pages]])
        uids: Ints = pages[rows] << PAGE_BITS | columns
        return uids

    def _places(self, uids: Ints) -> Ints:
        places: Ints = self._frames[uids >> PAGE_BITS].astype(np.int64) << PAGE_BITS | uids & (PAGE - 1)
        return places
