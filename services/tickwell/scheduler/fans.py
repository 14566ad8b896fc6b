"""Runs with several tasks: prepare, then the tasks, then reduce.

Whatever happens to a piece only updates it and stirs its fan. `advance` alone moves a fan on, once a step and
from the state as it stands, so a reducer is started once however the last results arrive.
"""

from tickwell.internal.v1 import dispatch_pb2
from tickwell.model import limits
from tickwell.model.runs import (
    CANCELLED,
    FAILED,
    FAILURES,
    LOST,
    MISSED,
    QUEUED,
    SKIPPED,
    SUCCEEDED,
    TIMED_OUT,
)
from tickwell.model.times import format_duration
from tickwell.scheduler import grid, lifecycle, plans
from tickwell.scheduler.runs import CLOSED, PREPARE, REDUCE, TASKS, Fan, Piece, RunState
from tickwell.scheduler.state import State


def piece_ended(
    state: State,
    piece: Piece,
    outcome: RunState,
    reason: str,
    started: int,
    duration: int,
    note: dispatch_pb2.Note | None = None,
    number: int = 0,
) -> None:
    """Takes the outcome of a piece that has no assignment any more. `number` is the one that it had."""
    fan = piece.fan
    state.stirred[fan] = None
    if started and not fan.started:
        begun(state, fan, started)
    if not fan.grid:
        state.changes.runs[piece] = None
    if outcome == MISSED:
        doom(fan, MISSED, reason)
    elif outcome in FAILURES and piece.attempt <= fan.spec.task_retries and fan.verdict is None:
        state.retries.add(state.mono + fan.policy.backoff(piece.attempt), piece)
        piece.attempt += 1
        piece.agent = piece.lane = None
        grid.discard_items(piece)
        piece.started, piece.reason, piece.state = 0, reason, QUEUED
        piece.lingering = piece.has_output = False
        return
    del fan.live[piece]
    piece.state, piece.reason, piece.number, piece.lane = outcome, reason, CLOSED, None
    piece.started, piece.ended = started, started + duration if started else state.now
    piece.server = piece.agent.name if piece.agent else piece.home.route.server
    level = piece.level
    if outcome == SUCCEEDED:
        level.succeeded += 1
        if piece.mapping is not None:
            grid.adopt(piece)
    elif piece.failed:
        level.failed += 1
        if piece.depth and level.failed <= limits.FAILURES_ON_RECORD:
            fan.pieces.append(piece)
    grid.discard_items(piece)
    if fan.reduces and piece.stage == TASKS and fan.verdict is None:
        collect(fan, piece, note)
        if number and piece.agent is not None and not fan.grid:
            piece.agent.kept[number] = piece
            piece.kept = number


def send_again(state: State, piece: Piece) -> None:
    fan = piece.fan
    del fan.live[piece]
    fan.unsent.appendleft(piece)
    state.stirred[fan] = None


def begun(state: State, fan: Fan, started: int) -> None:
    fan.started = started
    state.changes.runs[fan.run] = None
    if fan.timeout:
        fan.deadline = state.mono + fan.timeout - min(max(0, state.now - started), fan.timeout)


def collect(fan: Fan, piece: Piece, note: dispatch_pb2.Note | None) -> None:
    """Keeps an ended piece's value, or its error, for the reducer."""
    ok, level = piece.state == SUCCEEDED, piece.level
    value = (note.value if note else "") if ok else (note and note.error) or piece.reason
    level.index.append(piece.index)
    level.ok.append(ok)
    level.value.append(value)
    piece.collected = True
    fan.bytes += len(value) + grid.OVERHEAD_BYTES


def drop_plan(state: State, fan: Fan) -> None:
    """Undoes an attempt that no agent has seen, so that it can begin again under a changed job."""
    for piece in fan.pieces:
        piece.lane = None
    del state.fans[fan]
    fan.dissolve()


def doom(fan: Fan, outcome: RunState, reason: str) -> None:
    if fan.verdict is None:
        fan.verdict = outcome, reason


def watch_timeouts(state: State) -> None:
    for fan in state.fans:
        if fan.deadline and state.mono >= fan.deadline and fan.verdict is None:
            doom(fan, TIMED_OUT, f"still running after its timeout of {format_duration(fan.timeout)}")
            state.stirred[fan] = None


def advance(state: State) -> None:
    stirred, state.stirred = state.stirred, {}
    for fan in stirred:
        if fan in state.fans:
            _advance(state, fan)


