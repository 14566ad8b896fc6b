"""The pool's slots, and the tasks that wait for one.

Invariants:
- No task starts while `size` tasks run, and no background task while the last eighth is all that is free.
- Each lane has its own line, so that a lane which is stuck holds up no other. The last free slot
  goes to the task that has waited longest in any lane, so that a busy lane starves no other.
"""

from collections import deque
from collections.abc import Callable, Iterable
from itertools import chain

from tickwell.agent.task import LANES, Task
from tickwell.agent.window import Window


class Tier:
    """The foreground or the background."""

    __slots__ = ("crowding", "ended", "lines", "started", "window")

    def __init__(self) -> None:
        self.lines: list[deque[Task]] = [deque() for _ in LANES]
        self.started = 0
        self.ended = 0
        self.window = Window()
        # The slots that the other tier has been holding on to while this one waited.
        self.crowding = 0

    @property
    def running(self) -> int:
        return self.started - self.ended

    @property
    def queued(self) -> int:
        return sum(map(len, self.lines))


class Slots:
    def __init__(self, size: int) -> None:
        self.foreground = Tier()
        self.background = Tier()
        # A set that keeps its order.
        self.running: dict[Task, None] = {}
        self.resize(size)

    def resize(self, size: int) -> None:
        self.size = size
        self.background_size = max(1, size * 7 // 8)

    @property
    def queued(self) -> int:
        return self.foreground.queued + self.background.queued

    def capacity(self, tier: Tier) -> int:
        return max(1, self._share(tier) - tier.crowding) + tier.window.size

    def add(self, tasks: Iterable[Task], background: bool, now: float) -> None:
        tier = self.background if background else self.foreground
        lines = tier.lines
        for task in tasks:
            lines[task.spec.lane].append(task)
        tier.window.begin(now, tier.ended)

    def take(self, lane: int, now: float) -> Task | None:
        """Gives a slot to the lane's next task, if it may have one."""
        busy = len(self.running)
        tier = self.foreground
        if not (line := tier.lines[lane]):
            if tier.window.since is not None:
                self._measure(tier, now)
            tier = self.background
            if not (line := tier.lines[lane]):
                self._measure(tier, now)
                return None
            if busy >= self.background_size:
                return None
        if busy + 1 >= self.size and (busy >= self.size or line[0] is not self._longest_waiting()):
            return None
        task = line.popleft()
        task.started = now
        tier.started += 1
        self.running[task] = None
        return task

    def free(self, task: Task) -> None:
        del self.running[task]
        (self.background if task.background else self.foreground).ended += 1

    def startable(self, lane: int) -> int:
        """How many of the lane's tasks could start now, at most."""
        urgent, others = self.foreground.lines[lane], self.background.lines[lane]
        if not (urgent or others):
            return 0
        busy = len(self.running)
        count = min(len(urgent), self.size - busy) or min(len(others), self.background_size - busy)
        if busy + 1 == self.size and (urgent or others)[0] is not self._longest_waiting():
            return 0
        return max(0, count)

    def remove(self, unwanted: Callable[[Task], bool]) -> list[Task]:
        """Takes waiting tasks out of their lines."""
        removed: list[Task] = []
        for line in chain(self.foreground.lines, self.background.lines):
            kept: list[Task] = []
            for task in line:
                (removed if unwanted(task) else kept).append(task)
            line.clear()
            line.extend(kept)
        return removed

    def shed(self, now: float) -> list[Task]:
        """Brings the capacities up to date, and takes out the newest tasks of a tier that has stalled."""
        shed: list[Task] = []
        for tier, other in ((self.foreground, self.background), (self.background, self.foreground)):
            tier.crowding = min(tier.crowding, other.running)
            if not self._measure(tier, now):
                continue
            tier.crowding = 0 if tier.window.size else other.running
            room = max(0, self.capacity(tier) + tier.window.size - tier.running)
            for _ in range(tier.queued - room):
                shed.append(max(filter(None, tier.lines), key=lambda line: line[-1].number).pop())
        return shed[::-1]

    def _share(self, tier: Tier) -> int:
        return self.size if tier is self.foreground else self.background_size

    def _measure(self, tier: Tier, now: float) -> bool:
        busy = any(tier.lines) or tier.running >= self._share(tier)
        return tier.window.measure(now, tier.ended, self.size, busy=busy)

    def _longest_waiting(self) -> Task:
        # The holder numbers assignments in the order in which it wants them run.
        heads = [line[0] for line in self.foreground.lines if line]
        heads = heads or [line[0] for line in self.background.lines if line]
        return heads[0] if len(heads) == 1 else min(heads, key=lambda task: task.number)
