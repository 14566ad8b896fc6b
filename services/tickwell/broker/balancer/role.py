"""Who should hold the role. Pure."""

from collections.abc import Iterable
from typing import NamedTuple

# The least time between one move by a flow and the next, as long as they keep coming.
PAUSES_MS = (5_000, 30_000, 120_000, 600_000)
CALM_MS = 1_800_000
# Two servers that come under load together report it up to a second apart.
SETTLE_MS = 1500


class Candidate(NamedTuple):
    """A scheduler that is ready and not drained."""

    name: str
    priority: int = 0
    health: int = 0
    strained: bool = False


def succession(candidates: Iterable[Candidate]) -> list[str]:
    """Best first. One that would give the role up again comes last."""
    return [c.name for c in sorted(candidates, key=lambda c: (c.strained, -c.priority, -c.health, c.name))]


def heir(spares: Iterable[Candidate]) -> str | None:
    """The healthiest spare that would not give the role up in its turn."""
    fit = [spare for spare in spares if not spare.strained]
    return min(fit, key=lambda c: (-c.health, -c.priority, c.name)).name if fit else None


class Damper:
    """Load often follows the role, so each server in turn looks better than the holder. Moves slow down."""

    def __init__(self) -> None:
        self._moves = 0
        self._last = 0

    def wait(self, now: int) -> int:
        """How long until the next move may be made."""
        if not self._moves:
            return 0
        return max(self._last + PAUSES_MS[min(self._moves, len(PAUSES_MS)) - 1] - now, 0)

    def moved(self, now: int) -> None:
        self._moves = 1 if now - self._last > CALM_MS else self._moves + 1
        self._last = now
