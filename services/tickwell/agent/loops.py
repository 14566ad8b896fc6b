"""Event loops on threads of their own, shared by all the agents of a process."""

import asyncio
import logging
import threading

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


def _run(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio lets these out of any task that a handler creates. The handler is told too.
            log.warning("a task that a handler created raised %r", error)
