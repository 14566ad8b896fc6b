"""Makes a new holder's state from the ledger."""

from tickwell.internal.v1 import journal_pb2
from tickwell.model import limits
from tickwell.model.runs import LOST, OPEN, QUEUED, SUCCEEDED
from tickwell.model.times import timestamp_ms
from tickwell.scheduler import fans, lifecycle, plans
from tickwell.scheduler.fleet import Agent
from tickwell.scheduler.jobs import policy_for
from tickwell.scheduler.lanes import Lane
from tickwell.scheduler.ledger import AgentId, Ledger
from tickwell.scheduler.runs import CLOSED, TASKS, Detail, Fan, Level, Run, Task
from tickwell.scheduler.state import State
from tickwell.v1 import job_pb2

GRID_LOST = "the scheduler's role moved while the grid was running, and a grid's tasks live in its memory"


def recover(state: State, ledger: Ledger) -> None:
    catalog = state.catalog
    state.counters.CopyFrom(ledger.counters)
    state.receipts = dict(sorted(ledger.receipts.items(), key=lambda item: item[1].time))
    # Requested runs in the order they were asked for, and occurrences in due order.
    for key, (agent, number, row) in sorted(
        ledger.runs.items(),
        key=lambda item: ((item[1][2] and item[1][2].opened_at) or item[0][1], item[0][2]),
    ):
        uid, at, seq = key
        job = catalog.job(uid)
        run = Run(job, at, None if row is None else _detail(row, seq))
        state.open[run] = None
        if not job.record:
            catalog.changed.append(job)
        if row is not None:
            state.params_bytes += len(row.params)
            if row.waiting:
                lifecycle.add_waiting(state, run)
                state.freed.append(job)
                continue
        job.give_slot(run)
        if row is not None and row.retry_at:
            wait = min(row.retry_at - state.now, max(limits.MAX_BACKOFF_MS, job.policy.retry_delay))
            state.retries.add(state.mono + wait, run)
        elif row is not None and row.HasField("fan"):
            tasks = [
                task
                for (attempt, _), task in sorted(ledger.tasks.get(key, {}).items())
                if attempt == row.attempt
            ]
            _recover_fan(state, run, row.fan, tasks)
        elif agent is not None:
            _hold(state, run, lifecycle.lane_for(run, job.lane), agent, number)
        else:
            lifecycle.begin_attempt(state, run)
            if run.fan is not None:
                state.changes.runs[run] = None
    ledger.runs, ledger.tasks, ledger.receipts = {}, {}, {}
    state.unarmed.extend(catalog.jobs.values())


def _detail(row: journal_pb2.OpenDetail, seq: int) -> Detail:
    return Detail(
        seq=seq,
        trigger=row.trigger,
        attempt=row.attempt,
        params=row.params if row.HasField("params") else None,
        server=row.server,
        traceparent=row.traceparent,
        opened_at=row.opened_at,
        waiting=row.waiting,
        retry_at=row.retry_at,
        stop=row.stop,
        stop_reason=row.stop_reason,
        recorded=row.recorded,
        earlier_attempts=list(row.earlier_attempts),
    )


def _agent(state: State, who: tuple[str, str, int]) -> Agent:
    name, incarnation, started_at = who
    agent = state.agents.get(name)
    if agent is None:
        agent = state.agents[name] = Agent(name, incarnation, started_at, state.awake)
    assert agent.incarnation == incarnation, "an incarnation's tasks end before the next has any"
    return agent


def _hold(state: State, task: Task, lane: Lane, who: tuple[str, str, int], number: int) -> None:
    agent = task.agent = _agent(state, who)
    task.lane, task.number = lane, number
    agent.tasks[number] = task
    agent.background += lane.background
    lane.app.running += 1


def _recover_fan(
    state: State, run: Run, row: journal_pb2.FanRow, tasks: list[tuple[AgentId, journal_pb2.TaskRow]]
) -> None:
    policy = run.job.policy
    if not row.grid:
        policy = policy_for(state.catalog.app(job_pb2.Job.FromString(row.spec).app), row.spec)
    fan = run.details().fan = Fan(run, policy, b"")
    fan.grid, fan.key, fan.params = row.grid, row.job, row.params
    state.fans[fan] = state.stirred[fan] = None
    if row.started:
        fans.begun(state, fan, row.started)
    if row.verdict:
        fans.doom(fan, row.verdict, row.verdict_reason)
    if row.grid:
        for place, level in enumerate(row.levels):
            fan.levels[-place, level.name] = Level(level.name, level.total, level.succeeded, level.failed)
        fans.doom(fan, LOST, GRID_LOST)
    for who, task in tasks[: row.tasks]:
        _recover_piece(state, fan, who, task)
    fan.stage = row.stage
    fan.staged = any(piece.stage == fan.stage for piece in fan.pieces)


def _recover_piece(state: State, fan: Fan, who: AgentId, row: journal_pb2.TaskRow) -> None:
    task = row.task
    fan.stage = row.stage
    piece = plans.make_piece(fan, plans.pinned(plans.stage_lane(fan), row.pin), task.index, row.count)
    piece.attempt, piece.reason = task.attempt, task.reason
    if task.state in OPEN:
        piece.state = QUEUED
        if who is None:
            fan.unsent.append(piece)
        else:
            fan.live[piece] = None
            _hold(state, piece, piece.home, who, row.number)
        return
    piece.state, piece.server, piece.number, piece.has_output = (
        task.state,
        task.server,
        CLOSED,
        row.has_output,
    )
    piece.started, piece.ended = timestamp_ms(task.started_at), timestamp_ms(task.finished_at)
    if task.state == SUCCEEDED:
        piece.level.succeeded += 1
    elif piece.failed:
        piece.level.failed += 1
    if who is not None:
        piece.agent, piece.kept = _agent(state, who), row.number
        piece.agent.kept[row.number] = piece
    elif fan.reduces and piece.stage == TASKS and task.state != SUCCEEDED:
        fans.collect(fan, piece, None)
