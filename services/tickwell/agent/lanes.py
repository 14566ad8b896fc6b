"""The workers: threads and coroutines that take one task after another from the pool.

A worker runs tasks back to back for a slice of time and then steps back, so that the links get the
interpreter and the loop. One more worker is always on its way while tasks wait, in case the others
block; if none does, two or three workers run everything.

A worker starts with no context variables, and leaves as soon as a task has set one.
"""

import asyncio
import contextvars
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from tickwell.agent import values
from tickwell.agent.context import Context
from tickwell.agent.handlers import Map
from tickwell.agent.loops import call_on
from tickwell.agent.pool import Pool, clock
from tickwell.agent.task import DONE, PLAIN, THREAD, Ending, Task

log = logging.getLogger(__name__)

SLICE_MS = 2.0

# Sends off what a task produced, and gives the ending to report.
Finish = Callable[[Task, Ending], Ending]


class Threads:
    def __init__(self, pool: Pool, finish: Finish) -> None:
        self._pool = pool
        self._finish = finish
        self._idle: list[threading.Lock] = []
        # Held from when a thread is woken until it looks for a task.
        self._waking = threading.Lock()
        self._closed = False

    def wake(self) -> None:
        if self._closed or not self._waking.acquire(False):
            return
        try:
            self._idle.pop().release()
        except IndexError:
            try:
                threading.Thread(target=self._work, name="tickwell-pool", daemon=True).start()
            except RuntimeError as error:
                self._waking.release()
                log.warning(
                    "tasks wait for a thread (%s): lower --pool-size, or raise the limit on threads", error
                )

    def interrupt(self, task: Task) -> None:
        """A thread cannot be interrupted. What runs on it watches `task.stop`."""

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().release()

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while not self._closed:
            self._waking.release()
            variables = contextvars.Context()
            variables.run(self._stint, variables)
            self._idle.append(bell)
            self._pool.rouse()
            if not self._closed:
                bell.acquire()

    def _stint(self, variables: contextvars.Context) -> None:
        pool, advance, finish = self._pool, self._pool.advance, self._finish
        # Only a thread that has used its slice up steps back; one that was blocked keeps nobody waiting.
        spent = time.thread_time() + SLICE_MS / 2000
        while not variables and time.thread_time() < spent and (task := pool.begin(THREAD)):
            until = task.started + SLICE_MS
            while task is not None:
                try:
                    value = task.spec.call(Context(task))
                    ending = DONE if value is None else values.settle(task, value, pool.offer)
                except BaseException as error:
                    ending = values.failure(task, error)
                if ending is not DONE or task.log is not None or task.detail is not PLAIN:
                    ending = finish(task, ending)
                task = advance(task, ending, THREAD, 0 if variables else until)


class Coroutines:
    def __init__(self, pool: Pool, finish: Finish, lane: int, loop: asyncio.AbstractEventLoop) -> None:
        self._pool = pool
        self._finish = finish
        self._lane = lane
        self._loop = loop
        self._workers: set[asyncio.Task[None]] = set()
        self._waking = False
        self._until = 0.0

    def wake(self) -> None:
        if not self._waking:
            self._waking = True
            call_on(self._loop, self._recruit)

    def interrupt(self, task: Task) -> None:
        call_on(self._loop, lambda: task.worker and task.worker.cancel())

    def close(self) -> None:
        """Workers leave by themselves when there is nothing to take."""

    def _recruit(self) -> None:
        """Doubles the workers in each turn of the loop for as long as all of them wait in handlers."""
        self._waking = False
        wanted = self._pool.startable(self._lane)
        if wanted and not self._workers and clock() < self._until + SLICE_MS:
            # The loop lets go of the interpreter too briefly for the links' thread to take it.
            time.sleep(1e-5)
        self._until = clock() + SLICE_MS
        for _ in range(min(wanted, len(self._workers) + 1)):
            variables = contextvars.Context()
            self._workers.add(self._loop.create_task(self._stint(variables), context=variables))

    async def _stint(self, variables: contextvars.Context) -> None:
        pool, advance, finish, lane = self._pool, self._pool.advance, self._finish, self._lane
        worker = asyncio.current_task()
        assert worker
        cancelling = worker.cancelling
        task = pool.begin(lane)
        while task is not None:
            task.worker = worker
            try:
                value = await task.spec.call(Context(task))
                if value is None:
                    ending = DONE
                elif isinstance(value, Map):
                    await values.send_map(task, value, pool.offer)
                    ending = DONE
                else:
                    ending = values.result(value)
            except BaseException as error:
                # Only the interpreter, as it discards this coroutine, runs it outside its task.
                if asyncio.current_task(self._loop) is not worker:
                    raise
                ending = values.failure(task, error)
            task.worker = None
            if ending is not DONE or task.log is not None or task.detail is not PLAIN:
                ending = finish(task, ending)
            # A cancellation that is still pending must not land in the next task.
            task = advance(task, ending, lane, 0 if variables or cancelling() else self._until)
        self._workers.discard(worker)
        pool.rouse()
