"""The core, shared between the links' loop and the threads and coroutines that run tasks.

Invariants:
- The core is only touched under the lock, and the clock is read under it too, so that a permit is
  checked against the present and a report's time is true.
- The lock is never waited for, only tried. A thread that waits for a lock is given it while it does
  not have the interpreter, and from then on two busy threads would swap places at every task.
"""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from tickwell.agent.core import Core
from tickwell.agent.task import Ending, Task
from tickwell.internal.v1.dispatch_pb2 import Mapped

# Linux's monotonic clock stands still while the machine is suspended, which would stretch a permit.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_RETRY_SECONDS = 0.0002


def clock() -> float:
    return time.clock_gettime(_CLOCK) * 1000


class Lane(Protocol):
    def wake(self) -> None:
        """Sees to it that a worker will look for a task. Called from any thread."""

    def interrupt(self, task: Task) -> None: ...

    def close(self) -> None: ...


class Pool:
    """`with pool as now:` gives the use of `pool.core`."""

    def __init__(self, core: Core, news: Callable[[], None]) -> None:
        self.core = core
        self.lanes: dict[int, Lane] = {}
        # Whether `news` has been called since whoever reports last cleared this.
        self.has_news = False
        self._news = news
        self._lock = threading.Lock()

    def __enter__(self) -> float:
        while not self._lock.acquire(False):
            time.sleep(_RETRY_SECONDS)
        return clock()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def startable(self, lane: int) -> int:
        with self as now:
            return self.core.startable(now, lane)

    def rouse(self) -> None:
        """Wakes each lane that has a task to start."""
        with self as now:
            wanted = [lane for number, lane in self.lanes.items() if self.core.startable(now, number)]
        for lane in wanted:
            lane.wake()

    def begin(self, lane: int) -> Task | None:
        """A worker's first task. If more wait, another worker is woken, in case this one blocks."""
        with self as now:
            task = self.core.start(now, lane)
        self.rouse()
        return task

    def advance(self, task: Task, ending: Ending, lane: int, until: float) -> Task | None:
        """Ends a task, and starts the lane's next unless it is past `until`. Every task comes this way."""
        lock, core = self._lock, self.core
        while not lock.acquire(False):
            time.sleep(_RETRY_SECONDS)
        try:
            now = time.clock_gettime(_CLOCK) * 1000
            core.end(task, now, ending)
            following = core.start(now, lane) if now < until else None
        finally:
            lock.release()
        if not self.has_news:
            self._announce()
        return following

    def offer(self, task: Task, piece: Mapped) -> bool:
        with self:
            taken = self.core.offer(task, piece)
        if taken and not self.has_news:
            self._announce()
        return taken

    def _announce(self) -> None:
        self.has_news = True
        self._news()
