"""Running a service's parts side by side.

A TaskGroup can swallow a cancellation that coincides with a child's failure, and a service then never stops.
"""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

CLEANUP_SECONDS = 10

_told: WeakSet[asyncio.Future[Any]] = WeakSet()


async def cancel(tasks: Collection[asyncio.Future[Any]]) -> None:
    """Cancels tasks and waits for them to end. One that is cleaning up already is left to it, for a while."""
    for task in tasks:
        if task not in _told:
            _told.add(task)
            task.cancel()
    while tasks and (stubborn := (await asyncio.wait(tasks, timeout=CLEANUP_SECONDS))[1]):
        for task in stubborn:
            task.cancel()
    for task in tasks:
        if not task.cancelled():
            task.exception()  # it no longer matters


async def first(main: Coroutine[Any, Any, T], *others: Coroutine[Any, Any, Any]) -> T:
    """Runs them together until one ends, cancels the rest, and returns or raises as that one did."""
    tasks: list[asyncio.Task[T]] = [asyncio.create_task(each) for each in (main, *others)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await cancel(tasks)
    return next(task for task in tasks if task in done).result()
