"""Finished runs as columns, so that nothing in history costs a Python step for each ordinary run."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tickwell.broker.history import packing
from tickwell.broker.history.packing import Ints, Mask
from tickwell.internal.v1.journal_pb2 import Entry, FinishedRuns
from tickwell.model import runs

# The columns, in their stored order.
UID, AT, SEQ, STATE, LATENESS, DURATION, HAS_OUTPUT = range(7)
SERVER, APP = 7, 8  # labels, or 0
POSITION = 9  # of the run's entry, counted on through every generation
COUNT, NEVER_STARTED = 10, 11
DETAIL = 12  # a place in `details`, counted from 1, or 0
RECORDS = 13  # in a sealed segment: how many records the job had by the segment's end
WIDTH = 14

_JOURNALED = ("uid", "at", "seq", "state", "lateness", "duration", "has_output")

# What a state counts as, indexed by state.
SUCCESS, FAILURE, OTHER = range(3)
OUTCOME = np.full(16, OTHER)
OUTCOME[runs.SUCCEEDED] = SUCCESS
OUTCOME[list(runs.FAILURES)] = FAILURE


class Rows(NamedTuple):
    table: Ints
    details: list[bytes]  # encoded FinishedDetails, which like rows share

    @property
    def size(self) -> int:
        return int(self.table.shape[1])

    @property
    def ended(self) -> Ints:
        ended: Ints = self.table[AT] + self.table[LATENESS] + self.table[DURATION]
        return ended

    def ending_order(self) -> list[Ints]:
        """The keys, first one first, that put a job's runs in the order in which they ended."""
        return [self.table[POSITION], self.ended, self.table[AT], self.table[SEQ]]

    def take(self, index: Ints) -> "Rows":
        return Rows(self.table.take(index, axis=1), self.details).compact()

    def where(self, mask: Mask) -> "Rows":
        return self.take(np.flatnonzero(mask))

    def compact(self) -> "Rows":
        """Without the details that no row points to. It renumbers `table` in place."""
        if not self.details:
            return self
        detailed = np.flatnonzero(self.table[DETAIL])
        used, places = np.unique(self.table[DETAIL, detailed], return_inverse=True)
        self.table[DETAIL, detailed] = places + 1
        return Rows(self.table, [self.details[place - 1] for place in used.tolist()])

    def detail(self, row: int) -> bytes:
        place = int(self.table[DETAIL, row])
        return self.details[place - 1] if place else b""

    def run_id(self, row: int) -> runs.RunId:
        return runs.RunId(*self.table[UID : SEQ + 1, row].tolist())

    def encode(self) -> bytes:
        return packing.pack(self.table) + (packing.pack_strings(self.details) if self.details else b"")


NO_ROWS = Rows(np.zeros((WIDTH, 0), np.int64), [])


def decode(data: bytes) -> Rows:
    table, end = packing.unpack(data)
    return Rows(table, packing.unpack_strings(data, end) if end < len(data) else [])


def join(pieces: Sequence[Rows]) -> Rows:
    table = np.concatenate([piece.table for piece in pieces] or [NO_ROWS.table], axis=1)
    details: list[bytes] = []
    start = 0
    for piece in pieces:
        if details and piece.details:
            places = table[DETAIL, start : start + piece.size]
            places[places > 0] += len(details)
        details += piece.details
        start += piece.size
    return Rows(table, details)


def from_entries(entries: Sequence[Entry], positions: Sequence[int], labels: Mapping[str, int]) -> Rows:
    """The runs that these entries finish, with no APP yet. `labels` has every agent's name."""
    merged = FinishedRuns()
    sizes, first_agents = [], []
    servers: list[int] = []
    marks: list[tuple[int, int, int, int]] = []
    details: dict[bytes, int] = {}
    for entry in entries:
        start = len(merged.uid)
        merged.MergeFrom(entry.finished)
        for detail in merged.details:
            row, detail.row = start + detail.row, 0
            place = details.setdefault(detail.SerializeToString(), len(details) + 1)
            marks.append((row, detail.count or 1, detail.never_started, place))
        del merged.details[:]
        sizes.append(len(merged.uid) - start)
        first_agents.append(len(servers))
        servers += [0, *(labels[agent.name] for agent in entry.agents)]

    table = np.zeros((WIDTH, len(merged.uid)), np.int64)
    if not table.size:
        return NO_ROWS
    for column, field in enumerate(_JOURNALED):
        table[column] = np.asarray(getattr(merged, field))
    table[SERVER] = np.array(servers)[np.repeat(first_agents, sizes) + np.asarray(merged.agent)]
    table[POSITION] = np.repeat(positions, sizes)
    table[COUNT] = 1
    if marks:
        marked = np.array(marks, np.int64).T
        table[COUNT : DETAIL + 1, marked[0]] = marked[1:]
    return Rows(table, list(details))
