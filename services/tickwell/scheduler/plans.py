"""Which tasks each stage of a run has, and where they may go."""

from itertools import islice

from tickwell.scheduler import eligibility, lifecycle, placement, selection
from tickwell.scheduler.lanes import EVERY_AGENT, Lane, Pin
from tickwell.scheduler.runs import PREPARE, TASKS, Fan, Piece, Run
from tickwell.scheduler.state import State
from tickwell.v1 import job_pb2


def begin_stage(state: State, fan: Fan) -> None:
    fan.staged = True
    lane = stage_lane(fan)
    if fan.stage != TASKS:
        if lane.route.handler:
            _add(state, fan, [lane])
    elif lane.route.width:
        state.enqueue(fan.run, lane)  # until `widen` finds it enough agents
    elif fan.spec.shards:
        _add(state, fan, [lane] * len(fan.spec.shards))
    else:
        _add(state, fan, [lane])


def stage_lane(fan: Fan) -> Lane:
    lane = lifecycle.lane_for(fan.run, fan.policy.lane)
    route = lane.route
    if fan.stage == TASKS and not fan.grid:
        route = route._replace(background=fan.run.job.lane.background)
    if fan.stage != TASKS:
        handler = fan.spec.prepare if fan.stage == PREPARE else fan.spec.reduce
        route = route._replace(handler=handler, allow="", width=0)
    if fan.stage != PREPARE and (fan.stage != TASKS or fan.spec.prepare):
        route = route._replace(deadline=0, shuns_gates=route.shuns_gates or fan.stage != TASKS)
    return lane.app.lane(route)


def pinned(lane: Lane, server: str) -> Lane:
    """The lane for a task of this stage that is bound to a server."""
    if not lane.route.width:
        return lane
    pin = Pin.DISTINCT
    if lane.route.width == EVERY_AGENT:
        pin = Pin.HARD if lane.route.servers else Pin.OPTIONAL
    return lane.app.lane(lane.route._replace(pin=pin, server=server, width=0))


def make_piece(fan: Fan, lane: Lane, index: int, count: int) -> Piece:
    level = fan.level(lane.route.handler or fan.policy.level)
    level.total += 1
    piece = Piece(fan, level, lane, index, count)
    if fan.stage == TASKS and fan.spec.shards:
        piece.item = fan.spec.shards[index]
    fan.pieces.append(piece)
    return piece


def _add(state: State, fan: Fan, lanes: list[Lane]) -> None:
    for index, lane in enumerate(lanes):
        piece = make_piece(fan, lane, index, len(lanes))
        fan.unsent.append(piece)
        state.changes.runs[piece] = None
    state.changes.runs[fan.run] = None


def widen(state: State) -> None:
    """Cuts the runs that wait for several agents into one task for each, where those can be had."""
    for lane in [lane for lanes in state.busy.values() for lane in lanes if lane.route.width]:
        eligibility.judge(state, lane)
        if eligibility.plan(state, lane):
            for run in placement.take(lane, placement.ALL):
                assert isinstance(run, Run) and run.fan is not None
                run.lane = None
                _add(state, run.fan, [pinned(lane, name) for name in _servers(state, lane, run)])
                state.stirred[run.fan] = None


def _servers(state: State, lane: Lane, run: Run) -> list[str]:
    route = lane.route
    if route.width == EVERY_AGENT:
        return list(route.servers) or [agent.name for agent in lane.agents]
    if route.selection == job_pb2.SELECTION_HASH:
        agents = iter(selection.by_hash(lane.agents, run.job.key))
    else:
        agents = selection.picks(lane, dict.fromkeys(lane.agents, 1), state.now ^ run.job.uid << 20)
    return [agent.name for agent in islice(agents, route.width)]
