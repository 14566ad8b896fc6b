"""Waiting for something to become true, up to a deadline."""

import asyncio
import inspect
import time

from tickwell.model.errors import DeadlineExceeded, NotFound, Unavailable

# What a probe raises when the answer is "not yet".
NOT_YET = (AssertionError, NotFound, Unavailable, DeadlineExceeded)


class _Wait:
    def __init__(self, probe, timeout, what):
        self.last = None
        self._what = what or getattr(probe, "__qualname__", probe)
        self._timeout = timeout
        self._started = time.monotonic()

    def pause(self):
        """Longer as time passes, so that long waits leave the processor to what they wait for."""
        waited = time.monotonic() - self._started
        if waited > self._timeout:
            cause = self.last if isinstance(self.last, BaseException) else None
            raise AssertionError(
                f"waited {self._timeout} s for {self._what}; last saw {self.last!r}"
            ) from cause
        return min(0.2, 0.01 + waited / 10)


def eventually(probe, timeout=20, *, what="", ignore=NOT_YET):
    """Calls `probe` until it returns something true, and returns that."""
    __tracebackhide__ = True
    wait = _Wait(probe, timeout, what)
    while True:
        try:
            wait.last = probe()
            if wait.last:
                return wait.last
        except ignore as error:
            wait.last = error
        time.sleep(wait.pause())


async def async_eventually(probe, timeout=20, *, what="", ignore=NOT_YET):
    """The same on an event loop. `probe` may return an awaitable."""
    __tracebackhide__ = True
    wait = _Wait(probe, timeout, what)
    while True:
        try:
            wait.last = probe()
            if inspect.isawaitable(wait.last):
                wait.last = await wait.last
            if wait.last:
                return wait.last
        except ignore as error:
            wait.last = error
        await asyncio.sleep(wait.pause())
