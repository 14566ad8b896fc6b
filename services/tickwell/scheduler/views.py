"""Open runs in the words and messages that users and history see."""

from tickwell.internal.v1 import journal_pb2
from tickwell.model.runs import QUEUED, RUNNING
from tickwell.model.times import format_duration, to_timestamp
from tickwell.scheduler import eligibility
from tickwell.scheduler.runs import Fan, Piece, Run, Task
from tickwell.scheduler.state import State
from tickwell.v1 import run_pb2


def started_at(run: Run) -> int:
    return run.fan.started if run.fan else run.started


def _spokesman(run: Run) -> Task:
    """The task whose wait is the run's."""
    fan = run.fan
    if fan is None or not fan.live:
        return run
    return next((piece for piece in fan.live if piece.agent is None), next(iter(fan.live)))


def is_barred(run: Run) -> bool:
    """Whether it waits for more than a slot: for an agent, or for a gate to open."""
    task = _spokesman(run)
    return task.agent is None and task.lane is not None and bool(task.lane.reason)


def is_gated(run: Run) -> bool:
    task = _spokesman(run)
    return task.agent is None and task.lane is not None and task.lane.gated


def reason_of(state: State, run: Run) -> str:
    """What an open run is waiting for. Empty if it is simply running."""
    detail = run.detail
    if detail is not None:
        if detail.recorded:
            return "its thread has not returned"
        if detail.stop:
            return f"stopping: {detail.stop_reason}"
        if detail.waiting:
            return "waiting for an earlier run of the job to end"
        if detail.retry_at:
            wait = format_duration(max(1, round((detail.retry_at - state.now) / 1000)) * 1000)
            return f"attempt {detail.attempt} starts in {wait}: {detail.earlier_attempts[-1].reason}"
    task = _spokesman(run)
    return _waits_for(state, task, quietly=bool(started_at(run)))


def _waits_for(state: State, task: Task, *, quietly: bool = False) -> str:
    lane, agent = task.lane, task.agent
    if agent is not None:
        if agent.link is None or agent.quiet:
            return f"its agent on {agent.name} does not answer"
        return "" if task.started or quietly else f"sent to {agent.name}"
    if lane is None:
        return task.reason if isinstance(task, Piece) else ""
    eligibility.judge(state, lane)
    if lane.reason or quietly:
        return lane.reason
    limit = lane.app.settings.max_running
    if limit and lane.app.running >= limit:
        return f"app {lane.app.name} is at its max_running of {limit}: raise it with `tickwell app update`"
    if lane.route.width:
        return "waiting for agents to connect"
    return "pool full: raise --pool-size or " + (
        "set distribution: one" if lane.route.local else "add agents"
    )


def public_run(state: State, run: Run, *, with_tasks: bool) -> run_pb2.Run:
    detail, fan, started = run.detail, run.fan, started_at(run)
    view = run_pb2.Run(
        id=str(run.id),
        job=run.job.key,
        state=RUNNING if started else QUEUED,
        reason=reason_of(state, run),
        scheduled_at=to_timestamp(run.at),
        attempt=detail.attempt if detail else 1,
        server=run.agent.name if run.agent else "",
        started_at=to_timestamp(started) if started else None,
        trigger=detail.trigger if detail else run_pb2.TRIGGER_SCHEDULE,
        count=1,
        levels=levels(fan) if fan else [run_pb2.Level(name=run.job.policy.level, total=1)],
        earlier_attempts=detail.earlier_attempts if detail else (),
    )
    if with_tasks and fan is not None:
        for piece in fan.pieces:
            task = view.tasks.add()
            task.CopyFrom(public_task(piece))
            task.item = piece.item
            if piece in fan.live:
                task.reason = _waits_for(state, piece)
    elif with_tasks:
        view.tasks.add(
            level=run.job.policy.level,
            server=view.server,
            state=view.state,
            attempt=1,
            started_at=view.started_at if started else None,
        )
    return view


def levels(fan: Fan) -> list[run_pb2.Level]:
    return [
        run_pb2.Level(name=level.name, total=level.total, succeeded=level.succeeded, failed=level.failed)
        for level in fan.levels.values()
    ]


def public_task(piece: Piece) -> run_pb2.Task:
    return run_pb2.Task(
        number=piece.ordinal,
        level=piece.level.name,
        index=piece.index,
        server=piece.agent.name if piece.agent else piece.server or piece.home.route.server,
        state=piece.state,
        reason=piece.reason,
        attempt=piece.attempt,
        started_at=to_timestamp(piece.started) if piece.started else None,
        finished_at=to_timestamp(piece.ended) if piece.ended else None,
    )


def describe_finished(out: journal_pb2.FinishedDetail, run: Run) -> None:
    detail = run.detail
    if detail is None:
        return
    out.trigger, out.attempt, out.server = detail.trigger, detail.attempt, detail.server
    if detail.params is not None:
        out.params = detail.params
    out.earlier_attempts.extend(detail.earlier_attempts)
    if detail.fan is not None:
        out.levels.extend(levels(detail.fan))
        out.tasks.extend(map(public_task, detail.fan.pieces))
        out.with_output.extend(piece.ordinal for piece in detail.fan.pieces if piece.has_output)
        if result := detail.fan.result():
            out.result_task = result.ordinal
