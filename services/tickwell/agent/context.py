"""What a handler is told of its task. Nothing is worked out until it is asked for."""

import json
import logging
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, LimitExceeded

if TYPE_CHECKING:
    from tickwell.agent.task import Task
    from tickwell.internal.v1.dispatch_pb2 import Feed

gauges: dict[str, float] = {}


def gauge(name: str, value: float | None) -> None:
    """Publishes a number that flows read as `gauge("name")`, until it is set again. None withdraws it."""
    if value is None:
        gauges.pop(name, None)
        return
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= limits.NAME_LENGTH):
        raise InvalidArgument(f"{name!r} is not text of 1 to {limits.NAME_LENGTH} characters", field="name")
    if not math.isfinite(value):
        raise InvalidArgument(f"gauge {name} is {value}; give a finite number", field="value")
    if name not in gauges and len(gauges) >= limits.AGENT_GAUGES:
        raise LimitExceeded(f"an agent has at most {limits.AGENT_GAUGES} gauges; set an unused one to None")
    gauges[name] = float(value)


class Result(NamedTuple):
    """What became of one task of the run, as its reducer sees it."""

    level: str
    index: int  # type: ignore[assignment]
    ok: bool
    value: Any = None
    error: str = ""


class Results:
    """The results for a reducer. They are decoded as they are read, and can be read again."""

    def __init__(self, feeds: Sequence["Feed"]) -> None:
        self._feeds = feeds

    def __len__(self) -> int:
        return sum(len(feed.index) for feed in self._feeds)

    def __iter__(self) -> Iterator[Result]:
        for feed in self._feeds:
            level = feed.level
            for index, ok, text in zip(feed.index, feed.ok, feed.value, strict=True):
                yield (
                    Result(level, index, True, _decode(text))
                    if ok
                    else Result(level, index, False, None, text)
                )


class Context:
    """The one argument of every handler."""

    __slots__ = ("_item", "_params", "_task")

    def __init__(self, task: "Task") -> None:
        self._task = task

    def __repr__(self) -> str:
        return f"<Context {self.job} task {self.task_id} attempt {self.attempt}>"

    @property
    def job(self) -> str:
        """APP/NAME."""
        return self._task.job

    @property
    def run_id(self) -> str:
        """The same in every attempt."""
        return self._task.run_id

    @property
    def task_id(self) -> str:
        """The run's id, a dot, and the task's number."""
        return f"{self.run_id}.{self._task.detail.task}"

    @property
    def attempt(self) -> int:
        """From 1, and higher with each retry of the run or of this task."""
        if not self._task.detail.task_attempt:
            return self.run_attempt  # the run's only task, whose retries are the run's
        return (self.run_attempt - 1) * (self._task.spec.job.task_retries + 1) + self.task_attempt

    @property
    def run_attempt(self) -> int:
        """From 1; raised by `retries`."""
        return self._task.detail.attempt or 1

    @property
    def task_attempt(self) -> int:
        """From 1 in each attempt of the run; raised by `task_retries`."""
        return self._task.detail.task_attempt or 1

    @property
    def scheduled_at(self) -> datetime:
        """When the occurrence was due, or the trigger arrived, in UTC."""
        return datetime.fromtimestamp(self._task.at / 1000, UTC)

    @property
    def params(self) -> Any:
        """The job's or the trigger's JSON; an empty dict if there is none."""
        if not hasattr(self, "_params"):
            self._params: Any = json.loads(self._task.params) if self._task.params else {}
        return self._params

    @property
    def server(self) -> str:
        return self._task.spec.host.name

    @property
    def item(self) -> Any:
        """A grid item or a shard's value, else None."""
        if not hasattr(self, "_item"):
            self._item: Any = _decode(self._task.detail.item)
        return self._item

    @property
    def index(self) -> int:
        """The task's place among its siblings, from 0."""
        return self._task.detail.index

    @property
    def count(self) -> int:
        """How many siblings there are, this task included."""
        return self._task.detail.count or 1

    @property
    def results(self) -> Results:
        """For a reducer, what became of the run's tasks; else empty."""
        return Results(self._task.feeds)

    @property
    def log(self) -> logging.Logger:
        """Writes to the run's log, which `tickwell run logs` shows."""
        return self._task.open_log().logger

    @property
    def cancelled(self) -> bool:
        """Whether the task has been cancelled or has timed out, and should return."""
        return bool(self._task.stop)


def _decode(text: str) -> Any:
    return json.loads(text) if text else None
