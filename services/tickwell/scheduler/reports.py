"""What agents say, and what follows when they come, go or fall silent."""

from tickwell.internal.v1 import dispatch_pb2
from tickwell.model.errors import AlreadyExists, Unavailable
from tickwell.model.runs import CANCELLED, FAILED, LOST, RUNNING, SUCCEEDED, TIMED_OUT
from tickwell.scheduler import fans, grid, lifecycle
from tickwell.scheduler.fleet import Agent, Link
from tickwell.scheduler.runs import TASKS, Piece, Run, RunState, Task
from tickwell.scheduler.state import State

SILENCE_MS = 15_000
ANSWERS_MS = 3_000  # an agent that has been heard this recently still owns its name
DELETED = "its job was deleted"

_REASONS = {
    FAILED: "the task failed",
    TIMED_OUT: "the task timed out",
    CANCELLED: "the task was cancelled on its agent",
    LOST: "its agent shut down before the task ended: raise --grace",
}


def attach(state: State, link: Link) -> None:
    hello = link.hello
    agent = state.agents.get(hello.name)
    if agent is not None and agent.incarnation != hello.incarnation:
        answers = agent.link is not None and state.awake - max(agent.heard, agent.vouched) < ANSWERS_MS
        # The stream of an earlier incarnation may outlive it, and says nothing about the later one.
        if answers or hello.started_at < agent.started_at:
            link.close(
                AlreadyExists(
                    f"an agent named {hello.name} is running already; give this one another --name",
                    reason="NAME_TAKEN",
                )
            )
            return
        lose(state, agent, f"its agent on {agent.name} was restarted")
        agent = None
    if agent is None:
        agent = state.agents[hello.name] = Agent(hello.name, hello.incarnation, hello.started_at, state.awake)
    if agent.link is not None:
        agent.link.close(Unavailable("a newer stream has replaced this one"))
    agent.link, agent.heard, agent.handlers = link, state.awake, frozenset(hello.handlers)
    agent.drained = agent.name in state.drained
    state.mail[agent].sync = True
    state.fleet = object()


def detach(state: State, link: Link) -> None:
    agent = _agent_on(state, link)
    if agent is not None:
        agent.link = None
        state.fleet = object()


def _agent_on(state: State, link: Link) -> Agent | None:
    agent = state.agents.get(link.hello.name)
    return agent if agent is not None and agent.link is link else None


def vouch(state: State, name: str, incarnation: str) -> None:
    agent = state.agents.get(name)
    if agent is not None and agent.incarnation == incarnation:
        agent.vouched = state.awake


def watch_silence(state: State) -> None:
    for agent in list(state.agents.values()):
        silence = state.awake - agent.heard
        if min(silence, state.awake - agent.vouched) > SILENCE_MS:
            lose(state, agent, f"its agent on {agent.name} was silent for {SILENCE_MS // 1000} s")
        elif silence > ANSWERS_MS and not agent.quiet:
            agent.quiet, state.fleet = True, object()


def lose(state: State, agent: Agent, reason: str) -> None:
    del state.agents[agent.name]
    state.fleet = object()
    if agent.link is not None:
        agent.link.close(Unavailable("this agent was given up for lost; it may attach again"))
        agent.link = None
    tasks, agent.tasks = agent.tasks, {}
    for task in tasks.values():
        state.unassign(task)
        # When it ended is not known, and time spent unheard is not the job's own running time.
        end_task(state, task, LOST, reason, task.started or state.now)
    for piece in agent.kept.values():
        piece.kept = 0
        state.changes.runs[piece] = None
        state.stirred[piece.fan] = None
        if not piece.collected:
            _lose_value(state, piece, reason)
    agent.kept.clear()


def _lose_value(state: State, piece: Piece, reason: str) -> None:
    """A task whose value was lost with its agent is itself lost: a reducer must not miss it silently."""
    if piece.state != SUCCEEDED:
        fans.collect(piece.fan, piece, None)
    elif piece.fan.stage == TASKS:
        piece.level.succeeded -= 1
        piece.number = 0
        piece.fan.live[piece] = None
        fans.piece_ended(state, piece, LOST, f"{reason} before its value was collected", piece.started, 0)


