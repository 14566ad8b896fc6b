"""The life of a run.

    opened --> waiting for a slot --> attempt --> recorded --> closed
                                       ^   |
                                       +---+  failed, timed out or lost, with attempts left and no stop

A run is recorded exactly once, by `finish`. It closes in the same breath, unless a thread of it cannot be
stopped: then it keeps its slot until that returns.
"""

from collections import deque

from tickwell.internal.v1 import journal_pb2
from tickwell.model.runs import CANCELLED, FAILURES, LOST, SUCCEEDED
from tickwell.model.times import to_timestamp
from tickwell.scheduler import views
from tickwell.scheduler.fleet import Agent
from tickwell.scheduler.jobs import Job
from tickwell.scheduler.lanes import Lane, Pin
from tickwell.scheduler.runs import CLOSED, Detail, Fan, Run, RunState
from tickwell.scheduler.state import State
from tickwell.store.journal import run_key
from tickwell.v1 import run_pb2

SLOW_MS = 10_000
EARLIER_ATTEMPTS = 100


def open_run(state: State, job: Job, at: int, detail: Detail | None) -> Run:
    """Opens a run in a free slot, or behind the waiting ones if its detail says so."""
    run = Run(job, at, detail)
    state.open[run] = state.changes.runs[run] = None
    if detail is not None and detail.waiting:
        add_waiting(state, run)
    else:
        job.give_slot(run)
        begin_attempt(state, run)
    return run


def add_waiting(state: State, run: Run) -> None:
    job = run.job
    if job.waiting is None:
        job.waiting = deque()
        state.queueing[job] = None
    job.waiting.append(run)


def remove_waiting(state: State, run: Run) -> None:
    job = run.job
    assert job.waiting is not None
    job.waiting.remove(run)
    run.details().waiting = False
    if not job.waiting:
        job.waiting = None
        del state.queueing[job]


def admit(state: State, job: Job) -> None:
    """Gives free slots to waiting runs."""
    while job.waiting and len(job.runs) < job.policy.limit:
        run = job.waiting[0]
        remove_waiting(state, run)
        job.give_slot(run)
        state.changes.runs[run] = None
        begin_attempt(state, run)


def begin_attempt(state: State, run: Run) -> None:
    job = run.job
    if job.policy.fans:
        fan = run.details().fan = Fan(run, job.policy, job.action)
        state.fans[fan] = state.stirred[fan] = None
    else:
        state.enqueue(run, job.lane if run.detail is None else lane_for(run, job.lane))


def lane_for(run: Run, lane: Lane) -> Lane:
    """The job's lane, bent to what this run's trigger asked for."""
    detail, route = run.detail, lane.route
    if detail is None:
        return lane
    if detail.server:
        route = route._replace(pin=Pin.HARD, server=detail.server, servers=(), labels=(), width=0)
    if detail.trigger == run_pb2.TRIGGER_FLOW:
        route = route._replace(forced=True)
    if detail.trigger == run_pb2.TRIGGER_BACKFILL and route.deadline:
        route = route._replace(deadline=0)
    if detail.attempt > 1:
        route = route._replace(deadline=0, shuns_gates=True)
    return lane if route is lane.route else lane.app.lane(route)


def end_attempt(
    state: State, run: Run, outcome: RunState, reason: str, started: int, duration: int, has_output: bool
) -> None:
    detail = run.detail
    if detail is not None:
        if detail.recorded:
            state.changes.entry.released.append(run_key(run.id))
            close(state, run, started, duration)
            return
        if detail.stop and outcome != SUCCEEDED:
            outcome, reason = detail.stop, detail.stop_reason
    if outcome != SUCCEEDED and will_retry(run, outcome):
        _retry(state, run, outcome, reason, started, duration)
    else:
        finish(state, run, outcome, reason, started, duration, has_output)
        # A lost run may have gone on until it was given up.
        close(state, run, 0 if outcome == LOST else started, duration)


def will_retry(run: Run, outcome: RunState) -> bool:
    attempt = run.detail.attempt if run.detail else 1
    return outcome in FAILURES and attempt < run.job.policy.attempts and bool(run.job.record)


