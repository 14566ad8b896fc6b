"""Running a service's parts side by side.

A TaskGroup can swallow a cancellation that coincides with a child's failure, and a service then never stops.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Collection, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from weakref import WeakSet

log = logging.getLogger(__name__)

T = TypeVar("T")

CLEANUP_SECONDS = 10

_told: WeakSet[asyncio.Future[Any]] = WeakSet()


async def cancel(tasks: Collection[asyncio.Future[Any]], *, patient: bool = False) -> None:
    """Cancels tasks and waits for them to end. One that is cleaning up already is left to it.

    Unless `patient`, a clean-up that drags on is cancelled in its turn.
    """
    timeout = None if patient else CLEANUP_SECONDS
    for task in tasks:
        if task not in _told:
            _told.add(task)
            task.cancel()
    while tasks and (stubborn := (await asyncio.wait(tasks, timeout=timeout))[1]):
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


class Stopped(Exception):
    """The service was told to stop."""


class Parts:
    """A service's long-lived tasks. The failure of one, or `stop`, ends whatever goes through `watch`."""

    def __init__(self, stop: asyncio.Event) -> None:
        self._stop = stop
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(
        self, *parts: Coroutine[Any, Any, None], stop: asyncio.Event | None = None, patient: bool = False
    ) -> AsyncIterator[None]:
        """Runs parts during the block. They are then told through their `stop`, or with none cancelled."""
        tasks = {asyncio.create_task(part) for part in parts}
        self._tasks |= tasks
        try:
            yield
        finally:
            self._tasks -= tasks
            stopping = [task for task in tasks if not task.done()]
            try:
                if stop:
                    stop.set()
                    await asyncio.wait(tasks)
            finally:
                await cancel(tasks, patient=patient)
            for task in stopping:
                if not task.cancelled() and task.exception():
                    log.warning("a part of the service failed as it stopped: %s", task.exception())

    async def watch(self, awaited: Awaitable[T]) -> T:
        """Awaits something, unless a part fails first, or the service is told to stop."""
        wanted, stop = asyncio.ensure_future(awaited), asyncio.create_task(self._stop.wait())
        try:
            while True:
                for task in self._tasks:
                    if task.done():
                        task.result()
                if stop.done():
                    raise Stopped
                if wanted.done():
                    return wanted.result()
                alive = (task for task in self._tasks if not task.done())
                await asyncio.wait({wanted, stop, *alive}, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel({wanted, stop})
