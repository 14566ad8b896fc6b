"""Runs that are asked for: manual triggers, backfills, retries and flows."""

from tickwell.internal.v1 import control_pb2, journal_pb2
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded, NotFound
from tickwell.model.runs import SKIPPED, RunId
from tickwell.scheduler import lifecycle, occurrences, views
from tickwell.scheduler.jobs import Job
from tickwell.scheduler.runs import Detail, Run
from tickwell.scheduler.state import State
from tickwell.v1 import run_pb2


def open_runs(state: State, request: control_pb2.OpenRunsRequest) -> list[RunId]:
    receipt = state.receipts.get((request.uid, request.request_id))
    if receipt is None:
        receipt = _open(state, request)
    first = receipt.first
    return [RunId(first.uid, at, first.seq + n) for n, at in enumerate(request.instants or [first.at])]


def _open(state: State, request: control_pb2.OpenRunsRequest) -> journal_pb2.Receipt:
    job = state.catalog.jobs.get(request.uid)
    if job is None or not job.record:
        raise NotFound(
            "the job has been deleted, or cannot be read; see `tickwell status`", reason="JOB_NOT_FOUND"
        )
    instants = request.instants or [state.now]
    if len(job.waiting or ()) + len(instants) > limits.OPEN_RUNS:
        raise LimitExceeded(
            f"{job.key} would have over {limits.OPEN_RUNS:,} waiting runs; let some finish first",
            reason="TOO_MANY_RUNS",
        )
    if state.params_bytes + len(request.params) * len(instants) > limits.TRIGGER_PARAMS_BYTES:
        raise LimitExceeded(
            f"open runs hold {limits.TRIGGER_PARAMS_BYTES // limits.MIB} MiB of params; let some finish",
            reason="TOO_MANY_PARAMS",
            field="params",
        )
    first = journal_pb2.RunKey(uid=job.uid, at=instants[0], seq=state.counters.next_seq)
    state.counters.next_seq += len(instants)
    for seq, at in enumerate(instants, first.seq):
        detail = Detail(
            seq=seq,
            trigger=request.trigger or run_pb2.TRIGGER_MANUAL,
            params=request.params if request.HasField("params") else None,
            server=request.server,
            traceparent=request.traceparent,
            opened_at=state.now,
        )
        _open_one(state, job, at, detail)
    receipt = journal_pb2.Receipt(request_id=request.request_id, first=first, time=state.now)
    if request.request_id:
        state.changes.entry.receipts.append(receipt)
        keep_receipt(state.receipts, receipt)
    return receipt


def _open_one(state: State, job: Job, at: int, detail: Detail) -> None:
    rivals = job.runs
    if detail.trigger == run_pb2.TRIGGER_FLOW:
        # What the flow's own gate holds back must not hold back the flow's job.
        rivals = [run for run in rivals if not views.is_gated(run)]
    if len(rivals) >= job.policy.limit:
        refusal = occurrences.make_room(state, job) if detail.trigger == run_pb2.TRIGGER_MANUAL else ""
        if refusal:
            lifecycle.finish(state, Run(job, at, detail), SKIPPED, refusal, 0, 0, False)
            return
        detail.waiting = True
        state.freed.append(job)
    state.params_bytes += len(detail.params or "")
    lifecycle.open_run(state, job, at, detail)


def keep_receipt(receipts: dict[tuple[int, str], journal_pb2.Receipt], receipt: journal_pb2.Receipt) -> None:
    receipts[receipt.first.uid, receipt.request_id] = receipt


def expire_receipts(receipts: dict[tuple[int, str], journal_pb2.Receipt], now: int) -> None:
    excess = len(receipts) - limits.RECEIPTS
    expired: list[tuple[int, str]] = []
    for key, receipt in receipts.items():
        if len(expired) >= excess and now - receipt.time < limits.RECEIPT_MS:
            break
        expired.append(key)
    for key in expired:
        del receipts[key]


def find(state: State, run_id: RunId) -> Run | None:
    job = state.catalog.jobs.get(run_id.uid)
    runs = (*job.runs, *(job.waiting or ())) if job else ()
    return next((run for run in runs if run.at == run_id.at and run.id == run_id), None)
