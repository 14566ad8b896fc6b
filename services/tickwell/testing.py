"""Test handlers with no server.

    assert run_handler(switch, params={"device": 17}).value == "on"
    assert run_grid(split_orders, reduce=total).value == 200

Params, items and results pass through JSON, as they do in a cluster. Handlers run one at a time, in this
process, isolated ones too. In an async test, await `run_handler_async` and `run_grid_async` instead.
"""

import asyncio
import inspect
import itertools
import logging
from collections import deque
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypedDict, Unpack, cast

import orjson

from tickwell.agent.context import Context, Result, sample_context
from tickwell.agent.handlers import Map, handler_of, registry
from tickwell.agent.task import TaskFailure
from tickwell.agent.values import encode_result
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, LimitExceeded

__all__ = ["Outcome", "context", "run_grid", "run_grid_async", "run_handler", "run_handler_async"]

Handler: TypeAlias = Callable[[Context], Any]

context = sample_context


class RunFacts(TypedDict, total=False):
    """What `ctx` says of the run."""

    job: str
    params: Any
    attempt: int
    scheduled_at: datetime
    server: str


class TaskFacts(RunFacts, total=False):
    """And of one task."""

    item: Any
    index: int
    count: int
    results: list[Result]
    cancelled: bool


@dataclass
class Outcome:
    value: Any = None
    """What the handler returned, or of a grid the reducer. A Map stays a Map."""
    log: str = ""
    """What was written to `ctx.log`."""
    results: list[Result] = field(default_factory=list)
    """Of a grid: every task, the root included, as the reducer saw them."""

    @property
    def ok(self) -> bool:
        """Whether no task of the grid failed."""
        return all(result.ok for result in self.results)


def run_handler(handler: Handler, **facts: Unpack[TaskFacts]) -> Outcome:
    """Calls one handler, async or plain. What it raises is raised here."""
    return asyncio.run(run_handler_async(handler, **facts))


def run_grid(
    root: Handler, *, reduce: Handler | None = None, prepare: Handler | None = None, **facts: Unpack[RunFacts]
) -> Outcome:
    """Runs `prepare`, the root, every task that a Map calls for, and then `reduce`.

    A mapped task that raises becomes a failed result. What the other three raise is raised here.
    """
    return asyncio.run(run_grid_async(root, reduce=reduce, prepare=prepare, **facts))


async def run_handler_async(handler: Handler, **facts: Unpack[TaskFacts]) -> Outcome:
    outcome = Outcome()
    outcome.value = await _call(handler, facts, outcome)
    return outcome


async def run_grid_async(
    root: Handler, *, reduce: Handler | None = None, prepare: Handler | None = None, **facts: Unpack[RunFacts]
) -> Outcome:
    outcome, run = Outcome(), cast(TaskFacts, {"scheduled_at": datetime.now(UTC), **facts})
    if prepare:
        await _call(prepare, run, outcome)
    waiting = deque([(root, 0, run)])
    while waiting:
        handler, depth, task = waiting.popleft()
        level, index, children = handler_of(handler).name, task.get("index", 0), []
        try:
            value = await _call(handler, task, outcome)
            if isinstance(value, Map):
                mapped, children, value = value.handler, await _items(value), None
        except Exception as error:
            if not depth:
                raise
            outcome.results.append(Result(level, index, False, None, f"{type(error).__name__}: {error}"))
            continue
        outcome.results.append(Result(level, index, True, value))
        if not depth:
            outcome.value = value
        if children and (
            depth >= limits.GRID_DEPTH
            or len(outcome.results) + len(waiting) + len(children) > limits.GRID_TASKS
        ):
            raise LimitExceeded(
                f"a grid has at most {limits.GRID_DEPTH} levels and {limits.GRID_TASKS:,} tasks"
            )
        for place, item in enumerate(children):
            waiting.append(
                (_find(mapped), depth + 1, run | TaskFacts(item=item, index=place, count=len(children)))
            )
    if reduce:
        outcome.value = await _call(reduce, run | TaskFacts(results=outcome.results), outcome)
    return outcome


async def _call(handler: Handler, facts: TaskFacts, outcome: Outcome) -> Any:
    ctx = sample_context(**facts)
    ctx.log.addHandler(_Recorder(outcome))
    # A plain handler gets a thread with no loop, as in an agent.
    value = handler(ctx) if inspect.iscoroutinefunction(handler) else await asyncio.to_thread(handler, ctx)
    if inspect.isawaitable(value):
        value = await value
    return value if isinstance(value, Map) else _through_json(value)


class _Recorder(logging.Handler):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self._outcome = outcome

    def emit(self, record: logging.LogRecord) -> None:
        self._outcome.log += self.format(record) + "\n"


async def _items(mapped: Map) -> list[Any]:
    if isinstance(mapped.items, AsyncIterable):
        return [_through_json(item) async for item in mapped.items]
    return [_through_json(item) for item in itertools.islice(mapped.items, limits.GRID_TASKS + 1)]


def _through_json(value: Any) -> Any:
    try:
        return orjson.loads(encode_result(value))
    except TaskFailure as failure:
        raise InvalidArgument(failure.error, reason="BAD_RESULT") from None


def _find(name: str) -> Handler:
    if name not in registry:
        raise InvalidArgument(f"a Map names {name}, which no agent would find; mark it with @handler")
    return registry[name].function
