"""Raises the alerts of a batch of journal entries, inside the transaction that archives it."""

from collections.abc import Iterator, Sequence

import numpy as np
from sqlalchemy import Connection, select

from tickwell.broker.alerts import outbox, rules
from tickwell.broker.history import rows as r
from tickwell.broker.history import schema
from tickwell.broker.history.jobs import Jobs
from tickwell.broker.history.ledger import Turn
from tickwell.broker.history.rows import Rows
from tickwell.internal.v1.journal_pb2 import Entry, FinishedDetail
from tickwell.model import runs
from tickwell.model.runs import RunId
from tickwell.model.times import to_timestamp
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.job_pb2 import ALERT_KIND_MISSED, ALERT_KIND_TIMEOUT, AlertKind

_KINDS_OF_STATES = {runs.TIMED_OUT: ALERT_KIND_TIMEOUT, runs.MISSED: ALERT_KIND_MISSED}


class Raiser:
    def __init__(self, conn: Connection, jobs: Jobs) -> None:
        stored = conn.execute(select(schema.bursts))
        self._bursts = rules.Bursts(
            {key: rules.Burst(until, Alert.FromString(held)) for key, until, held in stored}
        )
        self._jobs = jobs
        self._news = False

    def take_news(self) -> bool:
        """Whether the outbox has grown since the last call."""
        news, self._news = self._news, False
        return news

    def is_due(self, now: int) -> bool:
        return bool(self._bursts.due(now))

    def flush(self, conn: Connection, now: int) -> None:
        self._store(conn, self._bursts.close(now))

    def consider(
        self, conn: Connection, rows: Rows, turns: Sequence[Turn], entries: Sequence[Entry], now: int
    ) -> None:
        if raised := [*self._of_notices(entries), *self._of_runs(rows, turns)]:
            digests = self._bursts.close(now)
            self._store(conn, digests + [alert for alert in raised if self._bursts.offer(alert, now)])

    def _of_runs(self, rows: Rows, turns: Sequence[Turn]) -> Iterator[Alert]:
        events = [
            (turn.row, kind, turn.streak)
            for turn in turns
            if (kind := rules.streak_kind(turn.failed, turn.streak, turn.has_succeeded))
        ]
        for state, kind in _KINDS_OF_STATES.items():
            index = np.flatnonzero(rows.table[r.STATE] == state)
            events += [
                (row, kind, n)
                for row, n in zip(index.tolist(), rows.table[r.COUNT, index].tolist(), strict=True)
            ]
        for row, kind, number in events:
            if alert := self._start(rows.run_id(row), kind):
                cells = rows.table[:, row].tolist()
                reason = FinishedDetail.FromString(rows.detail(row)).reason
                alert.time.FromMilliseconds(cells[r.AT] + cells[r.LATENESS] + cells[r.DURATION])
                alert.message = rules.describe(kind, alert.job, cells[r.STATE], number, reason)
                yield alert

    def _of_notices(self, entries: Sequence[Entry]) -> Iterator[Alert]:
        for entry in entries:
            for notice in entry.notices:
                run = RunId(notice.run.uid, notice.run.at, notice.run.seq)
                if alert := self._start(run, AlertKind.ValueType(notice.kind)):
                    alert.time.CopyFrom(to_timestamp(entry.time))
                    alert.message = f"{alert.job}: {notice.message}"
                    yield alert

    def _start(self, run: RunId, kind: AlertKind.ValueType) -> Alert | None:
        """None unless the job wants it."""
        if (stored := self._jobs.stored(run.uid)) is None:
            return None
        switch, app = self._jobs.catalog.alerts_of(stored), stored.job.app
        if not rules.wants(switch, kind):
            return None
        job, channels = f"{app}/{stored.job.name}", sorted(set(switch.notify))
        return Alert(kind=kind, job=job, app=app, run_id=str(run), count=1, channels=channels)

    def _store(self, conn: Connection, alerts: Sequence[Alert]) -> None:
        for alert in alerts:
            alert.id = rules.identify([alert.job, alert.run_id, str(alert.kind)])
        outbox.put(conn, alerts)
        self._news |= bool(alerts)
        table, bursts = schema.bursts, self._bursts
        while bursts.changed:
            key = bursts.changed.pop()
            conn.execute(table.delete().where(table.c.key == key))
            if burst := bursts.open.get(key):
                conn.execute(
                    table.insert(),
                    {"key": key, "until": burst.until, "alert": burst.held.SerializeToString()},
                )
