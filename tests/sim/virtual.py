"""An event loop whose time passes only when there is nothing to do."""

import asyncio
import gc
import logging
import selectors
import time
from unittest.mock import patch

START_MS = 1_800_000_000_000  # 2027-01-15 08:00 UTC


class Clock(selectors.SelectSelector):
    def __init__(self):
        super().__init__()
        self.mono = 1000.0
        self.turns = 0
        self.offset = START_MS / 1000 - self.mono + 0.0001

    def select(self, timeout=None):
        assert timeout is not None, "nothing will ever happen again"
        self.turns = 0 if timeout else self.turns + 1
        if self.turns == 20_000:
            raise AssertionError("something spins without letting time pass")
        self.mono += timeout and timeout + 1e-6
        return []

    def wall(self):
        return self.mono + self.offset


class _Faults(logging.Handler):
    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = []

    def emit(self, record):
        self.seen.append(self.format(record))


def run(main):
    """Runs `main(clock)` to its end. Anything that is logged as an error fails it."""
    clock, faults = Clock(), _Faults()
    root = logging.getLogger()
    root.addHandler(faults)
    gc.disable()  # when a cycle is collected must not depend on what ran before
    try:
        with (
            patch.object(time, "monotonic", lambda: clock.mono),
            patch.object(time, "time", clock.wall),
            patch.object(time, "time_ns", lambda: int(clock.wall() * 1e6) * 1000),
            patch.object(gc, "freeze", lambda: None),
            asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        ):
            return runner.run(main(clock))
    finally:
        gc.enable()
        root.removeHandler(faults)
        assert not faults.seen, faults.seen[0]