def end_task(state: State, task: Task, outcome: RunState, reason: str, started: int = 0) -> None:
    """Ends a task that has no assignment, with no word from an agent."""
    if isinstance(task, Piece):
        fans.piece_ended(state, task, outcome, reason, started, 0)
        return
    assert isinstance(task, Run)
    if task.fan is None:
        lifecycle.end_attempt(state, task, outcome, reason, started, 0, False)
    else:
        fans.doom(task.fan, outcome, reason)
        state.stirred[task.fan] = None


def take_report(state: State, link: Link, report: dispatch_pb2.Report) -> None:
    agent = _agent_on(state, link)
    if agent is None or report.epoch != state.epoch:
        return
    agent.heard = state.awake
    if agent.quiet:
        agent.quiet, state.fleet = False, object()
    for mapped in report.mapped:
        piece = agent.tasks.get(mapped.number)
        if isinstance(piece, Piece) and piece.fan.grid:
            grid.take_items(piece, mapped)
            state.stirred[piece.fan] = None
    if report.HasField("results"):
        _take_results(state, agent, report.results)
    for number, time in zip(report.started.number, report.started.time, strict=False):
        if task := agent.tasks.get(number):
            task.started = time
            if isinstance(task, Piece):
                task.state = RUNNING
                if not task.fan.started:
                    fans.begun(state, task.fan, time)
    agent.clock = report.time or agent.clock
    if report.HasField("status"):
        status = dispatch_pb2.Status.FromString(report.status.SerializeToString())  # lets the report go
        if (status.gate, status.stopping) != (agent.status.gate, agent.status.stopping):
            state.fleet = object()
        agent.status, agent.capacity, agent.background_capacity = (
            status,
            status.capacity,
            status.background_capacity,
        )
        state.stirred.update((fan, None) for fan in state.fans if fan.mappings)
    if report.batch:
        state.mail[agent].ack = report.batch
    if report.ping:
        state.mail[agent].pong = report.ping


def _take_results(state: State, agent: Agent, results: dispatch_pb2.Results) -> None:
    tasks, unassign, end_attempt = agent.tasks, state.unassign, lifecycle.end_attempt
    notes = {note.number: note for note in results.notes}
    lingering = {note.number for note in results.notes if note.lingering} if notes else set()
    returned: list[Task] = []
    columns = results.number, results.outcome, results.started, results.duration, results.has_output
    outcome: RunState
    for number, outcome, started, duration, has_output in zip(*map(list, columns), strict=False):  # type: ignore[arg-type]
        note = notes.get(number) if notes else None
        reason = "" if outcome == SUCCEEDED else (note and note.reason[:200]) or _REASONS.get(outcome, "")
        if lingering and number in lingering:
            lingering.remove(number)  # the same report may tell of its return too
            _linger(state, tasks.get(number), outcome, reason, started, has_output)
            continue
        task = tasks.pop(number, None)
        if task is None:
            kept = agent.kept.get(number)
            if kept is not None and not kept.collected:
                fans.collect(kept.fan, kept, note)
                state.stirred[kept.fan] = None
            continue
        unassign(task)
        if outcome == dispatch_pb2.OUTCOME_RETURNED:
            returned.append(task)
        elif type(task) is Run:
            end_attempt(state, task, outcome, reason, started, duration, has_output)
        elif isinstance(task, Piece):
            task.has_output = has_output
            fans.piece_ended(state, task, outcome, reason, started, duration, note, number)
    for task in reversed(returned):
        _take_back(state, task)


def _linger(
    state: State, task: Task | None, outcome: RunState, reason: str, started: int, has_output: bool
) -> None:
    if isinstance(task, Piece):
        task.lingering, task.has_output = True, has_output
        state.stirred[task.fan] = None
    elif isinstance(task, Run):
        lifecycle.linger(state, task, outcome, reason, started, has_output)


def _take_back(state: State, task: Task) -> None:
    task.agent = None
    state.changes.runs[task] = None
    if isinstance(task, Piece):
        fans.send_again(state, task)
    elif not task.job.record or (task.detail is not None and task.detail.stop):
        end_task(state, task, CANCELLED, DELETED)
    elif task.job.policy.fans:
        lifecycle.begin_attempt(state, state.run_of(task))
    else:
        state.enqueue(task, lifecycle.lane_for(state.run_of(task), task.job.lane), front=True)
