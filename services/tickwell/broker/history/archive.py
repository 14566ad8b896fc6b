"""The one writer of runs. It lives on the archiver's thread, for one claim.

- Every transaction first compares the owner, generation and position in the state row, and moves them. So a
  deposed archiver writes nothing, and an entry's runs, counts, names and alerts land once, together.
- Memory runs ahead of the database within a call. After any error this object is thrown away, and the next
  claim learns from the database what happened.
- A segment is dropped only once the ledger's stored pages cover it.
"""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from sqlalchemy import Connection, bindparam, exists, select

from tickwell.broker.alerts.raising import Raiser
from tickwell.broker.history import ledger as cell
from tickwell.broker.history import packing, records, schema, segments
from tickwell.broker.history import rows as r
from tickwell.broker.history.database import Database, trim
from tickwell.broker.history.jobs import Jobs, app_of
from tickwell.broker.history.labels import Labels, servers_of
from tickwell.broker.history.packing import Ints
from tickwell.broker.history.rows import Rows
from tickwell.broker.history.view import State, View, Views, read_state
from tickwell.internal.v1.journal_pb2 import Totals
from tickwell.store.journal import Record

_LOOSE_BATCHES = 256  # then they are merged, so that a quiet hour is quick to load
_LOOSE_ROWS = 100_000
_GAPS = 1000
_INTRODUCED_AT_ONCE = 10_000
# The sweep that ends first after a gap may have begun before it.
_MENDING_SWEEPS = 2

_state = schema.state.c
_FENCE = (
    schema.state.update()
    .where(
        _state.owner == bindparam("my_owner"),
        _state.generation == bindparam("my_generation"),
        _state.position == bindparam("my_position"),
    )
    .values(commits=_state.commits + 1)
)


class Deposed(Exception):
    """Another archiver has claimed the database."""


def totals_of(message: Totals) -> tuple[Ints, Ints]:
    """The uids, and a row of counts by outcome for each."""
    table = np.array(
        [np.asarray(c) for c in (message.uid, message.successes, message.failures, message.others)]
    )
    return table[0].astype(np.int64), table[1:].T.astype(np.int64)


