"""What becomes of an occurrence that is due: overlap and catch-up.

An occurrence that must wait for its slot is not opened. The job's progress simply stays behind it, so a
backlog of any length costs no memory and no journal, and survives a takeover.

Lateness alone never makes a run overlap. An occurrence is skipped only once the run before it is known to
have taken longer than the time between the two, that is, if they would have overlapped with everything on
time.
"""

from dataclasses import dataclass

from tickwell.model import limits
from tickwell.model.runs import MISSED, SKIPPED
from tickwell.model.times import format_duration
from tickwell.scheduler import clock, lifecycle, views
from tickwell.scheduler.jobs import NEVER, STALL_MS, Job
from tickwell.scheduler.runs import Detail, Run, RunState
from tickwell.scheduler.state import State
from tickwell.v1 import job_pb2

ON_TIME_MS = 100


@dataclass(slots=True)
class Backlog:
    # In a catch-up, the occurrences from `start` to `until` all run, whatever `overlap` says.
    start: int = 0
    until: int = 0
    # When the last run would have ended, had it started on time.
    busy_until: int = 0


def fire(state: State, budget: int) -> None:
    """Handles up to `budget` due occurrences, in due order."""
    timers, now, progress = state.timers, state.now, state.changes.progress
    open_run, add_timer = lifecycle.open_run, timers.add
    rewound = bool(state.counters.spent_to)
    while budget > 0 and (wake := timers.earliest()) <= now:
        jobs = timers.take(budget)
        budget -= len(jobs)
        late = now - wake
        doubtful = rewound or late > STALL_MS
        for job in jobs:
            if job.wake != wake:
                continue
            job.wake = 0
            at, schedule = job.due, job.schedule
            if at != wake or job.runs or doubtful or job.backlog or not schedule or job.past:
                consider(state, job, late)
                continue
            open_run(state, job, at, None)
            job.last = at
            progress.append(job)
            if job.delay:
                job.due = NEVER
            elif schedule.costly:
                job.due = 0
                state.unarmed.append(job)
            elif due := schedule.next(at):
                job.due = job.wake = due
                add_timer(due, job)
            else:
                job.due = NEVER


def arm(state: State, job: Job) -> None:
    if not job.due:
        job.due = job.next_due()
    # A backlog's timer shows how late the scheduler is, not how late the job is.
    state.set_timer(job, max(job.due, state.now) if job.backlog else job.due)


def use_free_slots(state: State) -> None:
    while state.freed:
        job = state.freed.pop()
        # A backfill gives way to the schedule. Other waiting runs are older than what is held back.
        if job.waiting and not job.waiting[0].backfill:
            lifecycle.admit(state, job)
        if job.backlog is not None:
            consider(state, job, 0)
        lifecycle.admit(state, job)
        state.catalog.drop_if_gone(job)


def consider(state: State, job: Job, late: int) -> None:
    """Decides the job's next occurrence, whose timer was handled `late` ms after its time."""
    if not job.due:
        job.due = job.next_due()
    now, at, policy = state.now, job.due, job.policy
    if at > now:
        arm(state, job)
        return
    if job.schedule is None:
        _pass_over(
            state, job, now, SKIPPED, "the job was paused or lost its schedule before this could start"
        )
        return
    backlog = job.backlog = job.backlog or Backlog()
    if late > STALL_MS:
        if not backlog.until or late > policy.window:
            backlog.start = now - policy.window
        backlog.until = now + policy.window
    elif backlog.until and now > backlog.until + policy.window and job.runs and views.is_barred(job.runs[0]):
        backlog.until = 0  # the outage goes on, so the window moves on
    elif at > backlog.until > 0:
        backlog.until = 0
        if now - at > STALL_MS and policy.overlap in (job_pb2.OVERLAP_SKIP, job_pb2.OVERLAP_REPLACE):
            _pass_over(state, job, now, SKIPPED, "the job was still catching up: shorten catch_up.window")
            return
    horizon = backlog.start if backlog.until else now - policy.window
    if at < horizon and _miss_older(state, job, horizon):
        return
    contested = not backlog.until and not job.delay
    if clock.is_spent(state, job):
        _pass_over(state, job, at, SKIPPED, "it ran already, while the scheduler's clock was ahead")
    elif contested and at < backlog.busy_until and policy.overlap == job_pb2.OVERLAP_SKIP:
        _pass_over(state, job, at, SKIPPED, _overlap_reason("the run before it was still running"))
    elif len(job.runs) < policy.limit:
        if now - at <= ON_TIME_MS:
            job.backlog = None
        lifecycle.open_run(state, job, at, None)
        _advance(state, job, at)
    elif not (contested and _contend(state, job, at)):
        # Looked at again when a slot comes free, and meanwhile ever less often.
        state.set_timer(job, now + min(max(now - at, ON_TIME_MS), policy.window))
        state.holding_until = max(state.holding_until, state.mono + job.wake - now)


