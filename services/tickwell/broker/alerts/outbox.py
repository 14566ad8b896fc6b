"""Alerts in the history database. Each has a row in `deliveries` for every channel that has not taken it."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from tickwell.broker import paging
from tickwell.broker.history import schema
from tickwell.broker.history.database import chunks, trim
from tickwell.model import limits, times
from tickwell.v1.alert_pb2 import Alert, ListAlertsResponse
from tickwell.v1.cluster_pb2 import Problem

log = logging.getLogger(__name__)

_FIRST = 1000

_alerts, _deliveries = schema.alerts.c, schema.deliveries.c


class Waiting(NamedTuple):
    ids: list[int]  # oldest first
    first: list[Alert]
    has_failed: bool


def put(conn: Connection, alerts: Sequence[Alert], *, to_send: bool = True) -> None:
    """An alert whose id is known already is passed over."""
    for alert in alerts:
        if conn.scalar(select(_alerts.id).where(_alerts.key == alert.id)) is not None:
            continue
        row = {"key": alert.id, "app": alert.app, "job": alert.job, "time": times.timestamp_ms(alert.time)}
        insert = schema.alerts.insert().returning(_alerts.id)
        number = conn.scalar(insert, row | {"alert": alert.SerializeToString()})
        if to_send and alert.channels:
            conn.execute(
                schema.deliveries.insert(), [{"alert": number, "channel": c} for c in alert.channels]
            )
    if alerts and trim(conn, schema.alerts, limits.ALERTS):
        oldest = select(func.min(_alerts.id)).scalar_subquery()
        dropped = conn.execute(schema.deliveries.delete().where(_deliveries.alert < oldest)).rowcount
        if dropped:
            log.warning("%d undelivered alerts were dropped: the outbox holds %d", dropped, limits.ALERTS)


def channels_with_work(conn: Connection) -> Sequence[str]:
    return conn.scalars(select(_deliveries.channel).where(_deliveries.abandoned == 0).distinct()).all()


def waiting(conn: Connection, channel: str) -> Waiting:
    rows = conn.execute(
        select(_deliveries.alert, _deliveries.error).where(*_pending(channel)).order_by(_deliveries.alert)
    ).all()
    ids = [row.alert for row in rows]
    first = conn.scalars(select(_alerts.alert).where(_alerts.id.in_(ids[:_FIRST])).order_by(_alerts.id))
    return Waiting(ids, [Alert.FromString(data) for data in first], any(row.error for row in rows))


def delivered(conn: Connection, channel: str, ids: Sequence[int]) -> None:
    for chunk in chunks(ids):
        taken = _deliveries.alert.in_(chunk)
        conn.execute(schema.deliveries.delete().where(_deliveries.channel == channel, taken))


def failed(conn: Connection, channel: str, error: str, now: int) -> None:
    update = schema.deliveries.update().where(*_pending(channel))
    conn.execute(update.where(_deliveries.error != error).values(error=error))
    old = select(_alerts.id).where(
        _alerts.id == _deliveries.alert, _alerts.time < now - limits.ALERT_RETRY_MS
    )
    if count := conn.execute(
        update.where(old.exists()).values(abandoned=1, error=f"given up: {error}")
    ).rowcount:
        log.warning("gave up on %d alerts for channel %s", count, channel)


def problems(conn: Connection) -> list[Problem]:
    failing = (
        select(_deliveries.channel, func.count(), func.max(_deliveries.error))
        .where(_deliveries.abandoned == 0)
        .group_by(_deliveries.channel)
    )
    return [
        Problem(
            reason="ALERTS_UNDELIVERED",
            message=f"channel {channel} is not taking its alerts ({count:,} waiting): {error}",
            remedy=f"check its URL with `tickwell alert test {channel}`; it is tried again by itself",
        )
        for channel, count, error in conn.execute(failing)
        if error
    ]


def page(conn: Connection, apps: Collection[str], job: str, size: int, before: int) -> ListAlertsResponse:
    query = select(_alerts.id, _alerts.alert).where(_alerts.id < before)
    if apps:
        query = query.where(_alerts.app.in_(apps))
    if job:
        query = query.where(_alerts.job == job)
    rows = conn.execute(query.order_by(_alerts.id.desc()).limit(size + 1)).all()
    errors: defaultdict[int, list[str]] = defaultdict(list)
    for row in conn.execute(select(schema.deliveries).where(_deliveries.alert.in_([row.id for row in rows]))):
        errors[row.alert].append(f"{row.channel}: {row.error or 'not sent yet'}")
    response, room = ListAlertsResponse(), limits.PAGE_BYTES
    for index, (number, data) in enumerate(rows):
        if index == size or room < 0:
            response.next_page_token = paging.to_token(str(rows[index - 1].id))
            break
        alert = response.alerts.add()
        alert.ParseFromString(data)
        if not alert.channels:
            alert.delivery_error = "the job's alerts name no channel"
        alert.delivery_error = alert.delivery_error or "; ".join(sorted(errors[number]))
        alert.delivered = not alert.delivery_error
        room -= alert.ByteSize()
    return response


def _pending(channel: str) -> tuple[ColumnElement[bool], ...]:
    return _deliveries.abandoned == 0, _deliveries.channel == channel
