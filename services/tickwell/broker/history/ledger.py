"""Each job's counters and streak. No clock and no I/O.

- Jobs are stored in pages of consecutive uids, each with a position. The page plus its jobs' runs past that
  position is the truth, and `count` is the one way to get there: for the archiver, for its recovery and for a
  reader of one job.
- A job has two days of counts, for even and for odd dates, each tagged with its date.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tickwell.broker.history import packing
from tickwell.broker.history import rows as r
from tickwell.broker.history.packing import Ints
from tickwell.broker.history.rows import Rows
from tickwell.broker.history.slots import PAGE_BITS, Slots, grown
from tickwell.model import times
from tickwell.model.zones import clock

# A job's cells. TOTAL and IMPORTED are followed by the other two outcomes, and a day's date by all three.
TOTAL, IMPORTED, DAYS = 0, 3, 6
STREAK, RECORDS, APP = 14, 15, 16
LAST = 17  # the position of its newest run
_ZONE = 18  # a place in `_zones`, or 0 until it is looked up. The one cell that is not stored.
_WIDTH = 19

# Clocks are changed only on a quarter of an hour of UTC.
_QUARTER_MS = 15 * times.MINUTE_MS


class Turn(NamedTuple):
    """A failure, or the success that ends a streak."""

    row: int
    failed: bool
    streak: int  # with this failure, or before this success
    has_succeeded: bool


def date_at(zone: str, time: int) -> int:
    """In days since 1970."""
    return (time + _offset_in(zone, time // _QUARTER_MS)) // times.DAY_MS


@lru_cache(4096)
def _offset_in(zone: str, quarter: int) -> int:
    return clock(zone).period(quarter * _QUARTER_MS // 1000).offset * 1000


class Ledger:
    def __init__(self, zone_of: Callable[[int], str]) -> None:
        self.cells: Ints = np.zeros((1, _WIDTH), np.int64)  # by slot; that of absent jobs stays empty
        self._slots = Slots()
        self._zone_of = zone_of
        self._zones = {"": 0}
        self._stored_at: Ints = np.zeros(1, np.int64)  # by page, as is the next
        self._dirty = np.zeros(1, bool)

    def read(self, uids: Ints, cell: int) -> Ints:
        return self.cells[:, cell][self._slots.find(uids)]

    def uids(self) -> Ints:
        """Every job of which anything is known, in order."""
        return self._slots.uids()

    def count(self, rows: Rows) -> list[Turn]:
        """Adds the next runs, in any order. Those that a stored page holds are passed over."""
        slots, pages = self._add(rows.table[r.UID]), rows.table[r.UID] >> PAGE_BITS
        if not (unseen := rows.table[r.POSITION] > self._stored_at[pages]).all():
            rows, slots, pages = rows.where(unseen), slots[unseen], pages[unseen]
        if not rows.size:
            return []
        table, flat, first = rows.table, self.cells.reshape(-1), slots * _WIDTH
        outcomes = r.OUTCOME[table[r.STATE]]
        turns = self._follow_streaks(rows, slots, outcomes)
        np.add.at(flat, first + TOTAL + outcomes, table[r.COUNT])
        np.add.at(flat, first + RECORDS, 1)
        np.maximum.at(flat, first + LAST, table[r.POSITION])
        np.maximum.at(flat, first + APP, table[r.APP])
        dates = self._dates(slots, rows)
        for date in np.unique(dates).tolist():
            on = dates == date
            tags = first[on] + DAYS + 4 * (date & 1)
            flat[tags[flat[tags] != date, None] + np.arange(4)] = (date, 0, 0, 0)
            np.add.at(flat, tags + 1 + outcomes[on], table[r.COUNT, on])
        self._dirty[pages] = True
        return turns

    def introduce(self, uids: Ints, apps: Ints) -> None:
        """Does ahead of jobs' runs what `count` would have to at the first."""
        slots = self._add(uids)
        self._touch(uids[self.cells[slots, APP] != apps])
        self.cells[slots, APP] = apps
        self._zones_of(slots, uids)

    def counts(self, uid: int, date: int | None = None) -> list[int]:
        """By outcome, for one date or in all."""
        (slot,) = self._slots.find(np.array([uid]))
        cells: list[int] = self.cells[slot].tolist()
        if date is None:
            return cells[TOTAL : TOTAL + 3]
        tag = DAYS + 4 * (date & 1)
        return cells[tag + 1 : tag + 4] if cells[tag] == date else [0, 0, 0]

    def mend(self, uids: Ints, totals: Ints) -> list[int]:
        """Adopts the scheduler's totals for this generation, a row a job. Returns the pages that changed."""
        slots = self._add(uids)
        totals = totals + self.cells[slots, IMPORTED : IMPORTED + 3]
        differs = (totals != self.cells[slots, TOTAL : TOTAL + 3]).any(axis=1)
        self.cells[slots, TOTAL : TOTAL + 3] = totals
        pages: list[int] = np.unique(uids[differs] >> PAGE_BITS).tolist()
        return pages

    def restart(self, uids: Ints, totals: Ints) -> None:
        """Starts a generation from a backup's totals. What a total loses, the latest days lose too."""
        slots = self._add(uids)
        before = self.cells[:, TOTAL : TOTAL + 3].copy()
        self.cells[:, TOTAL : IMPORTED + 3] = 0
        self.cells[slots, TOTAL : IMPORTED + 3] = np.tile(totals, 2)
        self._take_from_days(np.maximum(before - self.cells[:, TOTAL : TOTAL + 3], 0))
        self._touch(self.uids())

    def forget(self, uids: Ints) -> None:
        self.cells[self._slots.find(uids)] = 0
        self._slots.remove(uids)
        self._touch(uids)

    def forget_zones(self, uids: Ints | None) -> None:
        """Has the zones of these jobs, or of all, looked up again."""
        self.cells[slice(self._slots.end) if uids is None else self._slots.find(uids), _ZONE] = 0

    def dirty_pages(self) -> list[int]:
        pages: list[int] = np.flatnonzero(self._dirty).tolist()
        return pages

    def load(self, page: int, position: int, data: bytes) -> None:
        table, _ = packing.unpack(data)
        slots = self._add(table[0])
        self.cells[slots, :_ZONE] = table[1:].T
        self._stored_at[page] = position

    def dump(self, page: int) -> bytes | None:
        """A page to store, which is then clean. None if it has no job."""
        uids = self._slots.uids(page)
        self._dirty[page] = False
        return (
            packing.pack(np.vstack([uids, self.cells[self._slots.find(uids), :_ZONE].T]))
            if len(uids)
            else None
        )

    def _add(self, uids: Ints) -> Ints:
        """The jobs' rows in `cells`, made if need be. It may replace `cells`."""
        slots = self._slots.add(uids)
        self.cells = grown(self.cells, self._slots.end)
        pages = (int(uids.max(initial=0)) >> PAGE_BITS) + 1
        self._stored_at, self._dirty = grown(self._stored_at, pages), grown(self._dirty, pages)
        return slots

    def _touch(self, uids: Ints) -> None:
        self._dirty[uids >> PAGE_BITS] = True

    def _take_from_days(self, counts: Ints) -> None:
        """`counts` has a row by outcome for each slot, and is used up from the later day first."""
        slots = np.flatnonzero(counts.any(axis=1))
        left, odd_is_later = counts[slots], self.cells[slots, DAYS + 4] > self.cells[slots, DAYS]
        for odd in (odd_is_later, ~odd_is_later):
            day = slots[:, None], DAYS + 4 * odd[:, None] + np.arange(1, 4)
            taken = np.minimum(left, self.cells[day])
            self.cells[day] -= taken
            left -= taken

    def _zones_of(self, slots: Ints, uids: Ints) -> Ints:
        zones: Ints = self.cells[slots, _ZONE]
        if not zones.all():
            new, known = zones == 0, self._zones
            zones[new] = [
                known.setdefault(name, len(known)) for name in map(self._zone_of, uids[new].tolist())
            ]
            self.cells[slots[new], _ZONE] = zones[new]
        return zones

    def _dates(self, slots: Ints, rows: Rows) -> Ints:
        """The date on which each run ended, in its job's zone."""
        ended = rows.ended
        pairs = ended // _QUARTER_MS << 16 | self._zones_of(slots, rows.table[r.UID])
        distinct, name_of = np.unique(pairs), list(self._zones)
        offsets = [_offset_in(name_of[pair & 0xFFFF], pair >> 16) for pair in distinct.tolist()]
        dates: Ints = (ended + np.take(offsets, np.searchsorted(distinct, pairs))) // times.DAY_MS
        return dates

    def _follow_streaks(self, rows: Rows, slots: Ints, outcomes: Ints) -> list[Turn]:
        """Steps through the runs of those jobs alone that are failing or start to."""
        failed = outcomes == r.FAILURE
        involved = self.cells[slots, STREAK] > 0
        if failed.any():
            involved |= np.isin(slots, slots[failed], kind="table")
        index = np.flatnonzero(involved & (outcomes != r.OTHER))
        if not len(index):
            return []
        index = index[np.lexsort([key[index] for key in reversed(rows.ending_order())])]
        jobs = slots[index]
        streaks = dict(zip(jobs.tolist(), self.cells[jobs, STREAK].tolist(), strict=True))
        succeeded = set(jobs[self.cells[jobs, TOTAL + r.SUCCESS] > 0].tolist())
        turns = []
        for row, job, failure in zip(index.tolist(), jobs.tolist(), failed[index].tolist(), strict=True):
            if failure:
                streaks[job] += 1
                turns.append(Turn(row, True, streaks[job], job in succeeded))
            else:
                if streaks[job]:
                    turns.append(Turn(row, False, streaks[job], True))
                streaks[job] = 0
                succeeded.add(job)
        self.cells[list(streaks), STREAK] = list(streaks.values())
        return turns
