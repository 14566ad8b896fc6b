"""Event loops on threads of their own, which all the agents of a process share, and calls into a loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from contextlib import suppress

import uvloop

log = logging.getLogger(__name__)

_lock = threading.Lock()
_loops: dict[str, asyncio.AbstractEventLoop] = {}


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    with _lock:
        if name not in _loops:
            _loops[name] = uvloop.new_event_loop()
            threading.Thread(target=_run, args=(_loops[name],), name=f"tickwell-{name}", daemon=True).start()
        return _loops[name]


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[[], object]) -> None:
    """From any thread. Does nothing if the loop has closed, as it may under a thread that lingers."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback)


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio lets these out of any task that a handler creates. The handler is told too.
            log.warning("a task that a handler created raised %r", error)
