"""The stored form of what outlives retention: the ledger's pages, jobs' last results and their names."""

from collections.abc import Callable, Collection, Iterable
from itertools import pairwise

import numpy as np
from sqlalchemy import Connection, select

from tickwell.broker.history import ledger as cell
from tickwell.broker.history import rows as r
from tickwell.broker.history import schema, segments
from tickwell.broker.history.database import chunks
from tickwell.broker.history.labels import servers_of
from tickwell.broker.history.ledger import Ledger
from tickwell.broker.history.packing import Ints, Mask
from tickwell.broker.history.rows import NO_ROWS, Rows
from tickwell.broker.history.search import Search, find, newest, read_blocks
from tickwell.broker.history.slots import PAGE_BITS
from tickwell.broker.history.view import View
from tickwell.internal.v1.journal_pb2 import FinishedDetail
from tickwell.model import limits

_KEPT_DETAIL_BYTES = 4096


def load_ledger(conn: Connection, view: View, zone_of: Callable[[int], str]) -> Ledger:
    ledger, after = Ledger(zone_of), view.state.ledger_position
    for page, position, data in conn.execute(select(schema.ledger)):
        ledger.load(page, position, data)
    blocks = view.blocks[:, view.blocks[segments.MAX_POSITION] > after]
    for segment in np.unique(blocks[segments.SEGMENT]):
        ledger.count(r.join(list(read_blocks(conn, blocks[:, blocks[segments.SEGMENT] == segment]))))
    ledger.count(view.tail.where(view.tail.table[r.POSITION] > after))
    return ledger


def store_ledger(conn: Connection, ledger: Ledger, pages: list[int], position: int) -> None:
    for chunk in chunks(pages):
        conn.execute(schema.ledger.delete().where(schema.ledger.c.page.in_(chunk)))
        dumps = {page: ledger.dump(page) for page in chunk}
        if kept := [
            {"page": page, "position": position, "data": data} for page, data in dumps.items() if data
        ]:
            conn.execute(schema.ledger.insert(), kept)


def load_job(conn: Connection, view: View, uid: int, app: str, zone: str) -> tuple[Ledger, Rows]:
    """A ledger that is right for this one job, and the job's last results."""
    ledger, after = Ledger(lambda _: zone), view.state.ledger_position
    if page := conn.execute(select(schema.ledger).where(schema.ledger.c.page == uid >> PAGE_BITS)).first():
        ledger.load(*page)
        after = max(after, page.position)
    recent = find(conn, view, Search(uid=uid, apps=[app], after_position=after, by_ending=True))
    ledger.count(recent)
    wanted = min(limits.RECENT_RESULTS, int(ledger.read(np.array([uid]), cell.RECORDS)[0]))
    if recent.size < wanted:
        recent = find(conn, view, Search(wanted, uid=uid, apps=[app], by_ending=True))
    if recent.size < wanted:
        recent = r.join([recent, remnants_of(conn, uid)])
    return ledger, newest(recent, Search(limits.RECENT_RESULTS, by_ending=True))


def last_results(conn: Connection, view: View, apps: dict[int, str]) -> Rows:
    """Of many jobs, given as uid and app, with each block read once. By uid, and then oldest first."""
    uids = np.array(sorted(apps), np.int64)
    labels = np.array([view.label_ids.get(apps[uid], 0) for uid in uids.tolist()], np.int64)
    ledger, after = Ledger(lambda _: "UTC"), view.state.ledger_position
    pages = set((uids >> PAGE_BITS).tolist())
    for page in conn.execute(select(schema.ledger).where(schema.ledger.c.page.in_(pages))):
        ledger.load(*page)

    def among(pieces: Iterable[Rows], wanted: Ints) -> list[Rows]:
        return [rows.where(np.isin(rows.table[r.UID], wanted)) for rows in pieces]

    def read(numbers: Ints, short: Mask) -> list[Rows]:
        # A run of a job that was unknown at the time has app 0, so its key is its uid.
        keys = np.sort([*uids[short], *segments.key(labels, uids)[short]])
        blocks = view.blocks[:, np.isin(view.blocks[segments.SEGMENT], numbers)]
        first = np.searchsorted(keys, blocks[segments.FIRST_KEY])
        holding = first < np.searchsorted(keys, blocks[segments.LAST_KEY], side="right")
        return among(read_blocks(conn, blocks[:, holding]), uids[short])

    # The ledger, brought up to date, says how many results there are to look for.
    uncounted = np.unique(view.blocks[segments.SEGMENT, view.blocks[segments.MAX_POSITION] > after])
    found = r.join([*among([view.tail], uids), *read(uncounted, uids > 0)])
    ledger.count(found.where(found.table[r.POSITION] > after))
    wanted = np.minimum(ledger.read(uids, cell.RECORDS), limits.RECENT_RESULTS)
    older, step = np.setdiff1d(view.blocks[segments.SEGMENT], uncounted)[::-1], 1
    while True:
        found = _last_of_each(found)
        short = np.bincount(np.searchsorted(uids, found.table[r.UID]), minlength=len(uids)) < wanted
        if not short.any():
            return found
        if not len(older):
            return _last_of_each(r.join([found, *among(_remnants(conn, pages).values(), uids[short])]))
        found = r.join([found, *read(older[:step], short)])
        older, step = older[step:], min(step * 2, 64)