def _miss_older(state: State, job: Job, horizon: int) -> bool:
    """Records the occurrences before the horizon as missed. False if the one that is due is to run."""
    count, latest = job.span(horizon - 1)
    if job.policy.older_once:
        if count == 1:
            return False
        count, latest = count - 1, latest - 1
    cause = views.reason_of(state, job.runs[0]) if job.runs else "no scheduler could open it in time"
    window = format_duration(job.policy.window)
    _record(state, job, count, latest, MISSED, f"older than catch_up.window ({window}): {cause or 'no slot'}")
    return True


def _contend(state: State, job: Job, at: int) -> bool:
    """Applies `overlap` to an occurrence with no slot. False if it is too early to tell."""
    assert job.runs
    overlap = job.policy.overlap
    if overlap in (job_pb2.OVERLAP_SKIP, job_pb2.OVERLAP_REPLACE):
        if not _overruns(state, job.runs[0], at, sure=overlap == job_pb2.OVERLAP_SKIP):
            return False
    elif job.waiting and job.waiting[-1].backfill:
        return False  # held back, it goes ahead of the backfill
    elif overlap == job_pb2.OVERLAP_QUEUE and job.backlog and len(job.waiting or ()) < limits.QUEUED_RUNS:
        job.backlog = None
    refusal = make_room(state, job)
    if refusal:
        _pass_over(state, job, at, SKIPPED, refusal)
    else:
        lifecycle.open_run(state, job, at, Detail(waiting=True))
        _advance(state, job, at)
        state.freed.append(job)
    return True


def _overruns(state: State, run: Run, at: int, *, sure: bool) -> bool:
    """Whether a run keeps the occurrence out by its own doing or a gate's, and not merely by being late."""
    detail, gap = run.detail, at - run.due
    if detail is not None and (detail.attempt > 1 or detail.recorded):
        return True
    if run.fan is not None and run.fan.started:
        return state.now - run.fan.started > gap
    if run.started and run.agent is not None:
        return (run.agent.clock if sure else state.now) - run.started > gap
    return views.is_gated(run)


def make_room(state: State, job: Job) -> str:
    """Applies `overlap` for a new run of a job with no free slot. Gives a reason if it may not wait."""
    assert job.runs
    overlap, oldest = job.policy.overlap, job.runs[0]
    if overlap == job_pb2.OVERLAP_SKIP:
        doing = views.reason_of(state, oldest)
        return _overlap_reason(f"run {oldest.id} was still " + (f"open ({doing})" if doing else "running"))
    if overlap == job_pb2.OVERLAP_ALLOW:
        return f"{limits.OPEN_RUNS:,} runs of the job were open: run it less often, or give it a timeout"
    if overlap == job_pb2.OVERLAP_QUEUE:
        if sum(not run.backfill for run in job.waiting or ()) >= limits.QUEUED_RUNS:
            return f"{limits.QUEUED_RUNS} runs were waiting: run the job less often, or raise max_concurrency"
        return ""
    stoppable = [run for run in job.runs if not (run.details().stop or run.details().recorded)]
    newer = [run for run in job.waiting or () if not run.backfill]
    for run in stoppable[:1] or newer[:1]:
        lifecycle.stop(state, run, "replaced by a newer run (overlap: replace)")
    return ""


def _overlap_reason(cause: str) -> str:
    return f"{cause}: set overlap to queue or allow to run it all the same"


def _pass_over(state: State, job: Job, until: int, outcome: RunState, reason: str) -> None:
    count, latest = job.span(until) if until > job.due else (1, job.due)
    _record(state, job, count, latest, outcome, reason)


def _record(state: State, job: Job, count: int, latest: int, outcome: RunState, reason: str) -> None:
    """Writes one record for the occurrences from the due one to `latest`."""
    seq = 0
    if clock.may_recur(state, job.due):
        seq = state.counters.next_seq
        state.counters.next_seq += 1
    lifecycle.explain(state, reason, 0).count = count
    lifecycle.record(state, job, job.due, seq, outcome, count=count)
    _advance(state, job, max(latest, state.now) if job.delay and job.due >= job.effective else latest)


def _advance(state: State, job: Job, last: int) -> None:
    job.last, job.due = last, 0
    if job.past and last >= max(job.effective, job.past[-1][2]):
        job.past = ()
    state.changes.progress.append(job)
    arm(state, job)
