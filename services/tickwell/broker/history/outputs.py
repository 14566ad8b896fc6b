"""What tasks produced: logs, results, items and errors.

An output goes into the segment that is open when it arrives, and is dropped with it. Within one it is keyed
by its run's instant first, so that writes fall close together. One that is sent again after a seal is stored
twice, and read once.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select, tuple_

from tickwell.broker.history import schema
from tickwell.broker.history.engines import Engine
from tickwell.broker.history.view import State, read_state
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model.runs import RunId
from tickwell.v1.run_service_pb2 import LogChunk

_UNSETTLED_SEGMENTS = 3  # a slow write may still land in one that was sealed a moment ago
_SMALL_BYTES = 4096
_TASKS_A_QUERY = 200
_PIECES_A_PAGE = 64

_table = schema.outputs.c
Place = tuple[int, ...]  # a segment, then a Piece
Piece = tuple[int, ...]  # attempt, task, task attempt, piece


class TaskKey(NamedTuple):
    at: int
    uid: int
    seq: int
    attempt: int
    task: int


class Ending(NamedTuple):
    """Where the last piece of a task's attempt is, with its bytes if they are few."""

    key: tuple[int, ...]
    task_attempt: int
    size: int
    data: bytes | None

    def read(self, conn: Connection) -> Output:
        data = self.data
        if data is None:
            place = (_table[name] == value for name, value in zip(schema.OUTPUT_KEY, self.key, strict=True))
            data = conn.scalar(select(_table.ending).where(*place))
        return Output.FromString(data or b"")


def put_outputs(conn: Connection, sql: Engine, server: str, outputs: Sequence[Output], now: int) -> None:
    segment, rows = read_state(conn).segment, []
    for o in outputs:
        log = o.log
        if not o.last:
            ending = b""
        elif log:
            ending = Output(last=True, result=o.result, item=o.item, error=o.error).SerializeToString()
        else:
            ending = o.SerializeToString()  # quicker than a copy, for a few bytes more
        key = (segment, o.at, o.uid, o.seq, o.attempt, o.task, o.task_attempt, o.piece)
        rows.append((*key, now, server, ending, log))
    sql.insert_new(conn, schema.outputs, rows)


class Outputs:
    def __init__(self) -> None:
        self._spans: dict[int, tuple[int, int]] = {}  # the first and last instant in each settled segment

    def endings(self, conn: Connection, state: State, tasks: Collection[TaskKey]) -> dict[TaskKey, Ending]:
        """Of each task, the ending of the latest attempt that has one."""
        found: dict[TaskKey, Ending] = {}
        ordered = sorted(tasks)
        for start in range(0, len(ordered), _TASKS_A_QUERY):
            chunk = ordered[start : start + _TASKS_A_QUERY]
            spans = self._overlapping(conn, state, chunk[0].at, chunk[-1].at)
            places = [
                (segment, *task) for segment, low, high in spans for task in chunk if low <= task.at <= high
            ]
            for *key, size, data in _read_endings(conn, places):
                task = TaskKey(*key[1:6])
                if task not in found or found[task].task_attempt < key[6]:
                    found[task] = Ending(tuple(key), key[6], size, data)
        return found

    def logs(
        self, conn: Connection, state: State, run: RunId, after: Place, received_since: int
    ) -> list[tuple[Place, LogChunk]]:
        """A page of a run's logs past a place. Empty at the end."""
        order = [_table[name] for name in schema.OUTPUT_KEY[4:]]
        for segment, _, _ in self._overlapping(conn, state, run.at, run.at):
            if after and segment < after[0]:
                continue
            query = select(*order, _table.server, _table.log).where(
                _table.segment == segment,
                _table.at == run.at,
                _table.uid == run.uid,
                _table.seq == run.seq,
                _table.received >= received_since,
                func.length(_table.log) > 0,
            )
            if after and segment == after[0]:
                query = query.where(tuple_(*order) > after[1:])
            if rows := conn.execute(query.order_by(*order).limit(_PIECES_A_PAGE)).all():
                return [
                    (
                        (segment, *row[:4]),
                        LogChunk(attempt=row.attempt, task=row.task, server=row.server, data=row.log),
                    )
                    for row in rows
                ]
        return []

    def _overlapping(
        self, conn: Connection, state: State, first: int, last: int
    ) -> list[tuple[int, int, int]]:
        """The segments that may hold outputs of runs due in a span, each with the span that it covers."""
        settled = range(state.oldest, max(state.oldest, state.segment + 1 - _UNSETTLED_SEGMENTS))
        known = self._spans
        spans = self._spans = {
            segment: known.get(segment) or _read_span(conn, segment) for segment in settled
        }
        found = [
            (segment, low, high) for segment, (low, high) in spans.items() if low <= last and high >= first
        ]
        return found + [(segment, first, last) for segment in range(settled.stop, state.segment + 1)]


def _read_span(conn: Connection, segment: int) -> tuple[int, int]:
    ends = (
        select(end(_table.at)).where(_table.segment == segment).scalar_subquery()
        for end in (func.min, func.max)
    )
    low, high = conn.execute(select(*ends)).one()
    return (0, -1) if low is None else (low, high)


def _read_endings(conn: Connection, places: Sequence[tuple[int, ...]]) -> Sequence[Any]:
    """One probe of the key for each place. Only integers are written into the statement."""
    if not places:
        return []
    names = schema.OUTPUT_KEY[:6]
    return conn.exec_driver_sql(
        f"WITH wanted ({', '.join(names)}) AS (VALUES {', '.join(map(str, places))}) "
        f"SELECT {', '.join(f'o.{name}' for name in schema.OUTPUT_KEY)}, length(o.ending), "
        f"CASE WHEN length(o.ending) <= {_SMALL_BYTES} THEN o.ending END "
        f"FROM wanted w CROSS JOIN {schema.outputs.name} o "
        f"WHERE {' AND '.join(f'o.{name} = w.{name}' for name in names)} AND length(o.ending) > 0 "
        f"AND o.segment BETWEEN {places[0][0]} AND {places[-1][0]}"
    ).all()
