"""A broker's copy of what every query needs: the open segment, the summaries and the labels.

Each transaction first brings the copy up to its own snapshot, so the leading broker reads like any other.
A `View` stays true once it is handed out: its buffers and labels are only added to, or replaced.
"""

import threading
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, select

from tickwell.broker.history import packing, schema, segments
from tickwell.broker.history import rows as r
from tickwell.broker.history.packing import Ints
from tickwell.broker.history.rows import NO_ROWS, Rows


class State(NamedTuple):
    generation: str
    owner: str  # random for each claim by an archiver
    position: int  # every entry up to here is archived
    origin: int  # `position` less this is a position in this generation's journal
    time: int  # of the entry at `position`
    segment: int  # the open one
    oldest: int  # the oldest segment that retention has left
    ledger_position: int  # no stored page of the ledger lacks a run up to here
    mending: int  # how many more sweeps' totals to adopt, after a gap
    labels: int  # the last id that was given out
    dropped_labels: int
    seq: int  # the highest in any archived run's id


class View(NamedTuple):
    state: State
    tail: Rows  # the open segment, by position
    blocks: Ints  # the summaries of all sealed segments
    labels: dict[int, str]
    label_ids: dict[str, int]


_STATE = select(*(schema.state.c[name] for name in State._fields))
_BATCHES = (
    select(schema.batches.c.data)
    .where(schema.batches.c.position > bindparam("after"))
    .order_by(schema.batches.c.position)
)


def read_state(conn: Connection) -> State:
    return State(*conn.execute(_STATE).one())


class Views:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._view: View | None = None
        self._buffer = NO_ROWS.table

    def at(self, conn: Connection) -> View:
        """Call it first in a transaction: the snapshot is then no older than the copy."""
        with self._lock:
            state, old = read_state(conn), self._view
            if old is None or old.state != state:
                # A database that was failed over may have gone back, and then taken another way.
                if old is None or old.state.owner != state.owner or old.state.position > state.position:
                    nothing = state._replace(position=0, segment=-1, oldest=0, labels=0)
                    old = View(nothing, NO_ROWS, segments.NO_BLOCKS, {0: ""}, {})
                labels = _labels(conn, old, state)
                old = self._view = View(
                    state, self._tail(conn, old, state), _blocks(conn, old, state), *labels
                )
            return old

    def _tail(self, conn: Connection, old: View, state: State) -> Rows:
        tail, after = old.tail, old.state.position
        if state.segment != old.state.segment:
            tail, after = NO_ROWS, 0
        new = r.join([r.decode(data) for data in conn.execute(_BATCHES, {"after": after}).scalars()])
        if new.size and new.table[r.POSITION, 0] <= after:
            new = new.where(new.table[r.POSITION] > after)  # a merged batch overlaps what is here
        size = tail.size + new.size
        if not tail.size or size > self._buffer.shape[1]:
            self._buffer = np.empty((r.WIDTH, size + size // 2), np.int64)
            self._buffer[:, : tail.size] = tail.table
        new.table[r.DETAIL, new.table[r.DETAIL] > 0] += len(tail.details)
        self._buffer[:, tail.size : size] = new.table
        return Rows(self._buffer[:, :size], tail.details + new.details if new.details else tail.details)


def _blocks(conn: Connection, old: View, state: State) -> Ints:
    if (state.segment, state.oldest) == (old.state.segment, old.state.oldest):
        return old.blocks
    table = schema.segments
    new = conn.scalars(
        select(table.c.summary).where(table.c.segment >= old.state.segment).order_by(table.c.segment)
    )
    kept = old.blocks[:, old.blocks[segments.SEGMENT] >= state.oldest]
    return np.concatenate([kept, *(packing.unpack(summary)[0] for summary in new)], axis=1)


def _labels(conn: Connection, old: View, state: State) -> tuple[dict[int, str], dict[str, int]]:
    names, ids, after = old.labels, old.label_ids, old.state.labels
    if state.dropped_labels != old.state.dropped_labels:
        names, ids, after = {0: ""}, {}, 0
    if state.labels > after:
        for label, name in conn.execute(select(schema.labels).where(schema.labels.c.id > after)):
            names[label], ids[name] = name, label
    return names, ids
