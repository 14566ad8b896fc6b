"""Lets many concurrent callers share one slow check."""

import asyncio
from collections.abc import Awaitable, Callable


class Rounds:
    """Runs `action` one round at a time. Each caller is served by a round that starts after its call."""

    def __init__(self, action: Callable[[], Awaitable[None]]) -> None:
        self._action = action
        self._waiting: list[asyncio.Future[None]] = []
        self._task: asyncio.Task[None] | None = None

    def next(self) -> asyncio.Future[None]:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        return waiter

    async def _run(self) -> None:
        while self._waiting:
            served, self._waiting = self._waiting, []
            fault = None
            try:
                await self._action()
            except Exception as error:
                fault = error
            for waiter in served:
                if waiter.done():
                    continue
                if fault is None:
                    waiter.set_result(None)
                else:
                    waiter.set_exception(fault)
