"""Takes a backup. The definitions come from the catalog, which no compaction of the store can disturb."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import chain

from tickwell.broker.backup.file import PART_BYTES, Encoder
from tickwell.broker.backup.open_runs import read_unfinished, to_rows
from tickwell.broker.context import Broker
from tickwell.internal.v1.backup_pb2 import BackupPart, BackupSummary
from tickwell.internal.v1.journal_pb2 import Totals
from tickwell.model.errors import FailedPrecondition
from tickwell.model.times import now_ms
from tickwell.store import keys
from tickwell.store.base import Store
from tickwell.store.cluster import join
from tickwell.store.mirror import pages

_ROWS_A_PART = 20_000


async def back_up(broker: Broker) -> AsyncIterator[bytes]:
    unfinished = await read_unfinished(broker.store)
    totals = await broker.history.export_totals()
    records, next_uid = await _records(broker)
    cluster = await join(broker.store)
    if cluster.restoring or cluster != broker.cluster:
        raise FailedPrecondition("a restore has not finished; back up once it has", reason="RESTORING")
    summary = BackupSummary(
        format=cluster.format,
        generation=cluster.generation,
        created_at=now_ms(),
        next_uid=next_uid,
        counters=unfinished.counters,
    )
    runs = list(unfinished.runs.items())
    open_parts = (
        BackupPart(open=to_rows(runs[start : start + _ROWS_A_PART]))
        for start in range(0, len(runs), _ROWS_A_PART)
    )
    encoder = Encoder()
    yield encoder.header()
    for part in chain(
        [BackupPart(summary=summary)],
        _record_parts(records),
        _total_parts(totals),
        open_parts,
    ):
        yield await asyncio.to_thread(encoder.part, part)
    yield encoder.trailer()


async def _records(broker: Broker) -> tuple[Iterable[tuple[str, bytes]], int]:
    """Every token and definition as of one revision, and the next uid."""
    catalog = broker.catalog
    tokens, revision = await _tokens(broker.store)
    await catalog.fresh()
    await catalog.ready()
    others = [(key, item.value or b"") for key, item in sorted(catalog.others.items())]
    jobs, next_uid = catalog.jobs.encoded.copy(), catalog.next_uid
    if catalog.revision > revision:
        tokens, _ = await _tokens(broker.store, catalog.revision)
    return chain(tokens, others, ((keys.JOBS + key, value) for key, value in jobs.items())), next_uid


async def _tokens(store: Store, revision: int = 0) -> tuple[list[tuple[str, bytes]], int]:
    read = [page async for page in pages(store, keys.TOKENS, revision=revision)]
    return [(item.key, item.value or b"") for page in read for item in page.items], read[0].revision


def _record_parts(records: Iterable[tuple[str, bytes]]) -> Iterator[BackupPart]:
    part, size = BackupPart(), 0
    for key, value in records:
        part.keys.append(key)
        part.values.append(value)
        size += len(key) + len(value) + 8
        if size > PART_BYTES // 2:
            yield part
            part, size = BackupPart(), 0
    yield part


def _total_parts(totals: Totals) -> Iterator[BackupPart]:
    for start in range(0, len(totals.uid), _ROWS_A_PART):
        columns = {field.name: column[start : start + _ROWS_A_PART] for field, column in totals.ListFields()}
        yield BackupPart(totals=Totals(**columns))
