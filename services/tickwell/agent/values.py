"""What a handler returns or raises, turned into what can be sent. Worker processes use this too."""

import asyncio
import time
import traceback
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Iterator
from types import CoroutineType
from typing import Any

import orjson

from tickwell.agent.handlers import Map
from tickwell.agent.task import DONE, Ending, Task, TaskFailure
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.model import limits

PIECE_ITEMS = 5000
PIECE_BYTES = 256 * limits.KIB
OFFER_AGAIN_SECONDS = 0.005

# Takes a piece of a task's Map, or returns False if there is no room for it yet.
Offer = Callable[[Task, pb.Mapped], bool]

JSON_OPTIONS = orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
_OURS = __file__.removesuffix("values.py")


def settle(
    task: Task, value: Any, offer: Offer, run: Callable[[Coroutine[Any, Any, Any]], Any] = asyncio.run
) -> Ending:
    """The ending of a task whose action returned `value`, on a thread with no event loop."""
    if type(value) is CoroutineType:
        value = run(value)
    if not isinstance(value, Map):
        return result(value)
    if isinstance(value.items, AsyncIterable):
        run(send_map(task, value, offer))
        return DONE
    for piece in Pieces(task, value):
        while not offer(task, piece):
            time.sleep(OFFER_AGAIN_SECONDS)
    return DONE


async def send_map(task: Task, mapped: Map, offer: Offer) -> None:
    async for piece in Pieces(task, mapped):
        await send_piece(task, piece, offer)


async def send_piece(task: Task, piece: pb.Mapped, offer: Offer) -> None:
    while not offer(task, piece):
        await asyncio.sleep(OFFER_AGAIN_SECONDS)
    await asyncio.sleep(0)


def result(value: Any) -> Ending:
    if value is None:
        return DONE
    return value if type(value) is Ending else Ending(DONE.outcome, "", encode_result(value))


def encode_result(value: Any) -> str:
    try:
        data = orjson.dumps(value, option=JSON_OPTIONS)
    except TypeError as error:
        reason = "the result is not JSON: return dicts, lists, text and numbers"
        raise TaskFailure(reason, f"{reason} ({error})") from None
    if len(data) > limits.RESULT_BYTES:
        raise TaskFailure(
            f"the result is {len(data):,} bytes, over the limit of {limits.RESULT_BYTES:,}: "
            "store it elsewhere and return where"
        )
    return data.decode()


def failure(task: Task, error: BaseException) -> Ending:
    """The ending of a task that raised. The traceback goes to its log."""
    if isinstance(error, TaskFailure):
        reason, text = error.reason, error.error
    else:
        reason = f"the handler raised {type(error).__name__}"
        text, whole = _describe(error)
        task.open_log().write(whole.encode(errors="replace"))
    data = text.encode(errors="replace")
    if task.log and task.log.mask:
        data = task.log.mask.hide(data)
    text = data.decode(errors="replace")[: limits.TASK_ERROR_LENGTH]
    return Ending(pb.OUTCOME_FAILED, reason[: limits.REASON_LENGTH], "", text)


def _describe(error: BaseException) -> tuple[str, str]:
    """In short, and with its traceback."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_OURS):
        frames = frames.tb_next
    try:
        told = traceback.TracebackException(type(error), error, frames, compact=True)
        return "".join(told.format_exception_only()).strip(), "".join(told.format())
    except Exception:
        # Formatting runs the exception's own code, such as a __getattr__. The task has to end all the same.
        name = type(error).__name__
        return name, "".join([*traceback.format_tb(frames), name, "\n"])


class Pieces:
    """Cuts a Map into pieces, reading no further ahead than one piece, and within a run's limits."""

    def __init__(self, task: Task, mapped: Map) -> None:
        if not task.detail.grid:
            raise TaskFailure("the handler returned a Map outside a grid: set distribution: grid on the job")
        if not task.detail.may_map:
            raise TaskFailure("a prepare or reduce handler returned a Map: only a grid's tasks can map")
        self._task = task
        self._map = mapped
        self._items: list[bytes] = []
        self._offset = 0
        self._bytes = 0
        self._cut_at = PIECE_BYTES

    def __iter__(self) -> Iterator[pb.Mapped]:
        assert isinstance(self._map.items, Iterable)
        for item in self._map.items:
            if self._add(item):
                yield self._cut()
        if self._items or not self._offset:
            yield self._cut()

    async def __aiter__(self) -> AsyncIterator[pb.Mapped]:
        if not isinstance(self._map.items, AsyncIterable):
            for piece in self:
                yield piece
            return
        async for item in self._map.items:
            if self._add(item):
                yield self._cut()
        if self._items or not self._offset:
            yield self._cut()

    def _add(self, item: Any) -> bool:
        if self._task.stop:
            raise TaskFailure(self._task.stop_reason)
        items = self._items
        try:
            data = orjson.dumps(item, option=JSON_OPTIONS)
        except TypeError as error:
            reason = f"item {self._offset + len(items):,} of the Map is not JSON"
            raise TaskFailure(reason, f"{reason} ({error})") from None
        if len(data) > limits.ITEM_BYTES:
            raise TaskFailure(
                f"item {self._offset + len(items):,} of the Map is {len(data):,} bytes, over the limit of "
                f"{limits.ITEM_BYTES:,}: map keys or ranges, and let each task fetch its data"
            )
        items.append(data)
        self._bytes += len(data)
        return len(items) >= PIECE_ITEMS or self._bytes >= self._cut_at

    def _cut(self) -> pb.Mapped:
        if self._offset + len(self._items) > limits.GRID_TASKS:
            raise TaskFailure(
                f"the Map has more than {limits.GRID_TASKS:,} items, the most tasks of one run: "
                "give each task a batch of them"
            )
        if self._bytes > limits.RUN_MEMORY_BYTES:
            raise TaskFailure(
                f"the Map's items are over {limits.RUN_MEMORY_BYTES:,} bytes in all, the memory of one run: "
                "map keys or ranges, and let each task fetch its data"
            )
        piece = pb.Mapped(
            number=self._task.number,
            handler=self._map.handler,
            offset=self._offset,
            items=map(bytes.decode, self._items),
        )
        self._offset += len(self._items)
        self._items = []
        self._cut_at = self._bytes + PIECE_BYTES
        return piece
