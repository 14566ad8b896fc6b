"""Writes what a step has changed as one journal entry. `ledger` reads it back."""

from tickwell.internal.v1 import journal_pb2
from tickwell.scheduler import views
from tickwell.scheduler.fleet import Agent
from tickwell.scheduler.runs import CLOSED, Detail, Piece, Run
from tickwell.scheduler.state import Changes, State
from tickwell.store.journal import run_key


class _Agents(dict[Agent | None, int]):
    """Numbers the agents of one entry as they are met."""

    def __init__(self, entry: journal_pb2.Entry) -> None:
        super().__init__({None: 0})
        self._entry = entry

    def __missing__(self, agent: Agent) -> int:
        self._entry.agents.add(name=agent.name, incarnation=agent.incarnation, started_at=agent.started_at)
        number = self[agent] = len(self)
        return number


def seal(state: State) -> journal_pb2.Entry | None:
    """The entry for the step's changes, if it has any."""
    changes, entry = state.changes, state.changes.entry
    if not (changes.progress or changes.runs or changes.finished or entry.ByteSize()):
        return None
    state.changes = Changes()
    entry.time = state.now
    entry.counters.CopyFrom(state.counters)
    agents = _Agents(entry)
    if changes.progress:
        entry.progress.uid.extend([job.uid for job in changes.progress])
        entry.progress.last.extend([job.last for job in changes.progress])
    if changes.finished:
        out = entry.finished
        uid, at, seq, outcome, agent, lateness, duration, has_output = zip(*changes.finished, strict=True)
        out.uid.extend(uid)
        out.at.extend(at)
        out.seq.extend(seq)
        out.state.extend(outcome)
        out.agent.extend([agents[one] for one in agent])
        out.lateness.extend(lateness)
        out.duration.extend(duration)
        out.has_output.extend(has_output)
    if state.fans:
        for piece in [task for task in changes.runs if isinstance(task, Piece) and not task.depth]:
            if piece.fan.grid:
                changes.runs[piece.fan.run] = None
            elif piece.fan in state.fans:
                _write_piece(entry.tasks.add(), piece, agents)
    runs = [task for task in changes.runs if type(task) is Run and task.number != CLOSED]
    if runs:
        _write_runs(entry.open, runs, agents)
    return entry


def _write_runs(out: journal_pb2.OpenRuns, runs: list[Run], agents: _Agents) -> None:
    out.uid.extend([run.job.uid for run in runs])
    out.at.extend([run.at for run in runs])
    out.agent.extend([agents[run.agent] for run in runs])
    out.number.extend([run.number for run in runs])
    seq = [0] * len(runs)
    for row, detail in [(row, run.detail) for row, run in enumerate(runs) if run.detail is not None]:
        seq[row] = detail.seq
        _write_detail(out.details.add(row=row), detail)
    out.seq.extend(seq)


def _write_detail(out: journal_pb2.OpenDetail, detail: Detail) -> None:
    out.trigger, out.attempt, out.opened_at = detail.trigger, detail.attempt, detail.opened_at
    out.server, out.traceparent = detail.server, detail.traceparent
    out.waiting, out.retry_at, out.recorded = detail.waiting, detail.retry_at, detail.recorded
    out.stop, out.stop_reason = detail.stop, detail.stop_reason
    if detail.params is not None:
        out.params = detail.params
    out.earlier_attempts.extend(detail.earlier_attempts)
    # A grid that no agent has seen is journaled as not begun, so that a takeover does not lose it.
    if (fan := detail.fan) is not None and (not fan.grid or fan.under_way()):
        out.fan.stage, out.fan.grid, out.fan.started = fan.stage, fan.grid, fan.started
        if fan.verdict is not None:
            out.fan.verdict, out.fan.verdict_reason = fan.verdict
        if fan.grid:
            out.fan.levels.extend(views.levels(fan))
        else:
            out.fan.spec, out.fan.job, out.fan.params = fan.wire, fan.key, fan.params
            out.fan.tasks = fan.made


def _write_piece(out: journal_pb2.TaskRow, piece: Piece, agents: _Agents) -> None:
    run = piece.fan.run
    out.run.CopyFrom(run_key(run.id))
    out.task.CopyFrom(views.public_task(piece))
    out.run_attempt, out.stage, out.count = run.details().attempt, piece.stage, piece.count
    out.pin, out.has_output = piece.home.route.server, piece.has_output
    out.number = piece.kept if piece.number == CLOSED else piece.number
    out.agent = agents[piece.agent] if out.number else 0
