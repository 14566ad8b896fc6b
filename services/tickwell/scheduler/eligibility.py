"""Which agents a lane's tasks may go to, and if there are none, why."""

from collections.abc import Callable

from tickwell.scheduler.fleet import OPEN, REDIRECT, Agent
from tickwell.scheduler.lanes import EVERY_AGENT, Lane, Pin
from tickwell.scheduler.state import State


def judge(state: State, lane: Lane) -> None:
    """Sets the lane's agents, in order of preference, and its reason if none of them is open."""
    if lane.judged is state.fleet:
        return
    lane.judged = state.fleet
    route = lane.route
    able, reason = _able(state, lane)
    agents = [agent for agent in able if agent.gate(route) != REDIRECT]
    if route.local and not route.width:
        home = [agent for agent in agents if agent.name == state.name and not route.servers]
        agents = home or agents[:1]
    lane.agents = agents
    lane.gates = {agent: agent.gate(route) for agent in agents}
    lane.open = frozenset(agent for agent in agents if lane.gates[agent] == OPEN)
    lane.gated = bool(able) and not lane.open
    if lane.gated:
        closed = (agents or able)[0]
        reason = closed.gate_reason()
        lane.gated = not closed.status.stopping  # a restart is an outage, not a gate
    elif len(agents) < route.width and able:
        reason = f"needs {route.width} agents and {len(agents)} can run it: start more, or lower instances"
    lane.reason = reason
    if able and len(able) >= route.width:
        lane.stranded_at = None
        lane.noticed.clear()
    elif lane.stranded_at is None:
        lane.stranded_at = state.awake


def _able(state: State, lane: Lane) -> tuple[list[Agent], str]:
    route, app = lane.route, lane.app.name
    names = (route.server,) if route.pin is not Pin.NONE else route.servers
    agents = [state.agents[name] for name in names or sorted(state.agents) if name in state.agents]
    where = f" on {', '.join(names)}" if names else ""
    labels = ", ".join(f"{key}={value}" for key, value in route.labels)
    if route.handler:
        unable = f"has handler {route.handler}: start one with a --module that defines it"
    else:
        unable = f"allows {route.allow} jobs: start one with --allow {route.allow}"
    tests: tuple[tuple[Callable[[Agent], bool], str], ...] = (
        (lambda agent: agent.serves(app), "is connected: start one with `tickwell agent`"),
        (lambda agent: agent.has_labels(route), f"has the labels {labels}: start one with --label"),
        (lambda agent: agent.can_run(route), unable),
    )
    for test, lack in tests:
        agents = [agent for agent in agents if test(agent)]
        if not agents:
            return [], f"no agent of app {app}{where} {lack}"
    return agents, ""


def plan(state: State, lane: Lane) -> bool:
    """Whether the runs in a lane with a width can be given their agents now."""
    route = lane.route
    # Until an agent has reported, its gate is not known.
    if state.settling or not all(agent.status.pool_size for agent in lane.agents):
        return False
    if route.width == EVERY_AGENT:
        return bool(route.servers or lane.agents)
    return len(lane.agents) >= route.width
