"""The record of who changed what. Only the newest events are kept."""

import asyncio
import logging
from contextlib import suppress

from sqlalchemy import Connection, select

from tickwell.broker import paging
from tickwell.broker.history import schema
from tickwell.broker.history.database import Database, HistoryDown, chunks, trim
from tickwell.broker.history.engines import Engine
from tickwell.model import limits
from tickwell.model.times import now_ms, to_timestamp
from tickwell.v1.token_pb2 import AuditEvent, ListAuditEventsResponse

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3.0  # a write that takes longer counts as history being down
_RETRY_SECONDS = 1.0
# After a shared write the next one waits, since many small ones cost a fifth of the broker's throughput.
_REST_SECONDS_AN_EVENT, _MOST_REST_SECONDS = 0.0005, 0.01


class Audit:
    """One write is in flight at a time, and the events that arrive meanwhile share the next."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unstored: list[bytes] = []
        self._dropped = 0
        self._down = False
        self._arrived, self._flushing = asyncio.Event(), asyncio.Lock()
        self._next_write = asyncio.Event()  # set when it has ended

    async def record(self, actor: str, action: str, target: str) -> None:
        """Returns once the event is stored. While history is down, only the event waits."""
        if len(self._unstored) < limits.AUDIT_EVENTS:
            self._unstored.append(_encode(actor, action, target[: limits.AUDIT_TARGET_LENGTH]))
        else:
            if not self._dropped:
                log.warning("audit events are being dropped: %d wait for history", limits.AUDIT_EVENTS)
            self._dropped += 1
        self._arrived.set()
        if not self._down:
            await self._next_write.wait()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            written, self._next_write = self._next_write, asyncio.Event()
            rest = min((len(self._unstored) - 1) * _REST_SECONDS_AN_EVENT, _MOST_REST_SECONDS)
            overdue = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, self._give_up, written)
            try:
                await self._flush()
                self._down = False
            except HistoryDown:
                self._give_up(written)
                self._arrived.set()
                rest = _RETRY_SECONDS
            finally:
                overdue.cancel()
                written.set()
            await asyncio.sleep(rest)

    async def close(self) -> None:
        """A last try, once `run` has ended."""
        self._give_up(self._next_write)
        with suppress(HistoryDown, TimeoutError):
            await asyncio.wait_for(self._flush(), _PATIENCE_SECONDS)

    async def page(self, size: int, token: str) -> ListAuditEventsResponse:
        return await self._database.read(_read, paging.page_size(size), paging.id_before(token))

    def _give_up(self, written: asyncio.Event) -> None:
        """Lets every caller go."""
        self._down = True
        written.set()
        self._next_write.set()
        self._next_write = asyncio.Event()

    async def _flush(self) -> None:
        # A write goes on when its caller is cancelled, and must then still be struck off.
        await asyncio.shield(self._write())

    async def _write(self) -> None:
        async with self._flushing:
            events, dropped = self._unstored.copy(), self._dropped
            notice = [_encode("tickwell", "DroppedEvents", str(dropped))] if dropped else []
            if events or notice:
                await self._database.write(_insert, self._database.sql, events + notice)
                del self._unstored[: len(events)]
                self._dropped -= dropped


def _encode(actor: str, action: str, target: str) -> bytes:
    event = AuditEvent(time=to_timestamp(now_ms()), actor=actor, action=action, target=target)
    return event.SerializeToString()


def _insert(conn: Connection, sql: Engine, events: list[bytes]) -> None:
    # Row by row, the driver would wait for the interpreter lock after each.
    for chunk in chunks(events):
        marks = ", ".join([f"({sql.mark})"] * len(chunk))
        conn.exec_driver_sql(f"INSERT INTO {schema.audit.name} (event) VALUES {marks}", tuple(chunk))
    trim(conn, schema.audit, limits.AUDIT_EVENTS)


def _read(conn: Connection, size: int, before: int) -> ListAuditEventsResponse:
    table = schema.audit.c
    rows = conn.execute(
        select(table.id, table.event).where(table.id < before).order_by(table.id.desc()).limit(size + 1)
    ).all()
    return ListAuditEventsResponse(
        events=[AuditEvent.FromString(event) for _, event in rows[:size]],
        next_page_token=paging.to_token(str(rows[size - 1].id)) if len(rows) > size else "",
    )
