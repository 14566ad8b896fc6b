"""A sealed segment: its runs sorted by state, app and job, and cut into blocks.

So one job's, one app's or one state's runs are in few blocks, and the segment's summary, which has a column
of bounds for each block, says which without reading any.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from tickwell.broker.history import rows as r
from tickwell.broker.history.packing import Ints
from tickwell.broker.history.rows import Rows

BLOCK_ROWS = 2048
_DETAIL_BYTES_A_ROW = 256  # a row with large details takes the room of several

SEGMENT, NUMBER, STATE, FIRST_KEY, LAST_KEY, MIN_AT, MAX_AT, MIN_POSITION, MAX_POSITION = range(9)
NO_BLOCKS: Ints = np.zeros((9, 0), np.int64)

UID_BITS = 37
_APP_BITS = 22

_Numbers = TypeVar("_Numbers", int, Ints)


def key(app: _Numbers, uid: _Numbers) -> _Numbers:
    """Labels have no bound, so apps may share keys. That only costs the reading of each other's blocks."""
    return (app & (1 << _APP_BITS) - 1) << UID_BITS | uid


def cut(segment: int, rows: Rows) -> tuple[Ints, Iterator[bytes]]:
    """The summary and the encoded blocks."""
    if not rows.size:
        return NO_BLOCKS, iter(())
    keys = key(rows.table[r.APP], rows.table[r.UID])
    order = np.argsort(rows.table[r.STATE] << (_APP_BITS + UID_BITS) | keys)
    table, keys = rows.table.take(order, axis=1), keys[order]
    weights = np.array([0, *map(len, rows.details)]) // _DETAIL_BYTES_A_ROW + 1
    filled = (np.cumsum(weights[table[r.DETAIL]]) - 1) // BLOCK_ROWS
    starts = np.flatnonzero(np.diff(filled, prepend=-1) | np.diff(table[r.STATE], prepend=-1))
    ends = np.append(starts[1:], rows.size)
    summary = np.stack(
        [
            np.full(len(starts), segment),
            np.arange(len(starts)),
            table[r.STATE, starts],
            keys[starts],
            keys[ends - 1],
            *(
                bound.reduceat(table[column], starts)
                for column in (r.AT, r.POSITION)
                for bound in (np.minimum, np.maximum)
            ),
        ]
    )
    bounds = pairwise([*starts.tolist(), rows.size])
    return summary, (Rows(table[:, start:end], rows.details).compact().encode() for start, end in bounds)
