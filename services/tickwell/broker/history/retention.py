"""When the open segment is sealed, when old ones are dropped, and when jobs and names are forgotten."""

import logging

import numpy as np
from sqlalchemy import exists, select

from tickwell.broker.history import ledger as cell
from tickwell.broker.history import records, schema, segments
from tickwell.broker.history import rows as r
from tickwell.broker.history.archive import Archive
from tickwell.broker.history.search import read_blocks
from tickwell.model import limits, times

log = logging.getLogger(__name__)

SEGMENT_ROWS = 500_000
_SEGMENT_BYTES = 256 * limits.MIB
_DROPS_AT_ONCE = 4  # so that archiving goes on while a lowered limit is worked off


class Retention:
    def __init__(self, archive: Archive, keep_ms: int, keep_bytes: int, now: int) -> None:
        self._archive, self._database = archive, archive.database
        self._keep_ms, self._keep_bytes = keep_ms, keep_bytes
        self._span = max(min(times.HOUR_MS, keep_ms // 8), times.SECOND_MS)
        self._segment_bytes = min(keep_bytes // 16, _SEGMENT_BYTES)
        self._opened_at = archive.opened_at or now
        self._swept_at = now - self._span + min(self._span, times.MINUTE_MS)
        self._checked = (-1, 0)  # the position and time of the last look at the database
        with archive.reading() as (conn, _):
            self._opened_size = self._database.size(conn)

    def seal_if_full(self, now: int) -> None:
        if self._archive.open_rows >= SEGMENT_ROWS:
            self._seal(now)

    def tend(self, now: int) -> None:
        position, checked_at = self._checked
        if position == self._archive.state.position and 0 <= now - checked_at < min(self._span, 10_000):
            return
        self._checked = (self._archive.state.position, now)
        with self._database.sql.reading() as conn:
            grown = self._database.size(conn) - self._opened_size
            due = not 0 <= now - self._opened_at < self._span or grown > self._segment_bytes
            outputs = exists().where(schema.outputs.c.segment == self._archive.state.segment)
            empty = due and not self._archive.open_rows and not conn.scalar(select(outputs))
        if empty:
            self._opened_at, self._opened_size = now, self._opened_size + grown
        elif due:
            self._seal(now)
        if dropped := sum(self._drop_oldest(now) for _ in range(_DROPS_AT_ONCE if self._is_over(now) else 0)):
            log.debug("dropped %d segments of history", dropped)
            self._database.sql.release_space()
            self._checked = (-1, now)
        if not 0 <= now - self._swept_at < self._span:
            self._swept_at = now
            self._sweep(now)
            self._drop_labels()

    def _seal(self, now: int) -> None:
        # After a long stop, the segment is as old as what it holds.
        self._archive.seal(min(now, self._archive.state.time + self._span))
        with self._database.sql.reading() as conn:
            self._opened_at, self._opened_size = now, self._database.size(conn)

    def _is_over(self, now: int) -> bool:
        table = schema.segments.c
        with self._database.sql.reading() as conn:
            sealed_at = conn.scalar(
                select(table.sealed_at).where(table.segment == self._archive.state.oldest)
            )
            return sealed_at is not None and (
                sealed_at < now - self._keep_ms or self._database.size(conn) > self._keep_bytes
            )

    def _drop_oldest(self, now: int) -> bool:
        if not self._is_over(now):
            return False
        archive, segment = self._archive, self._archive.state.oldest
        with archive.reading() as (_, view):
            blocks = view.blocks[:, view.blocks[segments.SEGMENT] == segment]
        if blocks[segments.MAX_POSITION].max(initial=0) > archive.state.ledger_position:
            archive.store_ledger()
        with archive.writing(archive.state._replace(oldest=segment + 1)) as conn:
            before = self._database.size(conn, fresh=True)
            records.keep_last_results(conn, archive.ledger, read_blocks(conn, blocks))
            conn.execute(schema.segments.delete().where(schema.segments.c.segment == segment))
            self._database.sql.drop_segment(conn, segment)
            self._opened_size += self._database.size(conn, fresh=True) - before
        return True

    def _sweep(self, now: int) -> None:
        """Forgets old gaps, and the deleted jobs of which retention has left no run."""
        archive, catalog = self._archive, self._archive.jobs.catalog
        with archive.reading() as (conn, view):
            old_gaps = schema.gaps.c.until < now - self._keep_ms
            has_old_gaps = conn.scalar(select(exists().where(old_gaps)))
        held = np.concatenate([view.blocks[segments.MIN_POSITION], view.tail.table[r.POSITION, :1]])
        uids = archive.ledger.uids()
        dormant = archive.ledger.read(uids, cell.LAST) < held.min(initial=view.state.position + 1)
        candidates = uids[dormant & (uids < catalog.next_uid)].tolist()
        deleted = [uid for uid in candidates if catalog.key_of(uid) is None]
        if deleted or has_old_gaps:
            with archive.writing(archive.state._replace(ledger_position=archive.state.position)) as conn:
                conn.execute(schema.gaps.delete().where(old_gaps))
                records.forget(conn, archive.ledger, np.array(deleted, np.int64))
                records.store_ledger(
                    conn, archive.ledger, archive.ledger.dirty_pages(), archive.state.position
                )

    def _drop_labels(self) -> None:
        archive = self._archive
        with archive.reading() as (conn, view):
            unused = archive.labels.unused(
                conn, archive.ledger.read(archive.ledger.uids(), cell.APP), view.tail
            )
        if unused:
            dropped = archive.state.dropped_labels + len(unused)
            with archive.writing(archive.state._replace(dropped_labels=dropped)) as conn:
                archive.labels.drop(conn, unused)
