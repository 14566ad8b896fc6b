"""How a service's process runs: on uvloop, with a calm garbage collector, until it is told to stop."""

import asyncio
import gc
import logging
import os
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import uvloop

log = logging.getLogger(__name__)

T = TypeVar("T")

# Runs make many short-lived objects and few cycles, and a full collection walks every job.
_GC_THRESHOLDS = (50_000, 20, 100)


def run_service(main: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Runs `main(stop)`. SIGTERM or SIGINT sets `stop`; Ctrl-C after that ends the process at once."""

    async def run() -> T:
        stop = asyncio.Event()

        def on_signal(number: signal.Signals) -> None:
            if not stop.is_set():
                log.info("stopping on %s", number.name)
                stop.set()
            elif number is signal.SIGINT:
                os._exit(128 + number)

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, on_signal, number)
        return await main(stop)

    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    return uvloop.run(run())
