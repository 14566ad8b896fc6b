"""History's part in a backup, and in the new generation that a restore starts."""

import logging
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection, func, select

from tickwell.broker.history import ledger as cell
from tickwell.broker.history import records, schema
from tickwell.broker.history.archive import Archive, record_gap, totals_of
from tickwell.broker.history.database import Database
from tickwell.broker.history.engines import Engine
from tickwell.broker.history.ledger import Ledger
from tickwell.broker.history.view import Views, read_state
from tickwell.internal.v1.journal_pb2 import Counters, Totals
from tickwell.internal.v1.stored_pb2 import Version
from tickwell.store import keys
from tickwell.store.base import Put

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

# Runs that were open when a store was lost took numbers that history never saw, and may have left logs.
_UNSEEN_SEQS = 1 << 20


class Legacy(NamedTuple):
    """What history knows of the cluster that wrote it, in place of that one's store."""

    generation: str
    in_use: bool
    next_uid: int
    counters: Counters
    totals: Totals


def read_legacy(conn: Connection, sql: Engine, views: Views) -> Legacy:
    totals, state = export_totals(conn, views), read_state(conn)
    last_uid = max([_last_uid(conn, state.generation), *totals.uid[-1:]])
    counters = Counters(next_seq=state.seq + _UNSEEN_SEQS, high=state.time)
    return Legacy(state.generation, sql.is_used_by(conn, state.generation), last_uid + 1, counters, totals)


def record_loss(conn: Connection, now: int) -> None:
    """The open runs and the journal's last entries went with the store."""
    since = read_state(conn).time
    conn.execute(schema.gaps.delete().where(schema.gaps.c.since == since))  # an earlier try's
    record_gap(conn, since, now, now)


async def reserve_uids(broker: "Broker", database: Database) -> None:
    """An etcd that is back at a snapshot would give new jobs the uids, and so the runs, of others."""
    catalog, last = broker.catalog, await database.read(_last_uid, broker.cluster.generation)
    while catalog.next_uid <= last:
        version = Put(keys.VERSION, Version(next_uid=last + 1).SerializeToString())
        await broker.store.txn({keys.VERSION: catalog.revision}, [version])
        await catalog.fresh()


def _last_uid(conn: Connection, generation: str) -> int:
    if read_state(conn).generation != generation:
        return 0
    return conn.scalar(select(func.max(schema.names.c.uid))) or 0


def export_totals(conn: Connection, views: Views) -> Totals:
    ledger = records.load_ledger(conn, views.at(conn), lambda _: "UTC")
    uids = ledger.uids()
    successes, failures, others = (ledger.read(uids, cell.TOTAL + outcome).tolist() for outcome in range(3))
    return Totals(uid=uids.tolist(), successes=successes, failures=failures, others=others)


def stage_totals(conn: Connection, generation: str, totals: Totals) -> None:
    """The row also shows that the generation continues this history."""
    conn.execute(schema.imports.delete())
    conn.execute(schema.imports.insert(), {"generation": generation, "totals": totals.SerializeToString()})


def restart(archive: Archive, generation: str) -> None:
    """Moves the archive on to a restored generation. Old runs stay, unless their uids now mean other jobs."""
    catalog, old, staged = archive.jobs.catalog, archive.state, schema.imports.c.generation == generation
    with archive.reading() as (conn, _):
        totals = Totals.FromString(conn.execute(select(schema.imports.c.totals).where(staged)).scalar_one())
        clash = archive.ledger.uids().max(initial=0) >= catalog.next_uid or any(
            catalog.key_of(uid) not in (None, job) for uid, job in conn.execute(select(schema.names)).all()
        )
    state = old._replace(generation=generation, origin=old.position, ledger_position=old.position, mending=0)
    if clash:
        log.warning(
            "the backup's jobs are not those that history knows, so it starts from the backup's totals"
        )
        state = state._replace(segment=old.segment + 1, oldest=old.segment + 1)
        archive.ledger, archive.open_rows = Ledger(archive.jobs.zone), 0
    with archive.writing(state) as conn:
        if clash:
            for table in (schema.batches, schema.segments, schema.names, schema.ledger, schema.remnants):
                conn.execute(table.delete())
            for segment in range(old.oldest, state.oldest):
                archive.database.sql.drop_segment(conn, segment)
            archive.database.sql.add_segment(conn, state.segment)
        archive.ledger.restart(*totals_of(totals))
        records.store_ledger(conn, archive.ledger, archive.ledger.dirty_pages(), state.position)
        conn.execute(schema.imports.delete().where(staged))
