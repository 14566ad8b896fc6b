"""What the journal says, as a spare keeps it. Rows only replace rows, so following decides nothing."""

from collections import deque
from itertools import repeat
from typing import TypeVar

from google.protobuf.message import Message

from tickwell.internal.v1 import journal_pb2
from tickwell.scheduler import triggers
from tickwell.scheduler.catalog import Catalog

M = TypeVar("M", bound=Message)

Key = tuple[int, int, int]  # uid, at, seq
AgentId = tuple[str, str, int] | None  # name, incarnation, when it started
Row = tuple[AgentId, int, journal_pb2.OpenDetail | None]


class Ledger:
    """Progress and totals go straight onto the catalog's jobs. Open runs are kept as rows."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self.position = 0
        self.time = 0
        self.counters = journal_pb2.Counters(next_seq=1, next_number=1)
        self.runs: dict[Key, Row] = {}
        self.tasks: dict[Key, dict[tuple[int, int], tuple[AgentId, journal_pb2.TaskRow]]] = {}
        self.receipts: dict[tuple[int, str], journal_pb2.Receipt] = {}

    def apply(self, position: int, entry: journal_pb2.Entry) -> None:
        self.position, self.time = position, entry.time
        self.counters.CopyFrom(entry.counters)
        agents: list[AgentId] = [None, *((one.name, one.incarnation, one.started_at) for one in entry.agents)]
        if entry.HasField("finished"):
            self._finish(entry.finished)
        self._close([(key.uid, key.at, key.seq) for key in entry.released])
        if entry.HasField("open"):
            self._open(entry.open, agents)
        for row in entry.tasks:
            tasks = self.tasks.setdefault((row.run.uid, row.run.at, row.run.seq), {})
            tasks[row.run_attempt, row.task.number] = agents[row.agent], _own(row)
        jobs, job_of, changed = self.catalog.jobs, self.catalog.job, self.catalog.changed
        for uid, last in zip(entry.progress.uid, entry.progress.last, strict=True):
            job = jobs.get(uid) or job_of(uid)
            if job.last != last:
                job.last = last
                if job.due and job.schedule and job.schedule.costly:
                    changed.append(job)
                job.due = 0
        totals = entry.totals
        for uid, *counts in zip(totals.uid, totals.successes, totals.failures, totals.others, strict=True):
            job = job_of(uid)
            job.successes, job.failures, job.others = counts
        if entry.receipts:
            for receipt in entry.receipts:
                triggers.keep_receipt(self.receipts, _own(receipt))
            triggers.expire_receipts(self.receipts, entry.time)

    def warm(self, budget: int) -> bool:
        """Works out next occurrences ahead of a takeover. True if more are waiting."""
        changed = self.catalog.changed
        for _ in range(min(budget, len(changed))):
            job = changed.popleft()
            if not job.record:
                self.catalog.drop_if_gone(job)
            elif not job.due and not job.delay:
                job.due = job.next_due()
        return bool(changed)

    def _finish(self, finished: journal_pb2.FinishedRuns) -> None:
        uids = list(finished.uid)
        keys = list(zip(uids, finished.at, finished.seq, strict=True))
        deque(map(self.runs.pop, keys, repeat(None)), maxlen=0)
        if self.tasks:
            self._close(keys)
        jobs = self.catalog.jobs
        for uid, outcome in zip(uids, finished.state, strict=True):
            job = jobs.get(uid) or self.catalog.job(uid)
            job.tally(outcome, 1)
            if not job.record:
                self.catalog.drop_if_gone(job)
        for detail in finished.details:
            if detail.count > 1:
                self.catalog.job(uids[detail.row]).tally(finished.state[detail.row], detail.count - 1)

    def _close(self, keys: list[Key]) -> None:
        for key in keys:
            self.runs.pop(key, None)
            self.tasks.pop(key, None)

    def _open(self, rows: journal_pb2.OpenRuns, agents: list[AgentId]) -> None:
        details: list[journal_pb2.OpenDetail | None] = [None] * len(rows.uid)
        for detail in rows.details:
            details[detail.row] = _own(detail)
        keys = zip(rows.uid, rows.at, rows.seq, strict=True)
        values = zip(map(agents.__getitem__, rows.agent), rows.number, details, strict=True)
        self.runs.update(zip(keys, values, strict=True))


def _own(message: M) -> M:
    """A copy, since a part of an entry would keep the whole entry in memory."""
    copy = type(message)()
    copy.CopyFrom(message)
    return copy