class Archive:
    def __init__(self, database: Database, views: Views, jobs: Jobs, generation: str) -> None:
        """Claims the database, and recovers the ledger. `state` is of the last generation until a restart."""
        self.database, self.jobs, self._views = database, jobs, views
        database.sql.evict_archiver()
        with database.sql.writing(durable=True) as conn:
            restored = exists().where(schema.imports.c.generation == generation)
            claim = schema.state.update().where((_state.generation == generation) | restored)
            if not conn.execute(claim.values(owner=secrets.token_hex(8))).rowcount:
                raise Deposed
            self.state = read_state(conn)
        jobs.rezoned.clear()
        with self.reading() as (conn, view):
            self.ledger = records.load_ledger(conn, view, jobs.zone)
            self.raiser = Raiser(conn, jobs)
        self.open_rows = view.tail.size
        self.opened_at = int(view.tail.ended.min()) if view.tail.size else 0
        self.labels = Labels(view.label_ids, self.state.labels)
        self._new_names: list[tuple[int, str]] = []
        self._introduced = 1
        self._loose: list[Rows] = []
        self._unstored_rows = 0

    @property
    def journal_position(self) -> int:
        return self.state.position - self.state.origin

    @contextmanager
    def reading(self) -> Iterator[tuple[Connection, View]]:
        with self.database.sql.reading() as conn:
            view = self._views.at(conn)
            if view.state != self.state:
                raise Deposed
            yield conn, view

    @contextmanager
    def writing(self, state: State, *, durable: bool = True) -> Iterator[Connection]:
        """A fenced transaction that moves on to `state`."""
        old, state = self.state, state._replace(labels=self.labels.last)
        mine = {"my_owner": old.owner, "my_generation": old.generation, "my_position": old.position}
        with self.database.sql.writing(durable=durable) as conn:
            if not conn.execute(_FENCE, mine | state._asdict()).rowcount:
                raise Deposed
            self.labels.store(conn, self.database.sql)
            if self._new_names:
                self.database.sql.insert_new(conn, schema.names, self._new_names)
            yield conn
        self.state, self._new_names = state, []

    def introduce(self) -> bool:
        """Looks up some jobs before they run, which is far cheaper in order of uid. True if more remain."""
        catalog, first = self.jobs.catalog, self._introduced
        self._introduced = min(catalog.next_uid, first + _INTRODUCED_AT_ONCE)
        if known := list(filter(catalog.key_of, range(first, self._introduced))):
            uids = np.array(known)
            self.ledger.introduce(uids, self._apps_of(uids))
        if self._new_names:
            with self.writing(self.state, durable=False):
                pass
        return self._introduced < catalog.next_uid

    def append(self, batch: Sequence[Record], now: int) -> Rows:
        """Archives consecutive entries."""
        pieces, start, mending = [], 0, self.state.mending
        for end, record in enumerate(batch, 1):
            mending = _MENDING_SWEEPS if record.gap else mending
            # Totals include their own entry and no later one, so a transaction ends with them.
            if end == len(batch) or (mending and record.entry.totals.uid):
                pieces.append(self._append(batch[start:end], now))
                start = end
        return pieces[0] if len(pieces) == 1 else r.join(pieces)

    def _append(self, batch: Sequence[Record], now: int) -> Rows:
        entries = [record.entry for record in batch]
        positions = [self.state.origin + record.position for record in batch]
        self.labels.add({agent.name for entry in entries for agent in entry.agents})
        rows = r.from_entries(entries, positions, self.labels.ids)
        rows.table[r.APP] = self._apps_of(rows.table[r.UID])
        self._follow_zones()
        turns = self.ledger.count(rows)

        gaps, mended, mending, time = [], [], self.state.mending, self.state.time
        for record in batch:
            if record.gap:
                gaps.append((time, record.entry.time))
                mending = _MENDING_SWEEPS
            if mending and record.entry.totals.uid:
                mended = self.ledger.mend(*totals_of(record.entry.totals))
            mending, time = max(0, mending - record.entry.sweep_done), record.entry.time

        seq = int(rows.table[r.SEQ].max(initial=self.state.seq))
        state = self.state._replace(position=positions[-1], time=time, mending=mending, seq=seq)
        with self.writing(state, durable=False) as conn:
            if rows.size:
                self._insert_batch(conn, rows)
            for since, until in gaps:
                record_gap(conn, since, until, now)
            records.store_ledger(conn, self.ledger, mended, state.position)
            self.raiser.consider(conn, rows, turns, entries, now)
        self.open_rows += rows.size
        self._unstored_rows += rows.size
        return rows

    def seal(self, sealed_at: int) -> None:
        """Turns the open segment into blocks, and opens the next."""
        with self.reading() as (_, view):
            rows, segment = view.tail, self.state.segment
        rows.table[r.RECORDS] = self.ledger.read(rows.table[r.UID], cell.RECORDS)  # no reader looks at it
        summary, encoded = segments.cut(segment, rows)
        blocks = [{"segment": segment, "number": number, "data": data} for number, data in enumerate(encoded)]
        head = {"segment": segment, "sealed_at": sealed_at, "servers": servers_of(rows)}
        with self.writing(self.state._replace(segment=segment + 1)) as conn:
            if blocks:
                conn.execute(schema.blocks.insert(), blocks)
            conn.execute(schema.segments.insert().values(**head, summary=packing.pack(summary)))
            conn.execute(schema.batches.delete())
            self.database.sql.add_segment(conn, segment + 1)
        self.open_rows, self._loose = 0, []
        # Storing a page costs about as much as counting 500 runs again after a restart.
        pages = len(self.ledger.dirty_pages())
        if pages <= 256 or self._unstored_rows >= 1000 * pages:
            self.store_ledger()

    def store_ledger(self) -> None:
        with self.writing(self.state._replace(ledger_position=self.state.position)) as conn:
            records.store_ledger(conn, self.ledger, self.ledger.dirty_pages(), self.state.position)
        self._unstored_rows = 0

    def sync(self) -> int:
        """Makes all that is written durable, and returns the position in the journal."""
        with self.writing(self.state):
            return self.journal_position

    def rewind(self, head: int, now: int) -> None:
        """Follows a journal that has gone back, as when etcd is restored from a snapshot of its own."""
        state = self.state._replace(origin=self.state.position - head, mending=0)
        with self.writing(state) as conn:
            record_gap(conn, state.time, now, now)

    def _insert_batch(self, conn: Connection, rows: Rows) -> None:
        self._loose.append(rows)
        if len(self._loose) >= _LOOSE_BATCHES:
            first = int(self._loose[0].table[r.POSITION, 0])
            conn.execute(schema.batches.delete().where(schema.batches.c.position >= first))
            rows, self._loose = r.join(self._loose), []
        elif rows.size > _LOOSE_ROWS // _LOOSE_BATCHES:
            self._loose = []
        conn.execute(
            schema.batches.insert(), {"position": int(rows.table[r.POSITION, -1]), "data": rows.encode()}
        )

    def _apps_of(self, uids: Ints) -> Ints:
        """Their labels. The names of the jobs that are new to history go into the next transaction."""
        apps = self.ledger.read(uids, cell.APP)
        if not apps.all():
            new, places = np.unique(uids[apps == 0], return_inverse=True)
            names = list(map(self.jobs.name, new.tolist()))
            app_names = [app_of(name) if name else "" for name in names]
            self.labels.add(set(app_names) - {""})
            apps[apps == 0] = np.array([self.labels.ids.get(app, 0) for app in app_names])[places]
            self._new_names += [(uid, name) for uid, name in zip(new.tolist(), names, strict=True) if name]
        return apps

    def _follow_zones(self) -> None:
        if uids := [self.jobs.rezoned.popleft() for _ in range(len(self.jobs.rezoned))]:
            self.ledger.forget_zones(None if 0 in uids else np.array(uids))


def record_gap(conn: Connection, since: int, until: int, now: int) -> None:
    conn.execute(schema.gaps.insert().values(since=since, until=until, found_at=now))
    trim(conn, schema.gaps, _GAPS)


def read_gaps(conn: Connection) -> list[tuple[int, int, int]]:
    """Each one's start, its end and when it was found, newest first."""
    table = schema.gaps.c
    found = conn.execute(select(table.since, table.until, table.found_at).order_by(table.id.desc()))
    return [(since, until, found_at) for since, until, found_at in found]
