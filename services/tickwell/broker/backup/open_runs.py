"""The runs that have no outcome, read from the journal, so that no scheduler is needed."""

import asyncio
import logging
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import repeat

from tickwell.internal.v1.journal_pb2 import Counters, Entry, Head, OpenDetail, OpenRuns
from tickwell.store import keys
from tickwell.store.base import Store
from tickwell.store.journal import follow

log = logging.getLogger(__name__)

Key = tuple[int, int, int]  # uid, at, seq

_ENTRY_SECONDS = 20


@dataclass
class Unfinished:
    runs: dict[Key, OpenDetail | None] = field(default_factory=dict)
    counters: Counters = field(default_factory=Counters)
    position: int = 0  # of the journal, as of which this holds

    def follow(self, entry: Entry) -> None:
        self.counters.CopyFrom(entry.counters)
        done = entry.finished
        for key in zip(done.uid, done.at, done.seq, strict=True):
            self.runs.pop(key, None)
        self.add(entry.open)

    def add(self, rows: OpenRuns) -> None:
        opened = list(zip(rows.uid, rows.at, rows.seq, strict=True))
        self.runs.update(zip(opened, repeat(None)))
        for detail in rows.details:
            if detail.recorded:
                del self.runs[opened[detail.row]]
            else:
                self.runs[opened[detail.row]] = OpenDetail(trigger=detail.trigger, attempt=detail.attempt)


async def read_unfinished(store: Store) -> Unfinished:
    found, head = Unfinished(), await _head(store)
    async with aclosing(follow(store, max(head.floor - 1, 0))) as records:
        while found.position < head.whole:
            try:
                async with asyncio.timeout(_ENTRY_SECONDS):
                    record = await anext(records)
            except TimeoutError:
                await _head(store)  # raises if it is the store that is away
                log.error("the journal ends before its head; runs opened past that point get no record")
                break
            if record.gap:  # it was truncated meanwhile, up to a newer sweep
                found, head = Unfinished(), await _head(store)
            found.follow(record.entry)
            found.position = record.position
    return found


def to_rows(runs: list[tuple[Key, OpenDetail | None]]) -> OpenRuns:
    rows = OpenRuns()
    for row, ((uid, at, seq), detail) in enumerate(runs):
        rows.uid.append(uid)
        rows.at.append(at)
        rows.seq.append(seq)
        if detail is not None:
            rows.details.add(row=row, trigger=detail.trigger, attempt=detail.attempt)
    return rows


def record_ended(entry: Entry, runs: dict[Key, OpenDetail | None], state: int, reason: str) -> None:
    """Ends runs at the entry's time."""
    done = entry.finished
    for (uid, at, seq), detail in runs.items():
        row = done.details.add(row=len(done.uid), reason=reason, never_started=True)
        if detail is not None:
            row.trigger, row.attempt = detail.trigger, detail.attempt
        done.uid.append(uid)
        done.at.append(at)
        done.seq.append(seq)
        done.lateness.append(entry.time - at)
    done.state.extend([state] * len(runs))
    done.agent.extend([0] * len(runs))
    done.duration.extend([0] * len(runs))
    done.has_output.extend([False] * len(runs))


async def _head(store: Store) -> Head:
    items = (await store.range(keys.HEAD)).items
    return Head.FromString(items[0].value or b"") if items else Head()
