"""Isolated handlers: warm worker processes, each lent to one task at a time, from the links' loop.

Starting a worker costs as much as thousands of quick tasks, so a task first waits a moment for one
to come free. Workers are therefore as many as the tasks' durations call for, and at most the pool's size.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress

from tickwell.agent.context import Context, gauge
from tickwell.agent.handlers import Handler
from tickwell.agent.task import DONE, Ending, TaskFailure
from tickwell.agent.values import Offer, send_piece
from tickwell.agent.worker import work_of
from tickwell.agent.worker_line import Worker, ignore
from tickwell.internal.v1.dispatch_pb2 import Mapped
from tickwell.model.errors import LimitExceeded

WAIT_SECONDS = 0.05
# Handlers that take less than this on average wait for the processor, which more workers would only crowd.
QUICK_SECONDS = 0.001
IDLE_SECONDS = 300
CORES = os.cpu_count() or 1


class Workers:
    def __init__(self, handlers: Iterable[Handler], offer: Offer) -> None:
        self._sources = sorted({(handler.module, handler.file) for handler in handlers if handler.isolated})
        self._offer = offer
        self._loop = asyncio.get_running_loop()
        self._starting: set[asyncio.Task[None]] = set()
        # Every worker that has a process, and those of them that no task has.
        self._all: set[Worker] = set()
        self._idle: list[Worker] = []
        self._waiting: deque[asyncio.Future[Worker]] = deque()
        self._reviewing = False
        # How much less than QUICK_SECONDS each the handlers have taken since the last review, in all.
        self._quickness = 0.0

    async def run(self, handler: str, ctx: Context) -> Ending:
        task = ctx._task
        try:
            worker = await self._borrow()
        except asyncio.CancelledError:
            return DONE  # it was stopped, which decides its ending
        try:
            worker.write = lambda data: task.open_log().write(data)
            worker.send(work_of(handler, task))
            if task.feeds:
                await worker.send_all(task.feeds)
            while type(message := await worker.receive()) is Mapped:
                await send_piece(task, message, self._offer)
        except (Exception, asyncio.CancelledError):
            await self._discard(worker)
            raise TaskFailure(f"its worker process ended: {worker.child.verdict()}") from None
        ending, gauges, seconds = message
        self._quickness += QUICK_SECONDS - seconds
        self._give(worker)
        for name, value in gauges.items():
            with suppress(LimitExceeded):
                gauge(name, value)
        return ending or DONE

    def warm(self) -> None:
        if self._sources:
            self._start_another()

    def trim(self) -> None:
        """Ends the workers that have long been idle, but for one, and notices those that have died."""
        stale = [worker for worker in self._idle[:-1] if time.monotonic() - worker.idle_since > IDLE_SECONDS]
        # A dead worker's line stays open if C code in it has forked.
        for worker in {*stale, *(worker for worker in self._all if worker.dead)}:
            self._discard(worker)

    async def close(self) -> None:
        """Once every task has been told to stop."""
        for start in self._starting:
            start.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        await asyncio.gather(*map(self._discard, self._all))

    async def _borrow(self) -> Worker:
        while self._idle:
            if not (worker := self._idle.pop()).dead:
                return worker
            self._discard(worker)
        turn: asyncio.Future[Worker] = self._loop.create_future()
        self._waiting.append(turn)
        if len(self._all) < CORES and len(self._starting) < min(CORES, len(self._waiting)):
            self._start_another()
        if not self._reviewing:
            self._review_later()
        try:
            return await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                with suppress(ValueError):
                    self._waiting.remove(turn)
            elif not turn.exception():
                self._give(turn.result())
            raise

    def _review_later(self) -> None:
        self._reviewing, self._quickness = bool(self._waiting), 0
        if self._waiting:
            self._loop.call_later(WAIT_SECONDS, self._review, self._waiting[-1])

    def _review(self, turn: asyncio.Future[Worker]) -> None:
        """Starts more workers if a task has waited all this while, and for slow handlers."""
        if not turn.done() and self._quickness <= 0:
            for _ in range(min(CORES, len(self._waiting)) - len(self._starting)):
                self._start_another()
        self._review_later()

    def _start_another(self) -> None:
        self._starting.add(start := asyncio.create_task(self._start()))
        start.add_done_callback(self._starting.remove)

    async def _start(self) -> None:
        worker, said = None, deque[bytes](maxlen=4)
        try:
            self._all.add(worker := await Worker.start())
            worker.write = said.append
            worker.send(self._sources)
            if not (fault := await worker.receive()):
                self._give(worker)
                return
        except (EOFError, OSError) as error:
            fault = repr(error)
            if worker:
                worker.child.drain(said.append)
                fault = b"".join(said)[-1000:].decode(errors="replace") or fault
        if worker:
            self._discard(worker)
        if turn := self._next_turn():
            reason = "a worker process could not start, or could not import the handlers"
            turn.set_exception(TaskFailure(reason, f"{reason}: {fault}"))

    def _next_turn(self) -> asyncio.Future[Worker] | None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                return turn
        return None

    def _give(self, worker: Worker) -> None:
        worker.write = ignore
        if turn := self._next_turn():
            turn.set_result(worker)
        else:
            worker.idle_since = time.monotonic()
            self._idle.append(worker)

    def _discard(self, worker: Worker) -> asyncio.Future[None]:
        if worker in self._idle:
            self._idle.remove(worker)
        ended = worker.end()
        ended.add_done_callback(lambda _: self._all.discard(worker))
        return ended
