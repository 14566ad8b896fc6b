"""A worker process for isolated handlers. It loads no gRPC, and runs one task at a time.

The agent sends the handlers' sources, and then for each task a Work and any Feeds of a reducer. The worker
answers the sources with an error's text or "", and each task with any pieces of a Map and then a Done.
What a task logs or prints goes to the worker's own output, which the agent reads.
"""

import asyncio
import contextvars
import functools
import importlib
import io
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from tickwell.agent import values
from tickwell.agent.context import Context, gauges
from tickwell.agent.handlers import import_file, origin_of, registry
from tickwell.agent.task import DONE, PLAIN, Ending, Host, Spec, Task, TaskFailure
from tickwell.internal.v1.dispatch_pb2 import Assignment, Mapped

HEADER_BYTES = 8

# Whether this process is a worker, in which no agent may start.
inside = False

# Plain tuples, since pickle imports a class anew for every message that names it.
Work = tuple[str, tuple[str, int, bytes], tuple[int, str, str, int, int], bytes, int]
# The ending unless it is DONE, the gauges that the task set, and the seconds that it took.
Done = tuple[Ending | None, dict[str, float], float]


def frame(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(HEADER_BYTES) + data


def work_of(handler: str, task: Task) -> Work:
    host = task.spec.host
    return (
        handler,
        (host.name, host.log_level, task.spec.encoded),
        (task.number, task.job, task.params, task.uid, task.at),
        b"" if task.detail is PLAIN else task.detail.SerializeToString(),
        len(task.feeds),
    )


class _Host(Host):
    def log_written(self, task: Task) -> None:
        os.write(1, task.open_log().take()[1])


class _Stream(io.TextIOWrapper):
    def __init__(self, descriptor: int) -> None:
        raw = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)

    def __del__(self) -> None:
        """Leaves its buffer open, which a handler may have wrapped in a stream of its own."""


@functools.lru_cache(maxsize=256)
def _spec(server: str, log_level: int, encoded: bytes) -> Spec:
    host = _Host(server)
    host.log_level = log_level
    return Spec(host, encoded, "")


def main() -> None:
    global inside
    inside = True
    line = _open_line(int(sys.argv[1]))

    def receive() -> Any:
        return pickle.loads(line.read(int.from_bytes(line.read(HEADER_BYTES))))

    def send(message: object) -> None:
        line.write(frame(message))
        line.flush()

    try:
        for module, file in receive():
            _load(module, Path(file))
    except BaseException as error:
        send(f"{type(error).__name__}: {error}")
        return
    folder, output = os.open(".", getattr(os, "O_PATH", os.O_RDONLY)), os.dup(1)
    _tidy(folder, output)
    send("")
    with asyncio.Runner() as runner, suppress(EOFError):
        while True:
            done = contextvars.Context().run(_run, *_next_task(receive), send, runner)
            # First, so that what this prints, or dies of, counts for the task that caused it.
            _tidy(folder, output)
            send(done)
            gauges.clear()


def _open_line(descriptor: int) -> io.BufferedRWPair:
    # What a handler starts must not keep the line open once this process has died, nor answer in its place.
    os.set_inheritable(descriptor, False)
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, descriptor, inheritable=False))
    os.set_blocking(descriptor, True)
    return io.BufferedRWPair(io.FileIO(descriptor, "r"), io.FileIO(descriptor, "w", closefd=False))


def _tidy(folder: int, output: int) -> None:
    """Undoes what a task may have done that would trip the next, of whatever job, or show in its log."""
    signal.alarm(0)
    os.fchdir(folder)
    for name in ("stdout", "stderr"):
        with suppress(Exception):
            getattr(sys, name).flush()
            if type(getattr(sys, name)) is _Stream:
                continue
        setattr(sys, name, None)  # A stream of the task's own may close its descriptor as it goes.
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(output, descriptor)
        if getattr(sys, name) is None:
            setattr(sys, name, _Stream(descriptor))


def _load(module: str, file: Path) -> None:
    if module != "__main__" and origin_of(module) == file.resolve():
        importlib.import_module(module)
    else:
        import_file(file)


def _next_task(receive: Callable[[], Any]) -> tuple[str, Task]:
    handler, spec, (number, job, params, uid, at), detail, feeds = receive()
    task = Task(number, _spec(*spec), job, params, uid, at)
    if detail:
        task.detail = Assignment.FromString(detail)
        task.feeds = [receive() for _ in range(feeds)]
    return handler, task


def _run(handler: str, task: Task, send: Callable[[Mapped], None], runner: asyncio.Runner) -> Done:
    # The agent cuts the log, and counts what it drops.
    log = task.open_log()
    log.head_bytes = sys.maxsize

    def offer(_: Task, piece: Mapped) -> bool:
        send(piece)
        return True

    def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
        return runner.run(coroutine, context=contextvars.copy_context())

    began = time.monotonic()
    try:
        if handler not in registry:
            raise TaskFailure(f"importing its module does not declare handler {handler}: use @handler there")
        ending = values.settle(task, registry[handler].function(Context(task)), offer, run)
    except BaseException as error:
        ending = values.failure(task, error)
    log.close()
    return None if ending is DONE else ending, gauges, time.monotonic() - began