def _retry(state: State, run: Run, outcome: RunState, reason: str, started: int, duration: int) -> None:
    detail = run.details()
    detail.earlier_attempts.append(
        run_pb2.Attempt(
            number=detail.attempt,
            state=outcome,
            reason=reason,
            server=run.agent.name if run.agent else "",
            started_at=to_timestamp(started) if started else None,
            finished_at=to_timestamp(started + duration if started else state.now),
        )
    )
    del detail.earlier_attempts[:-EARLIER_ATTEMPTS]
    wait = run.job.policy.backoff(detail.attempt)
    detail.attempt += 1
    detail.retry_at = state.now + wait
    detail.fan = run.agent = run.lane = None
    run.started = 0
    state.changes.runs[run] = None
    state.retries.add(state.mono + wait, run)


def retry(state: State, run: Run) -> None:
    run.details().retry_at = 0
    state.changes.runs[run] = None
    begin_attempt(state, run)


def linger(state: State, run: Run, outcome: RunState, reason: str, started: int, has_output: bool) -> None:
    """Records a run whose thread cannot be stopped. A retry has to wait until it returns."""
    detail = run.details()
    if detail.stop:
        outcome, reason = detail.stop, detail.stop_reason
    if not detail.recorded and not will_retry(run, outcome):
        finish(state, run, outcome, reason, started, max(0, state.now - started), has_output)
        detail.recorded = True
        # Replay drops a run and its tasks at its record, so they are all written again.
        state.changes.runs.update(dict.fromkeys((run, *(detail.fan.pieces if detail.fan else ()))))


def finish(
    state: State, run: Run, outcome: RunState, reason: str, started: int, duration: int, has_output: bool
) -> None:
    detail = run.detail
    if detail is not None or outcome != SUCCEEDED:
        views.describe_finished(explain(state, reason, started), run)
    agent = run.agent if started else None
    record(state, run.job, run.at, detail.seq if detail else 0, outcome, agent, started, duration, has_output)


def explain(state: State, reason: str, started: int) -> journal_pb2.FinishedDetail:
    """Adds the detail of the record that is written next."""
    changes = state.changes
    return changes.entry.finished.details.add(
        row=len(changes.finished), reason=reason, never_started=not started
    )


def record(
    state: State,
    job: Job,
    at: int,
    seq: int,
    outcome: RunState,
    agent: Agent | None = None,
    started: int = 0,
    duration: int = 0,
    has_output: bool = False,
    count: int = 1,
) -> None:
    lateness = (started or state.now) - at
    state.changes.finished.append((job.uid, at, seq, outcome, agent, lateness, duration, has_output))
    job.tally(outcome, count)


def close(state: State, run: Run, started: int, duration: int) -> None:
    job, detail = run.job, run.detail
    run.number = CLOSED
    del state.open[run]
    if detail is not None and detail.waiting:
        remove_waiting(state, run)
    elif job.runs and len(job.runs) > 1:
        job.runs.remove(run)
    else:
        job.runs = ()
    if detail is not None and detail.params:
        state.params_bytes -= len(detail.params)
    if started and (duration > SLOW_MS) != job.lane.background:
        job.lane = job.policy.app.lane(job.lane.route._replace(background=duration > SLOW_MS))
    if job.delay and run.scheduled:
        end_delay(state, job, min(started + duration, state.now) if started else state.now)
    if job.backlog is not None:
        job.backlog.busy_until = run.due + duration
        state.freed.append(job)
    elif job.waiting is not None:
        state.freed.append(job)
    elif not job.record:
        state.catalog.drop_if_gone(job)


def end_delay(state: State, job: Job, ended: int) -> None:
    """Starts the wait for the next run of a `second_delay` job."""
    # Progress must not pass what an earlier schedule of the job is still owed.
    if ended > job.last and not (job.past and job.next_due() < job.effective):
        job.last = ended
        state.changes.progress.append(job)
    job.due = job.next_due()
    state.set_timer(job, job.due)


def stop(state: State, run: Run, reason: str, outcome: RunState = CANCELLED) -> None:
    """Ends a run at once if no agent has it, and else as soon as its agents have stopped it."""
    detail = run.details()
    if detail.stop or detail.recorded:
        return
    detail.stop, detail.stop_reason = outcome, reason
    state.changes.runs[run] = None
    if detail.fan is not None:
        state.stirred[detail.fan] = None
    elif run.agent is not None:
        state.mail[run.agent].cancel.append(run.number)
    else:
        end_attempt(state, run, outcome, reason, 0, 0, False)
