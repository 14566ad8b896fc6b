"""How much work an agent takes beyond its pool: about 100 ms of it, at the pace at which it can work.

That pace shows only while the agent has all that it can do, so it is measured over spells in which
tasks wait or the pool is full. A short spell can only widen the window, and by no more than its
size is evidence for; only a long one narrows it. An idle agent therefore remembers its pace.
"""

HORIZON_MS = 100
LONG_SPELL_MS = 250
GROWTH = 16
WIDEST = 20_000


class Window:
    def __init__(self) -> None:
        self.size = 0
        # When the spell began, if one is on, and how many tasks had ended by then.
        self.since: float | None = None
        self._ended = 0

    def begin(self, now: float, ended: int) -> None:
        if self.since is None:
            self.since, self._ended = now, ended

    def measure(self, now: float, ended: int, pool_size: int, *, busy: bool) -> bool:
        """Adjusts the size, unless by little. The spell ends if not `busy`. True if it was a long one."""
        if self.since is None:
            return False
        span, count = now - self.since, ended - self._ended
        fitting = int(min(count * HORIZON_MS / max(span, 0.1), count * GROWTH, WIDEST))
        long = busy and span >= LONG_SPELL_MS
        if fitting > self.size + (pool_size + self.size) // 8 or (long and fitting < self.size * 0.6):
            self.size = fitting
        if not busy:
            self.since = None
        elif long:
            self.since, self._ended = now, ended
        return long
