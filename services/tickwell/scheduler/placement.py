"""Gives queued tasks to agents: fairly among apps, then by priority and due time."""

from bisect import bisect_right
from collections import defaultdict

from tickwell.model.runs import FAILED, MISSED, SKIPPED
from tickwell.model.times import format_duration
from tickwell.scheduler import eligibility, selection
from tickwell.scheduler.fleet import OPEN, SKIP, Agent
from tickwell.scheduler.lanes import Lane, Pin
from tickwell.scheduler.runs import Piece, Task
from tickwell.scheduler.state import State, Verdict
from tickwell.v1 import job_pb2

ALL = 1 << 30
# The agents that some lanes share, and whether for background tasks.
Crew = tuple[frozenset[Agent], bool]


def place(state: State, budget: int) -> list[Verdict]:
    """Assigns about `budget` tasks at most. Returns the tasks that cannot run."""
    verdicts: list[Verdict] = []
    full: set[Crew] = set()
    contenders = {
        app: sorted((lane for lane in lanes if lane.queue and not lane.route.width), key=_urgency)
        for app, lanes in state.busy.items()
    }
    while contenders and budget > 0:
        for app in sorted(contenders, key=lambda app: app.running):
            lanes = contenders[app]
            peers = lanes[: bisect_right(lanes, _rank(lanes[0]), key=_rank)] if len(lanes) > 1 else lanes
            ways = len(contenders) * len(peers)
            going = []
            for lane in peers:
                moved = _serve(state, lane, budget, ways, full, verdicts)
                budget -= moved
                if moved and lane.queue:
                    going.append(lane)
            lanes[: len(peers)] = sorted(going, key=_urgency) if going else ()
            if not lanes:
                del contenders[app]
            if going:  # among apps with as much running, the one served last goes last
                state.busy[app] = state.busy.pop(app)
    for app, busy in list(state.busy.items()):
        for lane in [lane for lane in busy if not lane.queue]:
            del busy[lane]
            if lane.stranded_at is not None:
                lane.stranded_at = lane.judged = None
        if not busy:
            del state.busy[app]
    if budget <= 0:
        state.unplaced = True
    return verdicts


def _rank(lane: Lane) -> tuple[int, bool]:
    return -lane.route.priority, lane.background


def _urgency(lane: Lane) -> tuple[int, bool, int]:
    return *_rank(lane), lane.queue[0].at


def take(lane: Lane, count: int) -> list[Task]:
    """Takes up to `count` entries off the lane, and returns the tasks that still belong there."""
    queue = lane.queue
    if count >= len(queue):
        entries = list(queue)
        queue.clear()
    else:
        entries = [queue.popleft() for _ in range(count)]
    return [task for task in dict.fromkeys(entries) if task.lane is lane and not task.number]


