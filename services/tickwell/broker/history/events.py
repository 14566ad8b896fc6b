"""The audit record and flows' activations. Each keeps only its newest rows."""

import asyncio
import logging
from collections import deque

from sqlalchemy import Connection, select

from tickwell.broker import paging
from tickwell.broker.history import schema
from tickwell.broker.history.database import Database, HistoryDown, trim
from tickwell.model import limits
from tickwell.model.times import now_ms, timestamp_ms, to_timestamp
from tickwell.v1.flow_pb2 import Activation
from tickwell.v1.token_pb2 import AuditEvent, ListAuditEventsResponse

log = logging.getLogger(__name__)

_GATHER_SECONDS = 0.1


class Audit:
    """An event is written at once, and those that follow it closely in groups."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: deque[tuple[int, str, str, str]] = deque()
        self._arrived, self._flushing = asyncio.Event(), asyncio.Lock()
        self._dropped = 0

    def add(self, actor: str, action: str, target: str) -> None:
        if len(self._waiting) >= limits.AUDIT_EVENTS:
            self._dropped += 1
            return
        self._waiting.append((now_ms(), actor, action, target[: limits.AUDIT_TARGET_LENGTH]))
        self._arrived.set()

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            try:
                await self.flush()
            except HistoryDown:
                await asyncio.sleep(1)
            await asyncio.sleep(_GATHER_SECONDS)

    async def flush(self) -> None:
        # A write goes on when its caller is cancelled, and must then still be struck off.
        await asyncio.shield(self._flush())

    async def _flush(self) -> None:
        async with self._flushing:
            if self._dropped:
                log.warning("%d audit events were dropped while history was down", self._dropped)
                self._waiting.append((now_ms(), "tickwell", "DroppedEvents", str(self._dropped)))
                self._dropped = 0
            if events := list(self._waiting):
                await self._database.write(_insert_audit, events)
                for _ in events:
                    self._waiting.popleft()
            if not self._waiting:
                self._arrived.clear()

    async def page(self, size: int, token: str) -> ListAuditEventsResponse:
        before = id_before(token)
        await self.flush()
        return await self._database.read(_read_audit, paging.page_size(size), before)


def id_before(token: str) -> int:
    """The id that a page token of a list by falling ids stands for."""
    cursor = paging.from_token(token)
    if cursor and not (cursor.isdecimal() and len(cursor) <= 18):
        raise paging.bad_token(token)
    return int(cursor) if cursor else (1 << 63) - 1


def _insert_audit(conn: Connection, events: list[tuple[int, str, str, str]]) -> None:
    rows = []
    for time, actor, action, target in events:
        event = AuditEvent(time=to_timestamp(time), actor=actor, action=action, target=target)
        rows.append({"event": event.SerializeToString()})
    conn.execute(schema.audit.insert(), rows)
    trim(conn, schema.audit, limits.AUDIT_EVENTS)


def _read_audit(conn: Connection, size: int, before: int) -> ListAuditEventsResponse:
    table = schema.audit.c
    rows = conn.execute(
        select(table.id, table.event).where(table.id < before).order_by(table.id.desc()).limit(size + 1)
    ).all()
    return ListAuditEventsResponse(
        events=[AuditEvent.FromString(event) for _, event in rows[:size]],
        next_page_token=paging.to_token(str(rows[size - 1].id)) if len(rows) > size else "",
    )


def put_activation(conn: Connection, flow: str, activation: Activation) -> None:
    """One that is known already is replaced only by its end, whatever order they come in."""
    table = schema.activations
    key = {"flow": flow, "server": activation.server, "started": timestamp_ms(activation.started_at)}
    same = [table.c[name] == value for name, value in key.items()]
    if conn.scalar(select(table.c.id).where(*same)) is None:
        conn.execute(table.insert().values(**key, activation=activation.SerializeToString()))
        trim(conn, table, limits.ACTIVATIONS)
    elif activation.HasField("ended_at"):
        conn.execute(table.update().where(*same).values(activation=activation.SerializeToString()))


def read_activations(conn: Connection, flow: str, limit: int) -> list[Activation]:
    table = schema.activations.c
    query = select(table.activation).where(table.flow == flow).order_by(table.started.desc()).limit(limit)
    return [Activation.FromString(data) for data in conn.scalars(query)]
