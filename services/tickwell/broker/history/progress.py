"""How far history has got in this generation's journal, for those who wait on it.

The archiving broker is told by its archiver. Any other asks the database, and only while someone waits.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from sqlalchemy import Connection

from tickwell.broker.history import rows as r
from tickwell.broker.history.database import Database, HistoryDown
from tickwell.broker.history.rows import NO_ROWS, Rows
from tickwell.broker.history.view import Views
from tickwell.model.runs import RunId


class Progress:
    def __init__(self, database: Database, views: Views, generation: str) -> None:
        self.position = -1  # until history is known to be of this generation
        self.archiving = False  # whether this broker's archiver is at work
        self.wanted = asyncio.Event()  # someone is waiting
        self._database, self._views, self._generation = database, views, generation
        self._advanced = asyncio.Event()
        self._watchers: defaultdict[RunId, set[asyncio.Event]] = defaultdict(set)
        self._waiting = 0
        self._wanted_at = 0.0

    def advance(self, position: int, rows: Rows) -> None:
        if self._watchers and rows.size:
            uids = [run.uid for run in self._watchers]
            for row in np.flatnonzero(np.isin(rows.table[r.UID], uids, kind="sort")).tolist():
                for ended in self._watchers.get(rows.run_id(row), ()):
                    ended.set()
        self.position = position
        self._advanced.set()
        self._advanced = asyncio.Event()

    async def reached(self, position: int, seconds: float) -> bool:
        if self.position < position:
            with self._waiter(), suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self.position < position:
                        await self._advanced.wait()
        return self.position >= position

    @contextmanager
    def watching(self, run: RunId) -> Iterator[asyncio.Event]:
        """An event that is set when the run is archived. It is a hint: one that was missed sets nothing."""
        ended = asyncio.Event()
        self._watchers[run].add(ended)
        try:
            with self._waiter():
                yield ended
        finally:
            self._watchers[run].discard(ended)
            if not self._watchers[run]:
                del self._watchers[run]

    async def run(self) -> None:
        while True:
            await self.wanted.wait()
            if not self.archiving:
                try:
                    position, rows = await self._database.read(self._read, self.position)
                except HistoryDown:
                    await asyncio.sleep(0.5)
                    continue
                if not self.archiving:
                    self.advance(position, rows)
            waited = time.monotonic() - self._wanted_at
            await asyncio.sleep(0.1 if self.archiving else min(0.002 + waited / 10, 0.05))

    @contextmanager
    def _waiter(self) -> Iterator[None]:
        self._waiting += 1
        self._wanted_at = time.monotonic()
        self.wanted.set()
        try:
            yield
        finally:
            self._waiting -= 1
            if not self._waiting:
                self.wanted.clear()

    def _read(self, conn: Connection, after: int) -> tuple[int, Rows]:
        state, tail, *_ = self._views.at(conn)
        if state.generation != self._generation:
            return -1, NO_ROWS
        start = np.searchsorted(tail.table[r.POSITION], state.origin + after, side="right")
        return state.position - state.origin, Rows(tail.table[:, start:], tail.details)
