"""Finding the newest runs that match, in as few blocks as their summaries allow."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from sqlalchemy import Connection

from tickwell.broker.history import rows as r
from tickwell.broker.history import schema
from tickwell.broker.history import segments as s
from tickwell.broker.history.packing import Ints, Mask
from tickwell.broker.history.rows import Rows
from tickwell.broker.history.view import View
from tickwell.model.runs import RunId

_FOR_EVER = (1 << 63) - 1


@dataclass(frozen=True)
class Search:
    """Filters combine with "and"."""

    limit: int = _FOR_EVER
    apps: Collection[str] | None = None
    uid: int = 0  # with its app in `apps`, which spares reading the others' blocks
    run: RunId | None = None  # with `uid`
    states: Collection[int] = ()
    since: int = 0
    after: RunId | None = None  # only runs that are older than this one
    after_position: int = -1
    until_position: int = _FOR_EVER
    by_ending: bool = False  # newest means last to end, and not last due

    def from_origin(self, origin: int) -> "Search":
        """Turns positions in the journal that starts at `origin` into history's. -1 is before all history."""
        after = -1 if self.after_position < 0 else origin + self.after_position
        return replace(
            self, after_position=after, until_position=min(origin + self.until_position, _FOR_EVER)
        )


def find(conn: Connection, view: View, search: Search) -> Rows:
    """Newest first."""
    apps = None if search.apps is None else np.array([view.label_ids.get(a, -1) for a in search.apps], int)
    best = newest(view.tail, search, _matches(view.tail, search, apps))
    column, bound = (r.POSITION, s.MAX_POSITION) if search.by_ending else (r.AT, s.MAX_AT)
    blocks = view.blocks[:, _may_match(view.blocks, search, apps)]
    blocks = blocks[:, np.argsort(-blocks[bound], kind="stable")]
    step = 4
    while True:
        if best.size >= search.limit:
            blocks = blocks[:, : 0 if search.run else np.sum(blocks[bound] >= best.table[column, -1])]
        if not blocks.size:
            return best
        found = [rows.where(_matches(rows, search, apps)) for rows in read_blocks(conn, blocks[:, :step])]
        best = newest(r.join([best, *found]), search)
        blocks, step = blocks[:, step:], min(step * 2, 64)


def read_blocks(conn: Connection, blocks: Ints) -> Iterator[Rows]:
    """The blocks that some columns of summaries stand for, in any order."""
    places = sorted(blocks[s.SEGMENT : s.NUMBER + 1].T.tolist())
    selects = [
        f"SELECT data FROM {schema.blocks.name} WHERE segment = {segment} "
        f"AND number IN ({', '.join(str(number) for _, number in group)})"
        for segment, group in groupby(places, lambda place: place[0])
    ]
    if selects:
        yield from map(r.decode, conn.exec_driver_sql(" UNION ALL ".join(selects)).scalars().all())


def newest(rows: Rows, search: Search, mask: Mask | None = None) -> Rows:
    table = rows.table
    keys = [table[r.AT], table[r.UID], table[r.SEQ]]
    index = np.arange(rows.size) if mask is None else np.flatnonzero(mask)
    if search.by_ending:
        rows, index = rows.take(index), np.arange(len(index))
        keys = rows.ending_order()
    index = _largest(keys, index, search.limit)
    return rows.take(index[np.lexsort([key[index] for key in reversed(keys)])[::-1]])


def _largest(keys: Sequence[Ints], index: Ints, limit: int) -> Ints:
    """The `limit` of `index` that sort last, without sorting: a herd may hold a million ties."""
    if len(index) <= limit or not keys:
        return index[:limit]
    values = keys[0][index]
    edge = np.partition(values, -limit)[-limit]
    above = index[values > edge]
    return np.concatenate([above, _largest(keys[1:], index[values == edge], limit - len(above))])


def _among(values: Ints, wanted: Collection[int] | Ints) -> Mask:
    return np.isin(values, list(wanted), kind="sort")


def _matches(rows: Rows, search: Search, apps: Ints | None) -> Mask:
    table = rows.table
    mask: Mask = table[r.POSITION] > search.after_position
    if search.until_position < _FOR_EVER:
        mask &= table[r.POSITION] <= search.until_position
    if search.uid:
        mask &= table[r.UID] == search.uid
    elif apps is not None:
        mask &= _among(table[r.APP], apps)
    if search.run:
        mask &= (table[r.AT] == search.run.at) & (table[r.SEQ] == search.run.seq)
    if search.states:
        mask &= _among(table[r.STATE], search.states)
    if search.since:
        mask &= table[r.AT] >= search.since
    if after := search.after:
        tied = (table[r.UID] < after.uid) | (table[r.UID] == after.uid) & (table[r.SEQ] < after.seq)
        mask &= (table[r.AT] < after.at) | (table[r.AT] == after.at) & tied
    return mask


def _may_match(blocks: Ints, search: Search, apps: Ints | None) -> Mask:
    earliest, latest = search.since, search.after.at if search.after else _FOR_EVER
    if search.run:
        earliest = latest = search.run.at
    mask: Mask = (blocks[s.MAX_AT] >= earliest) & (blocks[s.MIN_AT] <= latest)
    mask &= (blocks[s.MAX_POSITION] > search.after_position) & (
        blocks[s.MIN_POSITION] <= search.until_position
    )
    if search.states:
        mask &= _among(blocks[s.STATE], search.states)
    if apps is None:
        return mask
    low, high = (search.uid, search.uid) if search.uid else (0, (1 << s.UID_BITS) - 1)
    within = np.zeros_like(mask)
    unknown = [0] if search.uid else []  # the app of a run whose job was unknown at the time
    for app in apps[apps > 0].tolist() + unknown:
        within |= (blocks[s.FIRST_KEY] <= s.key(app, high)) & (blocks[s.LAST_KEY] >= s.key(app, low))
    return mask & within
