"""How one agent is picked among those that a task may go to."""

import random
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from zlib import crc32

from tickwell.scheduler.fleet import Agent
from tickwell.scheduler.lanes import Lane
from tickwell.v1 import job_pb2


def picks(lane: Lane, room: dict[Agent, int], seed: int) -> Iterator[Agent]:
    """Yields an agent for one task after another, each at most as often as it has room."""
    agents = [agent for agent in room if room[agent] > 0]
    selection = lane.route.selection
    if selection == job_pb2.SELECTION_FIRST:
        return (agent for agent in agents for _ in range(room[agent]))
    if selection == job_pb2.SELECTION_BEST_HEALTH:
        return _by_health(agents, room, lane)
    if selection == job_pb2.SELECTION_RANDOM:
        return _at_random(agents, room, random.Random(seed))
    return _in_turn(list(room), room, lane)


def _in_turn(agents: list[Agent], room: dict[Agent, int], lane: Lane) -> Iterator[Agent]:
    left = sum(max(0, free) for free in room.values())
    while left:
        agent = agents[lane.turn % len(agents)]
        lane.turn += 1
        if room[agent] > 0:
            room[agent] -= 1
            left -= 1
            yield agent


def _at_random(agents: list[Agent], room: dict[Agent, int], chance: random.Random) -> Iterator[Agent]:
    while agents:
        agent = chance.choice(agents)
        room[agent] -= 1
        if not room[agent]:
            agents.remove(agent)
        yield agent


def _by_health(agents: list[Agent], room: dict[Agent, int], lane: Lane) -> Iterator[Agent]:
    """Health comes once a second, so each task that an agent is given counts against it at once."""
    lane.turn += 1
    heap = []
    for place, agent in enumerate(agents):
        cost = 1 / (2 ** (agent.status.health or 5) * max(1, agent.status.pool_size))
        heap.append(((len(agent.tasks) + 1) * cost, (place - lane.turn) % len(agents), cost, agent))
    heapify(heap)
    while heap:
        load, place, cost, agent = heap[0]
        room[agent] -= 1
        if room[agent]:
            heapreplace(heap, (load + cost, place, cost, agent))
        else:
            heappop(heap)
        yield agent


def by_hash(agents: list[Agent], key: str) -> list[Agent]:
    """Rendezvous order: when an agent comes or goes, only its own keys move."""
    point = crc32(key.encode())

    def weight(agent: Agent) -> int:
        mixed = (point ^ agent.salt << 16) * 0x9E3779B97F4A7C15 & 0xFFFFFFFFFFFFFFFF
        return (mixed ^ mixed >> 29) * 0xBF58476D1CE4E5B9 & 0xFFFFFFFFFFFFFFFF

    return sorted(agents, key=weight, reverse=True)
