"""Answers in the public API's messages. Each method is the body of one read transaction."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection

from tickwell.broker.history import ledger as cell
from tickwell.broker.history import records
from tickwell.broker.history import rows as r
from tickwell.broker.history.jobs import Jobs, app_of
from tickwell.broker.history.outputs import Outputs, Place, TaskKey
from tickwell.broker.history.rows import Rows
from tickwell.broker.history.search import Search, find
from tickwell.broker.history.view import State, View, Views, read_state
from tickwell.internal.v1.journal_pb2 import FinishedDetail
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import limits, runs
from tickwell.model.runs import RunId
from tickwell.model.times import to_timestamp
from tickwell.v1.job_service_pb2 import Counts, JobStats
from tickwell.v1.run_pb2 import TRIGGER_SCHEDULE, Run, RunState
from tickwell.v1.run_service_pb2 import LogChunk


class Finished(NamedTuple):
    run: Run
    detail: FinishedDetail
    result: TaskKey | None  # the task whose output has the run's result or error, if one was sent


class Answer(NamedTuple):
    runs: list[Finished]
    cut: bool  # the runs stop short, for their size
    awaited: int  # when the newest run ended whose output has not arrived, or 0


class Reader:
    def __init__(self, views: Views, jobs: Jobs) -> None:
        self._views, self._jobs, self._outputs = views, jobs, Outputs()

    def get(self, conn: Connection, run: RunId) -> Answer:
        view, name = self._views.at(conn), self.names(conn, [run.uid])[run.uid]
        rows = find(conn, view, Search(1, apps=[app_of(name)], uid=run.uid, run=run))
        if dropped := not rows.size and view.state.oldest:
            rows = records.remnants_of(conn, run.uid)
            rows = rows.where((rows.table[r.AT] == run.at) & (rows.table[r.SEQ] == run.seq))
        answer = self._answer(conn, view, rows, with_tasks=True)
        for finished in answer.runs:
            if self.fill_tasks(conn, finished.run, finished.detail.with_output) or answer.awaited:
                finished.run.reason = _lacking_output(finished.run.reason)
                return answer._replace(awaited=0 if dropped else int(rows.ended[0]))
        return answer

    def page(self, conn: Connection, search: Search) -> Answer:
        """The search's positions are those of this generation's journal."""
        view = self._views.at(conn)
        return self._answer(
            conn, view, find(conn, view, search.from_origin(view.state.origin)), room=limits.PAGE_BYTES
        )

    def stats(self, conn: Connection, stored: StoredJob, now: int) -> tuple[JobStats, int]:
        view, uid, zone = self._views.at(conn), stored.uid, self._jobs.zone(stored.uid)
        ledger, recent = records.load_job(conn, view, uid, stored.job.app, zone)
        today, answer = cell.date_at(zone, now), self._answer(conn, view, recent)
        stats = JobStats(
            today=_counts(ledger.counts(uid, today)),
            yesterday=_counts(ledger.counts(uid, today - 1)),
            total=_counts(ledger.counts(uid)),
            recent=[finished.run for finished in answer.runs],
            consecutive_failures=int(ledger.read(np.array([uid]), cell.STREAK)[0]),
        )
        return stats, answer.awaited

    def recent_states(
        self, conn: Connection, jobs: Sequence[StoredJob]
    ) -> dict[int, list[RunState.ValueType]]:
        rows = records.last_results(conn, self._views.at(conn), {job.uid: job.job.app for job in jobs})
        states: dict[int, list[RunState.ValueType]] = {job.uid: [] for job in jobs}
        for uid, state in rows.table[[r.UID, r.STATE], ::-1].T.tolist():
            states[uid].append(state)
        return states

    def logs(
        self, conn: Connection, run: RunId, after: Place, since: int
    ) -> Sequence[tuple[Place, LogChunk]]:
        return self._outputs.logs(conn, read_state(conn), run, after, since)

    def names(self, conn: Connection, uids: Sequence[int]) -> dict[int, str]:
        """Empty for a job that was deleted before any broker saw it."""
        names = {uid: self._jobs.name(uid) or "" for uid in uids}
        return names | records.stored_names(conn, [uid for uid, name in names.items() if not name])

    def fill_tasks(self, conn: Connection, run: Run, expected: Iterable[int] = ()) -> bool:
        """Adds to a run's tasks those outputs that fit. True if that of an expected task has not arrived."""
        uid, at, seq = RunId.parse(run.id)
        tasks = {
            TaskKey(at, uid, seq, run.attempt, t.number): t for t in run.tasks if t.state not in runs.OPEN
        }
        endings = self._outputs.endings(conn, read_state(conn), tasks) if tasks else {}
        room, sent, missing = limits.RUN_RESULTS_BYTES - run.ByteSize(), set(expected), False
        for key, task in tasks.items():
            ending = endings.get(key)
            if ending is None or ending.task_attempt < task.attempt:
                if task.number in sent:
                    task.reason, missing = _lacking_output(task.reason), True
            elif ending.size > room:
                task.reason = (
                    task.reason or "its result is left out: this run's results are too large to show"
                )
            else:
                output, room = ending.read(conn), room - ending.size
                task.item, task.result, task.error = output.item or task.item, output.result, output.error
        if run.state in runs.FAILURES and not run.error:
            run.error = next((task.error for task in run.tasks if task.error), "")
        return missing

    def _answer(
        self, conn: Connection, view: View, rows: Rows, *, with_tasks: bool = False, room: int = 0
    ) -> Answer:
        """With `room`, it stops at the run that would pass it. Without, it leaves out results instead."""
        uids = np.unique(rows.table[r.UID]).tolist()
        names, levels = self.names(conn, uids), {uid: _level_of(self._jobs.stored(uid)) for uid in uids}
        found = [
            _finished(row, rows.detail(index), names[row[r.UID]], levels[row[r.UID]], view, with_tasks)
            for index, row in enumerate(rows.table.T.tolist())
        ]
        return self._add_results(conn, view.state, found, rows.ended.tolist(), room)

    def _add_results(
        self, conn: Connection, state: State, found: Sequence[Finished], ended: Sequence[int], room: int
    ) -> Answer:
        endings = self._outputs.endings(
            conn, state, [finished.result for finished in found if finished.result]
        )
        left, awaited = room or limits.RUN_RESULTS_BYTES, 0
        for index, (run, _, result) in enumerate(found):
            ending = endings.get(result) if result else None
            size = run.ByteSize() + (ending.size if ending else 0)
            if size > left and index:
                if room:
                    return Answer([*found[:index]], True, awaited)
                continue
            left -= size
            output = ending.read(conn) if ending else None
            # An error under a success is that of an earlier attempt of the task.
            if output is not None and not (output.error and run.state == runs.SUCCEEDED):
                run.result, run.error = output.result, output.error
            elif result:
                awaited = max(awaited, ended[index])
        return Answer([*found], False, awaited)


