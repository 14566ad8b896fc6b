"""Jobs' totals on their way into a backup, and out of one into a new generation."""

import logging

import numpy as np
from sqlalchemy import Connection, select

from tickwell.broker.history import ledger as cell
from tickwell.broker.history import records, schema
from tickwell.broker.history.archive import Archive, totals_of
from tickwell.broker.history.ledger import Ledger
from tickwell.broker.history.view import Views
from tickwell.internal.v1.journal_pb2 import Totals

log = logging.getLogger(__name__)


def export_totals(conn: Connection, views: Views) -> Totals:
    ledger = records.load_ledger(conn, views.at(conn), lambda _: "UTC")
    uids = np.sort(ledger.uids())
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
