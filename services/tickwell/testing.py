"""Test handlers with no server.

    assert run_handler(switch, params={"device": 17}).value == "on"
    assert run_grid(split_orders, reduce=total).value == 200

Params, items and results pass through JSON, as they do in a cluster. Handlers run one at a time, in this
process, isolated ones too. In an async test, await `run_handler_async` and `run_grid_async` instead.
"""

import asyncio
import inspect
import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, TypeAlias, TypedDict, Unpack, cast

import orjson

from tickwell.agent import values
from tickwell.agent.context import Context, Result
from tickwell.agent.handlers import Map, handler_of, registry
from tickwell.agent.task import DONE, Host, Spec, Task, TaskFailure
from tickwell.internal.v1.dispatch_pb2 import OUTCOME_CANCELLED, Assignment, Feed, Mapped
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, LimitExceeded

__all__ = ["Outcome", "context", "run_grid", "run_grid_async", "run_handler", "run_handler_async"]

Handler: TypeAlias = Callable[[Context], Any]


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


def context(
    *,
    job: str = "default/test",
    params: Any = None,
    item: Any = None,
    index: int = 0,
    count: int = 1,
    attempt: int = 1,
    scheduled_at: datetime | None = None,
    server: str = "test",
    results: Iterable[Result] = (),
    cancelled: bool = False,
) -> Context:
    """A context with no agent behind it, to call a handler with. Its log goes to `sys.stderr`."""
    at = round((scheduled_at or datetime.now(UTC)).timestamp() * 1000)
    task = Task(1, Spec(Host(server), b"", ""), job, _encode(params), 1, at)
    task.detail = Assignment(attempt=attempt, task=index, index=index, count=count, item=_encode(item))
    task.feeds = [
        Feed(level=r.level, index=[r.index], ok=[r.ok], value=[_encode(r.value) if r.ok else r.error])
        for r in results
    ]
    task.stop = OUTCOME_CANCELLED if cancelled else 0
    return Context(task)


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
    ctx = _recorded(facts, outcome)
    # A plain handler gets a thread with no loop, as in an agent.
    value = handler(ctx) if inspect.iscoroutinefunction(handler) else await asyncio.to_thread(handler, ctx)
    if inspect.isawaitable(value):
        value = await value
    with _refusals():
        outcome.value = value if isinstance(value, Map) else json.loads(values.encode_result(value))
    return outcome


async def run_grid_async(
    root: Handler, *, reduce: Handler | None = None, prepare: Handler | None = None, **facts: Unpack[RunFacts]
) -> Outcome:
    outcome, run = Outcome(), cast(TaskFacts, {"scheduled_at": datetime.now(UTC), **facts})
    if prepare:
        await _grid_task(prepare, _recorded(run, outcome), may_map=False)
    waiting = deque([(root, 0, run)])
    while waiting:
        handler, depth, task = waiting.popleft()
        level, index = handler_of(handler).name, task.get("index", 0)
        try:
            value, pieces = await _grid_task(handler, _recorded(task, outcome), may_map=True)
        except Exception as error:
            if not depth:
                raise
            outcome.results.append(Result(level, index, False, None, f"{type(error).__name__}: {error}"))
            continue
        outcome.results.append(Result(level, index, True, value))
        if not depth:
            outcome.value = value
        children = [json.loads(item) for piece in pieces for item in piece.items]
        if children and (
            depth >= limits.GRID_DEPTH
            or len(outcome.results) + len(waiting) + len(children) > limits.GRID_TASKS
        ):
            raise LimitExceeded(
                f"a grid has at most {limits.GRID_DEPTH} levels and {limits.GRID_TASKS:,} tasks"
            )
        for place, item in enumerate(children):
            child = run | TaskFacts(item=item, index=place, count=len(children))
            waiting.append((_find(pieces[0].handler), depth + 1, child))
    if reduce:
        ctx = _recorded(run | TaskFacts(results=outcome.results), outcome)
        outcome.value, _ = await _grid_task(reduce, ctx, may_map=False)
    return outcome


async def _grid_task(handler: Handler, ctx: Context, *, may_map: bool) -> tuple[Any, list[Mapped]]:
    """The value and the pieces of the Map, which is read as an agent reads it: where the handler ran."""
    task, pieces, ending = ctx._task, list[Mapped](), DONE
    task.detail.grid, task.detail.may_map = True, may_map

    def offer(_: Task, piece: Mapped) -> bool:
        pieces.append(piece)
        return True

    with _refusals():
        if not inspect.iscoroutinefunction(handler):
            ending = await asyncio.to_thread(lambda: values.settle(task, handler(ctx), offer))
        elif isinstance(value := await handler(ctx), Map):
            await values.send_map(task, value, offer)
        else:
            ending = values.result(value)
    return json.loads(ending.value or "null"), pieces


def _recorded(facts: TaskFacts, outcome: Outcome) -> Context:
    ctx = context(**facts)
    ctx.log.addHandler(_Recorder(outcome))
    return ctx


class _Recorder(logging.Handler):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self._outcome = outcome

    def emit(self, record: logging.LogRecord) -> None:
        self._outcome.log += self.format(record) + "\n"


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except TaskFailure as failure:
        raise InvalidArgument(failure.error, reason="BAD_RESULT") from None


def _encode(value: Any) -> str:
    return "" if value is None else orjson.dumps(value, option=values.JSON_OPTIONS).decode()


def _find(name: str) -> Handler:
    if name not in registry:
        raise InvalidArgument(f"a Map names {name}, which no agent would find; mark it with @handler")
    return registry[name].function
