"""The last few minutes of one server's load."""

import math
from array import array
from bisect import bisect_right
from typing import Any

from tickwell.model import limits
from tickwell.model.conditions import SAMPLED, Term
from tickwell.model.health import health
from tickwell.v1.server_pb2 import Load

_COUNTS = ("running", "queued", "pool_size")
# A sample stands for the second before it, and may be late.
_SLACK_MS = 2000


class Series:
    """Columns of numbers, aligned at their ends. A gauge's column goes back to when it last appeared."""

    def __init__(self) -> None:
        self._times = array("q")
        self._columns = {name: array("d") for name in (*SAMPLED, "health")}
        self._gauges: dict[str, array[float]] = {}

    @property
    def time(self) -> int:
        """Of the latest sample. 0 if there is none."""
        return self._times[-1] if self._times else 0

    @property
    def settled(self) -> bool:
        """A new agent's first sample shows no CPU, and precedes its gauges. Nothing is decided by it."""
        return len(self._times) > 1

    def add(self, load: Load, time: int) -> None:
        """A time earlier than the latest means that the clock was set back, and starts the series over."""
        if time < self.time:
            self._trim(0)
        self._times.append(time)
        for name in SAMPLED:
            value = getattr(load, name)
            self._columns[name].append(value if math.isfinite(value) else 0)
        self._columns["health"].append(health(load.cpu, load.memory))
        gauges = [(name, value) for name, value in load.gauges.items() if math.isfinite(value)]
        self._gauges = {name: self._gauges.get(name, array("d")) for name, _ in gauges}
        for name, value in gauges:
            self._gauges[name].append(value)
        self._trim(limits.LOAD_SERIES_SECONDS + 1)

    def _trim(self, keep: int) -> None:
        columns: list[array[Any]] = [self._times, *self._columns.values(), *self._gauges.values()]
        for column in columns:
            if len(column) > keep:
                del column[: len(column) - keep]

    def reaches(self, time: int) -> bool:
        """Whether it goes back that far, or as far as it ever will."""
        full = len(self._times) > limits.LOAD_SERIES_SECONDS
        return full or (bool(self._times) and self._times[0] <= time + _SLACK_MS)

    def value(self, term: Term) -> float | None:
        """A metric or gauge: the latest, or the average of the samples in the term's span."""
        column = self._gauges.get(term.name) if term.kind == "gauge" else self._columns[term.kind]
        if not column:
            return None
        if not term.seconds:
            return column[-1]
        window = column[-self._count_after(self.time - term.seconds * 1000 + 500) :]
        return sum(window) / len(window)

    def loads(self, after: int) -> list[Load]:
        """The samples later than a time, and the latest in any case. Only that one has gauges."""
        loads = []
        for index in range(-self._count_after(min(after, self.time - 1)), 0):
            load = Load()
            load.time.FromMilliseconds(self._times[index])
            for name in SAMPLED:
                value = self._columns[name][index]
                setattr(load, name, int(value) if name in _COUNTS else value)
            loads.append(load)
        if loads:
            loads[-1].gauges.update({name: column[-1] for name, column in self._gauges.items()})
        return loads

    def _count_after(self, time: int) -> int:
        return len(self._times) - bisect_right(self._times, time)