def _advance(state: State, fan: Fan) -> None:
    detail = fan.run.details()
    if detail.stop:
        doom(fan, detail.stop, detail.stop_reason)
    if fan.bytes > limits.RUN_MEMORY_BYTES:
        size = limits.RUN_MEMORY_BYTES // limits.MIB
        doom(fan, FAILED, f"its items and results passed {size} MiB: pass references, not the data itself")
    if fan.grid:
        state.changes.runs[fan.run] = None  # for the counts of its levels
        if excess := grid.excess(fan):
            doom(fan, FAILED, excess)
    while fan.verdict is None:
        if not fan.staged:
            if state.leaving and fan.grid and not fan.made:
                return
            plans.begin_stage(state, fan)
        # After a takeover, agents have yet to send again the values that they keep for the reducer.
        missing = fan.uncollected()
        if missing and fan.stage == REDUCE and fan.unsent:
            if all(piece.kept for piece in missing):
                return
            doom(fan, LOST, "a task's value was lost with both its agent and the scheduler")
            break
        cap = fan.spec.max_parallel or limits.GRID_TASKS
        while fan.unsent and len(fan.live) < cap:
            piece = fan.unsent.popleft()
            fan.live[piece] = None
            state.enqueue(piece, piece.home)
        if fan.mappings:
            grid.release(state, fan, cap)
        if (
            fan.live
            or fan.run.lane is not None
            or (fan.stage == TASKS and any(piece.kept for piece in missing))
        ):
            return
        _end_stage(state, fan)
    _wind_up(state, fan)


def _end_stage(state: State, fan: Fan) -> None:
    pieces = [piece for piece in fan.pieces if piece.stage == fan.stage and not piece.depth]
    if pieces and all(piece.state == SKIPPED for piece in pieces):
        doom(fan, SKIPPED, pieces[0].reason)
    elif pieces and pieces[0].state != SUCCEEDED and (fan.stage != TASKS or fan.grid):
        role = {PREPARE: "prepare", TASKS: "the root task", REDUCE: "reduce"}[fan.stage]
        doom(fan, _as_failure(pieces[0].state), f"{role} ({pieces[0].level.name}): {pieces[0].reason}")
    elif fan.stage == REDUCE:
        doom(fan, *_outcome(fan))
    else:
        fan.stage = TASKS if fan.stage == PREPARE else REDUCE
        fan.staged = False
        state.changes.runs[fan.run] = None


def _as_failure(outcome: RunState) -> RunState:
    return outcome if outcome in FAILURES else FAILED


def _outcome(fan: Fan) -> tuple[RunState, str]:
    levels = fan.task_levels()
    total, failed = sum(level.total for level in levels), sum(level.failed for level in levels)
    if not failed:
        return SUCCEEDED, ""
    first = next(piece for piece in fan.pieces if piece.stage == TASKS and piece.failed)
    where = f" on {first.server}" if first.server else ""
    reason = f"{failed:,} of {total:,} tasks failed; the first{where}: {first.reason}"
    if fan.spec.tolerate_failures:
        return SUCCEEDED, reason
    return (_as_failure(first.state), first.reason) if total == 1 else (FAILED, reason)


def _wind_up(state: State, fan: Fan) -> None:
    """Stops what is left of an attempt whose outcome is known, and ends it once nothing of it runs."""
    assert fan.verdict is not None
    run = fan.run
    run.lane = None
    fan.mappings.clear()
    fan.live.update(dict.fromkeys(fan.unsent))
    fan.unsent.clear()
    for piece in list(fan.live):
        if piece.agent is None:
            piece_ended(state, piece, CANCELLED, "its run ended first", 0, 0)
        elif not fan.cancelled:
            state.mail[piece.agent].cancel.append(piece.number)
    if not fan.cancelled:
        fan.cancelled = True
        state.changes.runs[run] = None
    outcome, reason = fan.verdict
    result = fan.result()
    has_output = result is not None and result.has_output
    if fan.live:
        if all(piece.lingering for piece in fan.live):
            lifecycle.linger(state, run, outcome, reason, fan.started, has_output)
        return
    del state.fans[fan]
    for piece in fan.pieces:
        if piece.agent is not None and piece.kept:
            del piece.agent.kept[piece.kept]
            state.mail[piece.agent].release.append(piece.kept)
    duration = max(0, state.now - fan.started) if fan.started else 0
    lifecycle.end_attempt(state, run, outcome, reason, fan.started, duration, has_output)
    fan.dissolve()