def _serve(state: State, lane: Lane, budget: int, ways: int, full: set[Crew], verdicts: list[Verdict]) -> int:
    """Deals out the lane's share of the room that its agents have. Returns how many entries left it."""
    eligibility.judge(state, lane)
    route, agents, before = lane.route, lane.agents, len(lane.queue)
    if not agents:
        _unpin(state, lane, verdicts)
        return before - len(lane.queue)
    gates = lane.gates
    if not lane.open:
        if all(gate == SKIP for gate in gates.values()):
            verdicts += (Verdict(task, SKIPPED, lane.reason) for task in take(lane, budget))
        return before - len(lane.queue)
    if (lane.open, lane.background) in full:
        return 0
    room = {agent: agent.room(lane) for agent in agents}
    free = sum(room[agent] for agent in lane.open if room[agent] > 0)
    if not free:
        full.add((lane.open, lane.background))
    if lane.app.settings.max_running:
        free = min(free, lane.app.settings.max_running - lane.app.running)
    if free <= 0 or budget <= 0:
        return 0
    tasks = take(lane, max(1, min(free, budget) // ways))
    if route.deadline:
        tasks = _in_time(state, lane, tasks, verdicts)
    for agent, share in _deal(state, lane, tasks, room, gates).items():
        if gates[agent] == SKIP:
            verdicts += (Verdict(task, SKIPPED, agent.gate_reason()) for task in share)
            continue
        fits = max(0, agent.room(lane)) if gates[agent] == OPEN else 0
        if len(share) > fits:
            wait_for = lane.app.lane(route._replace(pin=Pin.SOFT, server=agent.name))
            for task in share[fits:]:
                state.enqueue(task, wait_for)
            share = share[:fits]
        if share:
            assign(state, agent, lane, share)
    return before - len(lane.queue)


def _deal(
    state: State, lane: Lane, tasks: list[Task], room: dict[Agent, int], gates: dict[Agent, int]
) -> dict[Agent, list[Task]]:
    if len(lane.agents) == 1:
        return {lane.agents[0]: tasks}
    shares: defaultdict[Agent, list[Task]] = defaultdict(list)
    if lane.route.selection == job_pb2.SELECTION_HASH:
        for task in tasks:
            key = task.job.key + task.item if isinstance(task, Piece) else task.job.key
            shares[selection.by_hash(lane.agents, key)[0]].append(task)
        return shares
    # A gated agent keeps its turn: its share waits for it, or is skipped.
    room |= {agent: len(tasks) for agent, gate in gates.items() if gate != OPEN}
    seed = state.now ^ state.counters.next_number << 20
    for task, agent in zip(tasks, selection.picks(lane, room, seed), strict=False):
        shares[agent].append(task)
    return shares


def _in_time(state: State, lane: Lane, tasks: list[Task], verdicts: list[Verdict]) -> list[Task]:
    late = {task: None for task in tasks if is_late(state, task)}
    verdicts += (Verdict(task, MISSED, too_late(lane.route.deadline, "")) for task in late)
    return [task for task in tasks if task not in late]


def is_late(state: State, task: Task) -> bool:
    """Whether a queued task is past the start deadline of a run of which nothing has started."""
    deadline = task.lane.route.deadline if task.lane else 0
    if not deadline or (isinstance(task, Piece) and task.fan.started):
        return False
    return state.now > state.run_of(task).due + deadline


def too_late(deadline: int, cause: str) -> str:
    return f"not started within start_deadline ({format_duration(deadline)})" + (
        f": {cause}" if cause else ""
    )


def _unpin(state: State, lane: Lane, verdicts: list[Verdict]) -> None:
    """Deals with tasks that are bound to a server that cannot take them."""
    route = lane.route
    if route.pin is Pin.SOFT:
        home = lane.app.lane(route._replace(pin=Pin.NONE, server=""))
        for task in reversed(take(lane, ALL)):
            state.enqueue(task, home, front=True)
        state.unplaced = True
        return
    if route.pin is Pin.NONE:
        return
    if route.pin is Pin.DISTINCT:
        for task in [task for task in lane.queue if task.lane is lane and not task.number]:
            assert isinstance(task, Piece)
            _move_apart(state, task, lane)
    agent = state.agents.get(route.server)
    away = agent is not None and (agent.link is None or agent.quiet)  # it may yet come back, or be restarted
    gone = lane.stranded_at is not None and not away and not state.settling
    if route.pin is Pin.OPTIONAL and (gone or lane.gated):
        verdicts += (Verdict(task, SKIPPED, lane.reason) for task in take(lane, ALL))
    elif gone:
        verdicts += (Verdict(task, FAILED, lane.reason) for task in take(lane, ALL))


def _move_apart(state: State, piece: Piece, lane: Lane) -> None:
    anywhere = lane.app.lane(lane.route._replace(pin=Pin.NONE, server=""))
    eligibility.judge(state, anywhere)
    taken = {other.home.route.server for other in piece.fan.pieces}
    if agent := next((agent for agent in anywhere.agents if agent.name not in taken), None):
        piece.home = lane.app.lane(lane.route._replace(server=agent.name))
        state.enqueue(piece, piece.home)
        state.changes.runs[piece] = None
        state.unplaced = True


def assign(state: State, agent: Agent, lane: Lane, tasks: list[Task]) -> None:
    first = state.counters.next_number
    state.counters.next_number = first + len(tasks)
    held, changed = agent.tasks, state.changes.runs
    for number, task in enumerate(tasks, first):
        task.number = number
        task.agent = agent
        held[number] = task
        changed[task] = None
    lane.app.running += len(tasks)
    if lane.background:
        agent.background += len(tasks)
    state.mail[agent].tasks[lane.background].extend(tasks)
