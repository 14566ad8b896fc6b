"""What no event announces: changed definitions, deadlines, runs that nobody can take, runs that never end."""

from tickwell.model import limits
from tickwell.model.runs import MISSED
from tickwell.model.times import format_duration
from tickwell.scheduler import fans, lifecycle, occurrences, placement, reports, views
from tickwell.scheduler.jobs import Job
from tickwell.scheduler.lanes import Lane
from tickwell.scheduler.runs import CLOSED, Piece, Run
from tickwell.scheduler.state import State
from tickwell.scheduler.timers import Timers
from tickwell.store.journal import run_key
from tickwell.v1 import job_pb2

NO_AGENT_NOTICE_MS = 3_000
STALLED_MS = 2 * 3_600_000
COSTLY = 20  # a cron expression takes about this many times as long as an interval


def adopt_definitions(state: State) -> None:
    """Brings timers and queued runs in line with the jobs that have changed."""
    changed = state.catalog.changed
    while changed:
        job = changed.popleft()
        state.unarmed.append(job)
        if not job.record:
            _retire(state, job)
            continue
        for run in job.runs:
            _redirect(state, run)
        if job.waiting:
            state.freed.append(job)


def adopt_drains(state: State) -> None:
    if state.drained != state.catalog.drained:
        state.drained, state.fleet = set(state.catalog.drained), object()
        for agent in state.agents.values():
            agent.drained = agent.name in state.drained


def _redirect(state: State, run: Run) -> None:
    """Puts a run that no agent has seen under its job's new definition."""
    job, fan = run.job, run.fan
    if fan is not None:
        same = fan.policy is job.policy and (fan.wire, fan.params) == (
            job.policy.wire + job.action,
            job.params,
        )
        if same or fan.under_way():
            return
        fans.drop_plan(state, fan)
    elif (
        run.lane is None
        or run.agent is not None
        or (not job.policy.fans and run.lane is lifecycle.lane_for(run, job.lane))
    ):
        return
    run.lane = None
    state.changes.runs[run] = None
    lifecycle.begin_attempt(state, run)


def _retire(state: State, job: Job) -> None:
    job.backlog = None
    for run in (*(job.waiting or ()), *job.runs):
        if run.agent is not None:
            state.mail[run.agent].recall.append(run.number)
        elif not views.started_at(run):
            lifecycle.stop(state, run, reports.DELETED)
    state.catalog.drop_if_gone(job)


def arm_timers(state: State, budget: int) -> None:
    if state.stale_timers > len(state.catalog.jobs) + 10_000:
        state.timers, state.stale_timers = Timers(), 0
        for job in state.catalog.jobs.values():
            if job.wake:
                state.timers.add(job.wake, job)
    unarmed, arm = state.unarmed, occurrences.arm
    while unarmed and budget > 0:
        job = unarmed.popleft()
        budget -= COSTLY if not job.due and job.schedule and job.schedule.costly else 1
        arm(state, job)
        if not job.record:
            state.catalog.drop_if_gone(job)


def begin_retries(state: State) -> None:
    while state.retries.earliest() <= state.mono:
        for task in state.retries.take(placement.ALL):
            if task.number == CLOSED:
                continue
            if isinstance(task, Piece):
                fans.send_again(state, task)
            else:
                lifecycle.retry(state, state.run_of(task))


def watch_deadlines(state: State) -> None:
    for lane in [lane for lanes in state.busy.values() for lane in lanes if lane.route.deadline]:
        queue = lane.queue
        while queue and (queue[0].lane is not lane or queue[0].number or placement.is_late(state, queue[0])):
            for task in placement.take(lane, 1):
                cause = views.reason_of(state, state.run_of(task))
                reports.end_task(state, task, MISSED, placement.too_late(lane.route.deadline, cause))
    for job in list(state.queueing):
        deadline = job.lane.route.deadline
        while (
            deadline
            and job.waiting
            and not job.waiting[0].backfill
            and state.now > job.waiting[0].due + deadline
        ):
            reason = placement.too_late(deadline, "an earlier run of the job was still open")
            lifecycle.stop(state, job.waiting[0], reason, MISSED)


def watch_stranded(state: State) -> None:
    for lane in [lane for lanes in state.busy.values() for lane in lanes if lane.reason]:
        tasks = placement.take(lane, placement.ALL)  # which also rids it of those that have left
        lane.queue.extend(tasks)
        if lane.stranded_at is not None and state.awake - lane.stranded_at >= NO_AGENT_NOTICE_MS:
            waited = state.awake - lane.stranded_at
            for task in tasks:
                run = state.run_of(task)
                if min(waited, state.now - run.due) > limits.NO_AGENT_WAIT_MS:
                    wait = format_duration(limits.NO_AGENT_WAIT_MS)
                    reports.end_task(state, task, MISSED, f"waited for {wait}: {lane.reason}")
                elif task.job.policy.alerting:
                    _notice_stranded(state, lane, run)


def _notice_stranded(state: State, lane: Lane, run: Run) -> None:
    if run.job.uid not in lane.noticed:
        lane.noticed.add(run.job.uid)
        state.changes.entry.notices.add(
            run=run_key(run.id), kind=job_pb2.ALERT_KIND_NO_AGENT, message=lane.reason
        )


def watch_stalled(state: State, since: int) -> None:
    """Reports the runs that have passed the mark since the last look."""
    for run in state.open:
        if (run.started or run.detail) and since < views.started_at(run) + STALLED_MS <= state.now:
            state.changes.entry.notices.add(
                run=run_key(run.id),
                kind=job_pb2.ALERT_KIND_STALLED,
                message=f"still running after {format_duration(STALLED_MS)}: cancel it, or give it a timeout",
            )
