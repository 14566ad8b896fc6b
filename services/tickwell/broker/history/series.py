"""Throughput and lateness in steps of five seconds, for status and for metrics.

A step's runs are counted by a code of their app, their lateness on a logarithmic scale, and whether they
failed. Counts add up, so a step may be stored in several rows.
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection, select

from tickwell.broker.history import packing, schema
from tickwell.broker.history import rows as r
from tickwell.broker.history.packing import Ints, Mask
from tickwell.broker.history.rows import Rows
from tickwell.internal.v1.journal_pb2 import FinishedDetail
from tickwell.model.runs import LOST, MISSED
from tickwell.model.times import to_timestamp
from tickwell.rpc.telemetry import Gauge, meter
from tickwell.v1.cluster_pb2 import Throughput
from tickwell.v1.run_pb2 import TRIGGER_BACKFILL, TRIGGER_RETRY, RunState

STEP_MS = 5000
STEPS = 180
_SETTLE_MS = 200  # for a step's last runs to be archived
_BINS_A_DOUBLING = 8
_UNTIMED = 255  # the last bin, of runs that never started or were not meant to start when due
_APP_SHIFT = 9
_CODES = 1 << _APP_SHIFT

_finished = meter.create_counter("tickwell.runs.finished", description="Runs that have ended, by state.")
_lateness = Gauge(
    "tickwell.runs.lateness", "s", "From due to started, for the runs that ended in the last five seconds."
)
_STATES = {state: {"state": name.removeprefix("RUN_STATE_").lower()} for name, state in RunState.items()}


class Series:
    def __init__(self) -> None:
        self._counted: defaultdict[int, list[Ints]] = defaultdict(list)  # by step: codes over their counts
        self._flushed_step = 0
        self._quiet = True
        for state in (LOST, MISSED):  # Prometheus sees no increase in a counter's first sample.
            _finished.add(0, _STATES[state])

    def add(self, rows: Rows) -> None:
        if not rows.size:
            return
        table = rows.table
        for state, count in enumerate(np.bincount(table[r.STATE], table[r.COUNT]).tolist()):
            if count:
                _finished.add(int(count), _STATES[RunState.ValueType(state)])
        scaled = np.log2(np.maximum(table[r.LATENESS], 0).astype(np.float32) + 1) * _BINS_A_DOUBLING
        bins = np.minimum(scaled.round().astype(np.int64), _UNTIMED - 1)
        bins[(table[r.NEVER_STARTED] > 0) | _repeats(rows)] = _UNTIMED
        codes = table[r.APP] << _APP_SHIFT | bins << 1 | (r.OUTCOME[table[r.STATE]] == r.FAILURE)
        steps = rows.ended // STEP_MS
        for step in np.unique(steps[steps >= steps.max() - STEPS]).tolist():
            self._counted[step].append(np.stack(np.unique(codes[steps == step], return_counts=True)))

    def is_due(self, now: int) -> bool:
        return (bool(self._counted) or not self._quiet) and _open_step(now) != self._flushed_step

    def flush(self, conn: Connection, now: int) -> None:
        if not self.is_due(now):
            return
        self._flushed_step = current = _open_step(now)
        latest = np.zeros(_CODES, np.int64)
        for step in sorted(self._counted.keys() - {current}):
            counted = np.concatenate(self._counted.pop(step), axis=1)
            if step < current - STEPS:
                continue
            codes, places = np.unique(counted[0], return_inverse=True)
            by_app = np.stack([codes, np.bincount(places, counted[1]).astype(np.int64)])
            latest = _histogram(by_app)
            row = {"step": step, "whole": packing.pack(latest[None, :]), "by_app": packing.pack(by_app)}
            conn.execute(schema.series.insert(), row)
        conn.execute(
            schema.series.delete().where(~schema.series.c.step.between(current - STEPS, current + STEPS))
        )
        self._quiet = not latest.any()
        for quantile in (0.5, 0.99):
            _lateness.set(_quantile(latest, quantile) / 1000, {"quantile": str(quantile)})


def read(conn: Connection, apps: Collection[int] | None, now: int) -> list[Throughput]:
    """`apps` are labels. The newest step that is shown has had a second to be stored."""
    end, table = _open_step(now - 1000), schema.series.c
    steps: defaultdict[int, Ints] = defaultdict(lambda: np.zeros(_CODES, np.int64))
    query = select(table.step, table.whole if apps is None else table.by_app)
    for step, data in conn.execute(query.where(table.step.between(end - STEPS, end - 1))):
        counted = packing.unpack(data)[0]
        if apps is None:
            steps[step] += counted[0]
        else:
            steps[step] += _histogram(counted[:, np.isin(counted[0] >> _APP_SHIFT, list(apps))])
    points = [Throughput(time=to_timestamp(step * STEP_MS)) for step in range(end - STEPS, end)]
    for step, histogram in steps.items():
        point = points[step - end]
        point.runs_per_second = histogram.sum() * 1000 / STEP_MS
        point.failures_per_second = histogram[1::2].sum() * 1000 / STEP_MS
        point.lateness_p50_ms, point.lateness_p99_ms = _quantile(histogram, 0.5), _quantile(histogram, 0.99)
    return points


def _repeats(rows: Rows) -> Mask:
    """Later attempts, retries and backfills: their instant is long past by design."""
    details = map(FinishedDetail.FromString, rows.details)
    repeats = [each.attempt > 1 or each.trigger in (TRIGGER_BACKFILL, TRIGGER_RETRY) for each in details]
    mask: Mask = np.array([False, *repeats])[rows.table[r.DETAIL]]
    return mask


def _open_step(now: int) -> int:
    return (now - _SETTLE_MS) // STEP_MS


def _histogram(counted: Ints) -> Ints:
    return np.bincount(counted[0] & _CODES - 1, counted[1], _CODES).astype(np.int64)


def _quantile(histogram: Ints, quantile: float) -> float:
    """In milliseconds."""
    started = (histogram[::2] + histogram[1::2])[:_UNTIMED].cumsum()
    return round(float(2 ** (int(started.searchsorted(quantile * started[-1])) / _BINS_A_DOUBLING)) - 1, 1)
