"""Isolated handlers: warm worker processes, each lent to one thread of the pool for one task.

Starting a worker costs as much as thousands of quick tasks, so a task first waits a moment for one
to come free. Workers are therefore as many as the tasks' durations call for, and at most the pool's size.
"""

import os
import pickle
import queue
import select
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

from tickwell.agent.children import POLL_MS, Child, clean_environment, python_command
from tickwell.agent.context import Context, gauge
from tickwell.agent.handlers import Handler
from tickwell.agent.task import DONE, Ending, Task, TaskFailure
from tickwell.agent.values import OFFER_AGAIN_SECONDS, Offer
from tickwell.agent.worker import Done, Work
from tickwell.model.errors import LimitExceeded

WAIT_SECONDS = 0.05
IDLE_SECONDS = 300
CORES = os.cpu_count() or 1


class _Worker:
    def __init__(self) -> None:
        self.line, theirs = Pipe()
        with theirs:
            command = shlex.join(python_command("tickwell.agent.worker", theirs.fileno()))
            self.child = Child(f"exec {command}", clean_environment(), keep=[theirs.fileno()])
        self.child.poller.register(self.line, select.POLLIN)
        self.idle_since = 0.0

    def receive(self, write: Callable[[bytes], None], stopped: Callable[[], object]) -> Any:
        """The next message, or None once stopped. Raises EOFError or OSError if the worker has died."""
        child, line = self.child, self.line.fileno()
        while not stopped():
            ready = child.poller.poll(POLL_MS)
            if any(descriptor == line for descriptor, _ in ready):
                message = pickle.loads(self.line.recv_bytes())
                child.drain(write)
                return message
            if ready:
                child.drain(write)
            elif child.process.poll() is not None:
                raise EOFError
        return None

    def end(self, write: Callable[[bytes], None] = lambda data: None) -> None:
        self.child.poller.unregister(self.line)
        self.line.close()
        self.child.end(write)
        self.child.close(write)


class Workers:
    def __init__(self, handlers: Iterable[Handler], offer: Offer) -> None:
        self._sources = sorted({(handler.module, handler.file) for handler in handlers if handler.isolated})
        self._offer = offer
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._waiting: deque[queue.SimpleQueue[_Worker | TaskFailure]] = deque()
        self._starting = 0
        self._alive = 0
        self._closed = False

    def run(self, handler: str, ctx: Context) -> Ending:
        task = ctx._task
        if (worker := self._borrow(task)) is None:
            return DONE
        host, feeds = task.spec.host, [feed.SerializeToString() for feed in task.feeds]
        shared = (
            handler,
            host.name,
            host.log_level,
            task.spec.encoded,
            task.detail.SerializeToString(),
            feeds,
        )
        work = Work(*shared, task.number, task.job, task.params, task.uid, task.at)

        def write(data: bytes) -> None:
            task.open_log().write(data)

        with suppress(EOFError, OSError):
            worker.line.send_bytes(pickle.dumps(work))
            while (message := worker.receive(write, lambda: task.stop)) is not None:
                if isinstance(message, Done):
                    self._give(worker)
                    with suppress(LimitExceeded):
                        for name, value in message.gauges.items():
                            gauge(name, value)
                    return message.ending
                while not self._offer(task, message):
                    time.sleep(OFFER_AGAIN_SECONDS)
        self._discard(worker, write)
        raise TaskFailure(f"its worker process ended: {worker.child.verdict()}")

    def warm(self) -> None:
        if self._sources:
            with self._lock:
                self._start_another()

    def trim(self) -> None:
        """Ends the workers that have long been idle, but for one."""
        with self._lock:
            stale = [
                worker for worker in self._idle[:-1] if time.monotonic() - worker.idle_since > IDLE_SECONDS
            ]
            del self._idle[: len(stale)]
        for worker in stale:
            threading.Thread(target=self._discard, args=(worker,), daemon=True).start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, self._idle = self._idle, []
        for worker in idle:
            self._discard(worker)

    def _borrow(self, task: Task) -> _Worker | None:
        """None if the task is stopped first."""
        turn: queue.SimpleQueue[_Worker | TaskFailure] = queue.SimpleQueue()
        with self._lock:
            while self._idle:
                worker = self._idle.pop()
                if worker.child.process.poll() is None:
                    return worker
                threading.Thread(target=self._discard, args=(worker,), daemon=True).start()
            self._waiting.append(turn)
            if self._alive < CORES and self._starting < len(self._waiting):
                self._start_another()
        while True:
            try:
                given = turn.get(timeout=WAIT_SECONDS)
            except queue.Empty:
                with self._lock:
                    if task.stop and turn in self._waiting:
                        self._waiting.remove(turn)
                        return None
                    if self._starting < min(CORES, len(self._waiting)):
                        self._start_another()
                continue
            if isinstance(given, TaskFailure):
                raise given
            return given

    def _start_another(self) -> None:
        threading.Thread(target=self._start, name="tickwell-worker-start", daemon=True).start()
        self._starting += 1
        self._alive += 1

    def _start(self) -> None:
        worker, said = None, deque[bytes](maxlen=4)
        try:
            worker = _Worker()
            worker.line.send(self._sources)
            fault = worker.receive(said.append, lambda: self._closed)
        except (EOFError, OSError) as error:
            fault = b"".join(said)[-1000:].decode(errors="replace") or repr(error)
        with self._lock:
            self._starting -= 1
            self._alive -= worker is None
            if fault and self._waiting:
                reason = "a worker process could not start, or could not import the handlers"
                self._waiting.popleft().put(TaskFailure(reason, f"{reason}: {fault}"))
        if worker:
            (self._give if fault == "" else self._discard)(worker)

    def _give(self, worker: _Worker) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().put(worker)
                return
            if not self._closed:
                worker.idle_since = time.monotonic()
                self._idle.append(worker)
                return
        self._discard(worker)

    def _discard(self, worker: _Worker, write: Callable[[bytes], None] = lambda data: None) -> None:
        worker.end(write)
        with self._lock:
            self._alive -= 1
