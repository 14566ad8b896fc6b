"""A task as the agent holds it, and what like tasks share."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from tickwell.agent.logs import TaskLog
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.model.runs import RunId
from tickwell.v1.job_pb2 import Job

if TYPE_CHECKING:
    import asyncio

    from tickwell.agent.context import Context

# Lanes: where a task runs. All of them draw on the same slots.
THREAD: Final = 0
HANDLER_LOOP: Final = 1
LINK_LOOP: Final = 2
LANES: Final = (THREAD, HANDLER_LOOP, LINK_LOOP)

# The detail of every task that is the first attempt of a one-task occurrence.
PLAIN: Final = pb.Assignment()


class Action(NamedTuple):
    lane: int
    call: Callable[["Context"], Any]
    # Whether it is the user's code in this process, which nothing can force to stop.
    lingers: bool = True
    # For a job that sets none.
    timeout: int = 0


class Ending(NamedTuple):
    """How a task ended. `reason` is journaled, so it holds none of the user's data."""

    outcome: int = pb.OUTCOME_SUCCEEDED
    reason: str = ""
    # JSON, or empty for null.
    value: str = ""
    error: str = ""
    has_output: bool = False


DONE: Final = Ending()


class TaskFailure(Exception):
    """Fails a task with a reason of the agent's own, and no traceback."""

    def __init__(self, reason: str, error: str = "") -> None:
        super().__init__(reason, error)
        self.reason = reason
        self.error = error or reason


class Host:
    """The process that tasks run in. This one runs nothing, which is all that the core needs."""

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.log_level = logging.INFO

    def action(self, job: Job, handler: str) -> Action:
        return Action(THREAD, lambda ctx: None)

    def log_written(self, task: "Task") -> None:
        """Called from any thread when a task's log has something new to take."""
        sys.stderr.write(task.open_log().take()[1].decode(errors="replace"))


class Spec:
    """An encoded job, parsed once. `handler`, if given, replaces the job's action."""

    __slots__ = ("call", "encoded", "host", "job", "lane", "lingers", "priority", "timeout")

    def __init__(self, host: Host, encoded: bytes, handler: str) -> None:
        self.host = host
        self.encoded = encoded
        self.job = Job.FromString(encoded)
        self.priority = self.job.priority
        self.lane, self.call, self.lingers, timeout = host.action(self.job, handler or self.job.handler)
        self.timeout = self.job.timeout.ToMilliseconds() or timeout


class Task:
    """One assignment. Its times are the agent's monotonic clock, in ms."""

    # Defaults live on the class, since most tasks never differ and each store costs every task.
    detail: pb.Assignment = PLAIN
    feeds: Sequence[pb.Feed] = ()
    background = False
    # The outcome that it has been told to stop with, why, and when.
    stop: int = 0
    stop_reason = ""
    stopped_at = 0.0
    # Whether the holder has been told that it started, and that it lingers.
    announced = False
    lingering = False
    # Nobody will release its value; nobody wants its result at all.
    released = False
    disowned = False
    log: TaskLog | None = None
    # The coroutine that runs it, while one does.
    worker: "asyncio.Task[None] | None" = None

    def __init__(self, number: int, spec: Spec, job: str, params: str, uid: int, at: int) -> None:
        self.number = number
        self.spec = spec
        self.job = job
        self.params = params
        self.uid = uid
        self.at = at
        self.started = 0.0
        self.ended = 0.0

    @property
    def run_id(self) -> str:
        return str(RunId(self.uid, self.at, self.detail.seq))

    def open_log(self) -> TaskLog:
        if self.log is None:
            host = self.spec.host
            self.log = TaskLog(self.job, host.log_level, lambda: host.log_written(self))
        return self.log
