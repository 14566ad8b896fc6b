"""An agent inside an existing application."""

import asyncio
import atexit
import logging
import os
import socket
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from tickwell.agent import worker
from tickwell.agent.handlers import handler_of, load_modules, registry
from tickwell.agent.loops import background_loop
from tickwell.agent.service import AgentOptions
from tickwell.model.errors import FailedPrecondition

log = logging.getLogger(__name__)


class Agent:
    """Runs handlers in this process: `with Agent():`, `async with Agent():`, or `start` and `stop`.

    It offers `handlers` or, by default, every function that is declared with `@handler` when it
    starts. The other keywords are the fields of `AgentOptions`, which mirror `tickwell agent`'s flags.
    Started from async code, it runs async handlers on that event loop; otherwise on one of its own.
    """

    def __init__(
        self,
        broker: str | Sequence[str] = (),
        *,
        handlers: Iterable[Callable[..., Any]] | None = None,
        tls_ca: Path | str | None = None,
        insecure: bool = False,
        **options: Any,
    ) -> None:
        if tls_ca or insecure:
            from tickwell.rpc.tls import Tls

            options["tls"] = Tls(ca=tls_ca, insecure=insecure)
        # The host's own name belongs to its `up` or its agent, and an application may have several processes.
        name = f"{socket.gethostname()}-{os.getpid()}"
        self.options = AgentOptions(**{"brokers": broker, "name": name, **options})
        self._handlers = None if handlers is None else {h.name: h for h in map(handler_of, handlers)}
        self._stop = asyncio.Event()
        self._running: Future[None] | None = None

    def start(self) -> None:
        """Returns once the agent has joined. Raises TickwellError if it is refused, or finds no broker."""
        ready = self._launch(None)
        try:
            ready.result()
        except BaseException:
            self._ask_to_stop()
            raise

    def stop(self) -> None:
        """Hands back what waits, and gives running tasks `grace` seconds. Safe to repeat."""
        self._ask_to_stop()
        self.wait()

    def wait(self) -> None:
        """Blocks until the agent has stopped. Raises if that was because it was refused."""
        if self._running:
            self._running.result()

    async def start_async(self) -> None:
        ready = self._launch(asyncio.get_running_loop())
        try:
            await asyncio.shield(asyncio.wrap_future(ready))
        except BaseException:
            self._ask_to_stop()
            raise

    async def stop_async(self) -> None:
        self._ask_to_stop()
        await self.wait_async()

    async def wait_async(self) -> None:
        if self._running:
            await asyncio.shield(asyncio.wrap_future(self._running))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        await self.start_async()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop_async()

    def _ask_to_stop(self) -> None:
        atexit.unregister(self.stop)
        if self._running:
            background_loop("links").call_soon_threadsafe(self._stop.set)

    def _launch(self, handler_loop: asyncio.AbstractEventLoop | None) -> Future[None]:
        if worker.inside:
            raise FailedPrecondition(
                "a worker process imports this file for its isolated handlers: start the agent under "
                '`if __name__ == "__main__":`'
            )
        if self._running and not self._running.done():
            raise FailedPrecondition(f"agent {self.options.name} is running already: stop it first")
        from tickwell.agent.runtime import Runtime, find_target

        target = find_target(self.options)
        load_modules(self.options.modules)
        handlers = dict(registry) if self._handlers is None else self._handlers
        ready: Future[None] = Future()
        self._stop = stop = asyncio.Event()

        async def run() -> None:
            try:
                await Runtime(self.options, target, handlers, handler_loop).run(
                    stop, lambda: ready.set_result(None)
                )
            except Exception as error:
                if ready.done():
                    log.error("agent %s has stopped: %s", self.options.name, error)
                    raise
                ready.set_exception(error)
            if not ready.done():
                ready.set_result(None)

        self._running = asyncio.run_coroutine_threadsafe(run(), background_loop("links"))
        if handler_loop is None:
            # An application that just ends would otherwise leave its running tasks to be declared lost.
            atexit.register(self.stop)
        return ready
