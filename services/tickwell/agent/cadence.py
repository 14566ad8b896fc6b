"""When the next results may be reported.

A report costs the agent, the holder, etcd and the broker far more than a task does. Results therefore go
at once only if none have just gone, and less often while the agent has enough work in hand to wait for more.
"""

import math

SHORTEST_MS = 5
LONGEST_MS = 25
# The share of the work in hand that may be used up before the holder is told.
SHARE = 0.25


class Cadence:
    def __init__(self) -> None:
        self.next = self._last = -math.inf
        self._ended = 0

    def reported(self, now: float, ended: int, queued: int) -> None:
        """`ended` counts every task so far, and `queued` those that wait for a slot."""
        ms_a_task = min(now - self._last, LONGEST_MS) / max(1, ended - self._ended)
        self.next = now + min(max(queued * ms_a_task * SHARE, SHORTEST_MS), LONGEST_MS)
        self._last, self._ended = now, ended
