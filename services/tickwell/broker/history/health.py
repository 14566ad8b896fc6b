"""History's part of the cluster's status, and the gauges that go with it."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from tickwell.broker.alerts import outbox
from tickwell.broker.history import series
from tickwell.broker.history.archive import read_gaps
from tickwell.broker.history.archiver import Archiver, read_head
from tickwell.broker.history.database import Database, HistoryDown
from tickwell.broker.history.progress import Progress
from tickwell.broker.history.view import Views, read_state
from tickwell.model import times
from tickwell.model.errors import TickwellError
from tickwell.rpc.telemetry import meter
from tickwell.v1.cluster_pb2 import Problem, Status

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

_CATCH_UP_SECONDS = 0.3
_READ_SECONDS = 1
_BEHIND_SECONDS = 30
_GAP_PROBLEM_MS = times.HOUR_MS  # lists warn of a gap for as long as retention covers it
_GAUGE_SECONDS = 10
_WRITE_FAULT_SECONDS = 10  # agents try again sooner
_OUTAGES = ("HISTORY_DOWN", "HISTORY_FULL", "FOREIGN_HISTORY")

_lag = meter.create_gauge("tickwell.archive.lag", "s", "How far history is behind the journal.")
_size = meter.create_gauge("tickwell.history.size", "By", "The size of the history database.")
_up = meter.create_gauge("tickwell.history.up", description="1 while the history database works, else 0.")


def describe_gap(since: int, until: int) -> str:
    span = f"from {times.format_time(since)} to" if since else "before"
    return f"history lacks the runs that ended {span} {times.format_time(until)}"


class Health:
    def __init__(
        self, broker: "Broker", database: Database, views: Views, progress: Progress, archiver: Archiver
    ) -> None:
        self._write_fault: HistoryDown | None = None
        self._written_at = 0.0
        self._broker, self._database, self._views = broker, database, views
        self._progress, self._archiver = progress, archiver

    def wrote(self, fault: HistoryDown | None) -> None:
        """How the latest write of outputs went."""
        self._write_fault, self._written_at = fault, time.monotonic()

    async def run(self) -> None:
        while True:
            status = await self.report((), False)
            _up.set(int(not any(p.reason in _OUTAGES for p in status.problems)))
            if status.history_bytes:
                _lag.set(status.archive_lag_seconds)
                _size.set(status.history_bytes)
            await asyncio.sleep(_GAUGE_SECONDS)

    async def report(self, apps: Collection[str], with_series: bool) -> Status:
        status, fault, behind = Status(), self._archiver.fault, False
        if time.monotonic() - self._written_at < _WRITE_FAULT_SECONDS:
            fault = fault or self._write_fault
        with suppress(TickwellError, TimeoutError):  # the store has problems of its own in the status
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                head = await read_head(self._broker.store)
            behind = not await self._progress.reached(head, _CATCH_UP_SECONDS)
        try:
            async with asyncio.timeout(_READ_SECONDS):
                status = await self._database.read(self._read, apps, with_series, behind)
        except HistoryDown as error:
            fault = error
        except TimeoutError:
            fault = self._database.failure(f"no answer in {_READ_SECONDS} s")
        status.history = self._database.sql.kind
        if fault:
            remedy = f"{fault.remedy}; jobs go on, and history catches up from the journal by itself"
            status.problems.insert(0, Problem(reason=fault.reason, message=fault.fault, remedy=remedy))
        return status

    def _read(self, conn: Connection, apps: Collection[str], with_series: bool, behind: bool) -> Status:
        now, status = times.now_ms(), Status()
        if with_series and apps:
            labels = self._views.at(conn).label_ids
            status.series.extend(series.read(conn, [labels[app] for app in apps if app in labels], now))
        elif with_series:
            status.series.extend(series.read(conn, None, now))
        state = read_state(conn)
        status.history_bytes = self._database.size(conn)
        status.archive_lag_seconds = max(0, now - state.time) / 1000 if behind and state.time else 0
        if status.archive_lag_seconds > _BEHIND_SECONDS:
            status.problems.add(
                reason="HISTORY_BEHIND",
                message=f"history is {status.archive_lag_seconds:.0f} s behind the journal",
                remedy="unless it is catching up, see the leading broker's log, and check its database",
            )
        for since, until, found_at in read_gaps(conn)[:1]:
            if now - found_at < _GAP_PROBLEM_MS:
                status.problems.add(
                    reason="HISTORY_GAP",
                    message=f"{describe_gap(since, until)}: the journal no longer held them",
                    remedy="keep a broker running; jobs' totals are mended by themselves",
                )
        limit = self._broker.options.history_bytes
        if state.oldest and state.oldest == state.segment and status.history_bytes > limit:
            status.problems.add(
                reason="HISTORY_TOO_SMALL",
                message=f"history takes {status.history_bytes:,} bytes of {limit:,}, with no run to drop",
                remedy="raise --history-size",
            )
        if not apps:
            status.problems.extend(outbox.problems(conn))
        return status
