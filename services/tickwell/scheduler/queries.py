"""Answers to a broker's questions about open runs."""

from collections.abc import Iterable
from heapq import nlargest

from tickwell.internal.v1 import control_pb2
from tickwell.model import limits
from tickwell.model.runs import QUEUED, RUNNING, RunId
from tickwell.scheduler import clock, eligibility, triggers, views
from tickwell.scheduler.runs import Run
from tickwell.scheduler.state import State
from tickwell.v1 import cluster_pb2

PROBLEMS = 10


def one_run(state: State, run_id: RunId) -> control_pb2.LiveRuns:
    run = triggers.find(state, run_id)
    if run is None or (run.detail is not None and run.detail.recorded):
        return control_pb2.LiveRuns()
    return control_pb2.LiveRuns(runs=[views.public_run(state, run, with_tasks=True)])


def list_runs(state: State, request: control_pb2.ListLiveRunsRequest) -> control_pb2.LiveRuns:
    if request.HasField("run"):
        return one_run(state, RunId(request.run.uid, request.run.at, request.run.seq))
    runs: Iterable[Run] = state.open
    if request.uid:
        job = state.catalog.jobs.get(request.uid)
        runs = (*job.runs, *(job.waiting or ())) if job else ()
    if request.apps:
        apps = set(request.apps)
        runs = (run for run in runs if run.job.policy.app.name in apps)
    if request.states:
        states = set(request.states)
        runs = (run for run in runs if (RUNNING if views.started_at(run) else QUEUED) in states)
    if request.HasField("after"):
        after = request.after.at, request.after.uid, request.after.seq
        runs = (run for run in runs if _order(run) < after)
    since = request.since
    found = [run for run in runs if run.at >= since and not (run.detail and run.detail.recorded)]
    found.reverse()  # about newest first already, which is the heap's best case
    newest = nlargest(min(request.limit or 100, limits.PAGE_SIZE + 1), found, key=_order)
    return control_pb2.LiveRuns(runs=[views.public_run(state, run, with_tasks=False) for run in newest])


def _order(run: Run) -> tuple[int, int, int]:
    return run.at, run.job.uid, run.detail.seq if run.detail else 0


def describe(state: State, request: control_pb2.DescribeRequest) -> control_pb2.DescribeResponse:
    apps = set(request.apps)
    runs = [run for run in state.open if run.job.policy.app.name in apps] if apps else state.open
    running = sum(1 for run in runs if run.agent is not None or (run.detail and views.started_at(run)))
    answer = control_pb2.DescribeResponse(running=running, queued=len(runs) - running)
    for app, lanes in state.busy.items():
        for lane in lanes if not apps or app.name in apps else ():
            eligibility.judge(state, lane)
            if lane.stranded_at is not None and len(answer.problems) < PROBLEMS:
                cause, _, remedy = lane.reason.rpartition(": ")
                answer.problems.add(reason="NO_AGENT_FOR_JOB", message=f"runs wait: {cause}", remedy=remedy)
    if not apps:
        answer.problems.extend(_own_problems(state))
    return answer


def _own_problems(state: State) -> Iterable[cluster_pb2.Problem]:
    for key, error in list(state.catalog.unreadable.items())[:PROBLEMS]:
        yield cluster_pb2.Problem(
            reason="UNREADABLE_DEFINITION",
            message=f"the scheduler leaves out {key}: {error}",
            remedy="apply it again, or delete it",
        )
    behind = state.counters.high - state.now
    if behind > clock.BEHIND_MS:
        yield cluster_pb2.Problem(
            reason="CLOCK_BEHIND",
            message=f"the clock of {state.name} is {behind // 1000:,} s behind the journal",
            remedy="set it right; jobs wait rather than repeat an occurrence",
        )