def remnants_of(conn: Connection, uid: int) -> Rows:
    rows = _remnants(conn, [uid >> PAGE_BITS]).get(uid >> PAGE_BITS, NO_ROWS)
    return rows.where(rows.table[r.UID] == uid)


def keep_last_results(conn: Connection, ledger: Ledger, dropped: Iterable[Rows]) -> None:
    """Saves from a segment that is being dropped those runs that may be among their jobs' last."""
    pieces = []
    for block in dropped:
        later = ledger.read(block.table[r.UID], cell.RECORDS) - block.table[r.RECORDS]
        pieces.append(block.where(later < limits.RECENT_RESULTS))
    rows = _last_of_each(r.join(pieces))
    rows.details[:] = map(_without_tasks, rows.details)
    pages, starts = np.unique(rows.table[r.UID] >> PAGE_BITS, return_index=True)
    spans = dict(zip(pages.tolist(), pairwise([*starts.tolist(), rows.size]), strict=True))
    for chunk in chunks(spans):
        old = _remnants(conn, chunk)
        merged = {
            page: r.join([old.get(page, NO_ROWS), rows.take(np.arange(*spans[page]))]) for page in chunk
        }
        _store_remnants(conn, {page: _last_of_each(both) for page, both in merged.items()})


def forget(conn: Connection, ledger: Ledger, uids: Ints) -> None:
    """Drops all that is kept of deleted jobs. The ledger's pages are left to be stored."""
    ledger.forget(uids)
    for chunk in chunks(uids.tolist()):
        conn.execute(schema.names.delete().where(schema.names.c.uid.in_(chunk)))
        old = _remnants(conn, {uid >> PAGE_BITS for uid in chunk})
        left = {page: rows.where(~np.isin(rows.table[r.UID], chunk)) for page, rows in old.items()}
        _store_remnants(conn, left)


def stored_names(conn: Connection, uids: Collection[int]) -> dict[int, str]:
    table = schema.names
    return {
        uid: job
        for chunk in chunks(uids)
        for uid, job in conn.execute(select(table).where(table.c.uid.in_(chunk)))
    }


def _remnants(conn: Connection, pages: Collection[int]) -> dict[int, Rows]:
    table = schema.remnants.c
    found = conn.execute(select(table.page, table.data).where(table.page.in_(pages)))
    return {page: r.decode(data) for page, data in found}


def _store_remnants(conn: Connection, pages: dict[int, Rows]) -> None:
    conn.execute(schema.remnants.delete().where(schema.remnants.c.page.in_(pages)))
    if kept := [
        {"page": page, "servers": servers_of(rows), "data": rows.encode()}
        for page, rows in pages.items()
        if rows.size
    ]:
        conn.execute(schema.remnants.insert(), kept)


def _last_of_each(rows: Rows) -> Rows:
    """Sorted by uid."""
    order = np.lexsort([*reversed(rows.ending_order()), rows.table[r.UID]])
    uids = rows.table[r.UID, order]
    later = np.searchsorted(uids, uids, side="right") - 1 - np.arange(rows.size)
    return rows.take(order[later < limits.RECENT_RESULTS])


def _without_tasks(encoded: bytes) -> bytes:
    if len(encoded) <= _KEPT_DETAIL_BYTES:
        return encoded
    detail = FinishedDetail.FromString(encoded)
    del detail.tasks[:]
    return detail.SerializeToString()