def _lacking_output(reason: str) -> str:
    return f"{reason}; {runs.NO_OUTPUT}" if reason else runs.NO_OUTPUT


def _counts(by_outcome: Sequence[int]) -> Counts:
    return Counts(triggers=sum(by_outcome), successes=by_outcome[r.SUCCESS], failures=by_outcome[r.FAILURE])


def _level_of(stored: StoredJob | None) -> str:
    if stored is None:
        return "task"
    job = stored.job
    return job.handler or ("shell" if job.shell else "script" if job.HasField("script") else "http")


def _finished(
    row: Sequence[int], encoded: bytes, job: str, level: str, view: View, with_tasks: bool
) -> Finished:
    detail, started = FinishedDetail.FromString(encoded), row[r.AT] + row[r.LATENESS]
    run = Run(
        id=str(RunId(row[r.UID], row[r.AT], row[r.SEQ])),
        job=job,
        state=RunState.ValueType(row[r.STATE]),
        reason=detail.reason,
        scheduled_at=to_timestamp(row[r.AT]),
        attempt=detail.attempt or 1,
        server=view.labels[row[r.SERVER]],
        started_at=None if detail.never_started else to_timestamp(started),
        finished_at=to_timestamp(started + row[r.DURATION]),
        trigger=detail.trigger or TRIGGER_SCHEDULE,
        count=row[r.COUNT],
        levels=detail.levels,
        tasks=detail.tasks if with_tasks else (),
        earlier_attempts=detail.earlier_attempts,
    )
    single = not (detail.levels or detail.tasks)
    if single and (run.state in runs.FAILURES or not detail.never_started):
        run.levels.add(
            name=level,
            total=1,
            succeeded=int(run.state == runs.SUCCEEDED),
            failed=int(run.state in runs.FAILURES),
        )
    task = TaskKey(row[r.AT], row[r.UID], row[r.SEQ], run.attempt, detail.result_task)
    return Finished(
        run, detail, task if row[r.HAS_OUTPUT] and (single or detail.HasField("result_task")) else None
    )
