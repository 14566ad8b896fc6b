"""A worker process for isolated handlers. It loads no gRPC, and runs one task at a time.

The agent sends the handlers' sources, and then a Work for each task. The worker answers the first
with an error's text or "", and each Work with any pieces of a Map and then a Done. What a task logs
or prints goes to the worker's own output, which the agent reads.
"""

import asyncio
import contextvars
import importlib
import io
import os
import pickle
import sys
from collections.abc import Coroutine
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from tickwell.agent import values
from tickwell.agent.context import Context, gauges
from tickwell.agent.handlers import import_file, origin_of, registry
from tickwell.agent.task import Ending, Host, Spec, Task, TaskFailure
from tickwell.internal.v1.dispatch_pb2 import Assignment, Feed, Mapped

# Whether this process is a worker, in which no agent may start.
inside = False


class Work(NamedTuple):
    handler: str
    server: str
    log_level: int
    spec: bytes
    detail: bytes
    feeds: list[bytes]
    # The arguments of Task, but for its spec.
    number: int
    job: str
    params: str
    uid: int
    at: int


class Done(NamedTuple):
    ending: Ending
    gauges: dict[str, float]


class _Host(Host):
    def log_written(self, task: Task) -> None:
        os.write(1, task.open_log().take()[1])


def main() -> None:
    global inside
    inside = True
    agent = Connection(int(sys.argv[1]))
    # What a handler starts must not keep the line open once this process has died.
    os.set_inheritable(agent.fileno(), False)
    try:
        for module, file in agent.recv():
            _load(module, Path(file))
    except BaseException as error:
        agent.send(f"{type(error).__name__}: {error}")
        return
    agent.send("")
    folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
    with asyncio.Runner() as runner, suppress(EOFError):
        while True:
            done = contextvars.Context().run(_run, pickle.loads(agent.recv_bytes()), agent, runner)
            agent.send_bytes(pickle.dumps(done))
            _tidy(folder)


def _tidy(folder: int) -> None:
    """Undoes what a task may have done that would trip the next, of whatever job."""
    gauges.clear()
    os.fchdir(folder)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if getattr(getattr(sys, name), "closed", False):
            raw = io.FileIO(descriptor, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, errors="backslashreplace", write_through=True))


def _load(module: str, file: Path) -> None:
    if module != "__main__" and origin_of(module) == file.resolve():
        importlib.import_module(module)
    else:
        import_file(file)


def _run(work: Work, agent: Connection, runner: asyncio.Runner) -> Done:
    host = _Host(work.server)
    host.log_level = work.log_level
    task = Task(work.number, Spec(host, work.spec, ""), work.job, work.params, work.uid, work.at)
    # The agent cuts the log, and counts what it drops.
    log = task.open_log()
    log.head_bytes = sys.maxsize
    if work.detail:
        task.detail = Assignment.FromString(work.detail)
        task.feeds = [Feed.FromString(feed) for feed in work.feeds]

    def offer(_: Task, piece: Mapped) -> bool:
        agent.send(piece)
        return True

    def run(coroutine: Coroutine[Any, Any, Any]) -> Any:
        return runner.run(coroutine, context=contextvars.copy_context())

    try:
        if work.handler not in registry:
            raise TaskFailure(
                f"importing its module does not declare handler {work.handler}: use @handler there"
            )
        ending = values.settle(task, registry[work.handler].function(Context(task)), offer, run)
    except BaseException as error:
        ending = values.failure(task, error)
    log.close()
    return Done(ending, gauges)
