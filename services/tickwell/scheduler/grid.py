"""The memory grid: the items that tasks map, kept as text and made into tasks only as agents have room."""

from tickwell.internal.v1 import dispatch_pb2
from tickwell.model import limits
from tickwell.scheduler import lifecycle
from tickwell.scheduler.lanes import Lane
from tickwell.scheduler.runs import Fan, Mapping, Piece
from tickwell.scheduler.state import State
from tickwell.v1 import job_pb2

OVERHEAD_BYTES = 64  # of one string in a list
MAX_AHEAD = 20_000


def take_items(piece: Piece, mapped: dispatch_pb2.Mapped) -> None:
    """Sets aside part of a running task's Map. It takes effect only if the task succeeds."""
    fan = piece.fan
    if fan.verdict is not None:
        return
    mapping = piece.mapping = piece.mapping or Mapping(mapped.handler, piece.depth + 1)
    items = mapped.items[mapping.count - mapped.offset :]  # a piece may come again after a reconnect
    mapping.items.extend(items)
    mapping.count += len(items)
    size = sum(map(len, items)) + OVERHEAD_BYTES * len(items)
    mapping.bytes += size
    fan.bytes += size


def discard_items(piece: Piece) -> None:
    if piece.mapping is not None:
        piece.fan.bytes -= piece.mapping.bytes
        piece.mapping = None


def adopt(piece: Piece) -> None:
    fan, mapping = piece.fan, piece.mapping
    assert mapping is not None
    piece.mapping = None
    if fan.verdict is None:
        fan.level(mapping.handler).total += mapping.count
        if mapping.count:
            fan.mappings.append(mapping)
            fan.depth = max(fan.depth, mapping.depth)


def excess(fan: Fan) -> str:
    """The limit that a grid has passed, if any."""
    if fan.depth > limits.GRID_DEPTH:
        return (
            f"its maps went over {limits.GRID_DEPTH} levels deep: does a handler map to itself without end?"
        )
    if sum(level.total for level in fan.task_levels()) > limits.GRID_TASKS:
        return f"it mapped over {limits.GRID_TASKS:,} tasks: give each task more items"
    return ""


def release(state: State, fan: Fan, cap: int) -> None:
    """Queues a little more than the agents can take. The newest Map goes first, which keeps few items."""
    room = sum(agent.background_capacity for agent in state.agents.values())
    wanted = min(cap, room + room // 4 + 16, MAX_AHEAD) - len(fan.live)
    while wanted > 0 and fan.mappings:
        mapping = fan.mappings[-1]
        items, level, lane = mapping.items, fan.level(mapping.handler), _lane(fan, mapping.handler)
        first = mapping.count - len(items)
        for index in range(first, first + min(wanted, len(items))):
            piece = Piece(fan, level, lane, index, mapping.count)
            piece.item, piece.depth = items.popleft(), mapping.depth
            fan.bytes -= len(piece.item) + OVERHEAD_BYTES
            fan.live[piece] = None
            state.enqueue(piece, lane)
            wanted -= 1
        if not items:
            fan.mappings.pop()


def _lane(fan: Fan, handler: str) -> Lane:
    lane = lifecycle.lane_for(fan.run, fan.policy.lane)
    return lane.app.lane(
        lane.route._replace(
            handler=handler,
            selection=job_pb2.SELECTION_ROUND_ROBIN,
            deadline=0,
            background=True,
            shuns_gates=True,
        )
    )
