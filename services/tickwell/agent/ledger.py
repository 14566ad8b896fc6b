"""What the agent owes the holder: results and pieces of Maps, until they are acknowledged.

Invariants:
- A number is in `held` from its Dispatch until the report of its final outcome is acknowledged.
- Batches rise in the order sent, and a task's pieces are in earlier batches than its result.
"""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tickwell.agent.task import DONE, Ending, Task
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.model import limits

# With one more note or piece, still well within a message.
REPORT_BYTES = 1 * limits.MIB
REPORT_ROWS = 20_000
UNACKNOWLEDGED_PIECE_BYTES = 2 * limits.MIB


class Row(NamedTuple):
    """A result that has more to say than that the task succeeded. `started` is None if it never did."""

    number: int
    ending: Ending
    started: float | None = None
    ended: float = 0
    collect: bool = False
    lingering: bool = False


class _Sent(NamedTuple):
    report: pb.Report
    closes: Sequence[int]
    piece_bytes: int = 0


class Ledger:
    def __init__(self) -> None:
        self.held: set[int] = set()
        # Tasks that have ended with nothing to say, which is most of them.
        self.done: list[Task] = []
        self.rows: list[Row] = []
        self.kept: dict[int, Row] = {}
        # How many results of each outcome have been reported.
        self.outcomes = dict.fromkeys(pb.Outcome.values(), 0)
        self._pieces: list[pb.Mapped] = []
        self._piece_bytes = 0
        self._sent: deque[_Sent] = deque()
        self._batch = 0

    @property
    def unreported(self) -> bool:
        return bool(self.done or self.rows or self._pieces)

    @property
    def settled(self) -> bool:
        return not (self.unreported or self._sent)

    def add_piece(self, piece: pb.Mapped) -> bool:
        """False, and not added, while too many earlier pieces are unacknowledged."""
        if self._piece_bytes >= UNACKNOWLEDGED_PIECE_BYTES:
            return False
        self._pieces.append(piece)
        self._piece_bytes += piece.ByteSize()
        return True

    def acknowledge(self, batch: int) -> None:
        while self._sent and self._sent[0].report.batch <= batch:
            sent = self._sent.popleft()
            self.held.difference_update(sent.closes)
            self._piece_bytes -= sent.piece_bytes

    def sync(self, still_open: Collection[int], kept: Sequence[int]) -> None:
        # The result of an open assignment may not have arrived yet; once it has, its value may be needed.
        needed = {*kept, *(number for number in self.kept if number in still_open)}
        self.kept = {number: row for number, row in self.kept.items() if number in needed}
        self.rows += [self.kept[number] for number in kept if number in self.kept]

    def clear(self) -> None:
        for store in (self.held, self.done, self.rows, self.kept, self._pieces, self._sent):
            store.clear()
        self._piece_bytes = 0

    def again(self) -> list[pb.Report]:
        """Copies of the unacknowledged reports, with what was only true of their moment left out."""
        return [
            pb.Report(batch=report.batch, mapped=report.mapped, results=report.results)
            for report, _, _ in self._sent
        ]

    def reports(self, to_wall: float) -> list[pb.Report]:
        """All that is unreported. `to_wall` turns the agent's clock into time since 1970."""
        fresh = [_Sent(pb.Report(mapped=[piece]), (), piece.ByteSize()) for piece in self._pieces]
        fresh += self._results(to_wall)
        for sent in fresh:
            self._batch += 1
            sent.report.batch = self._batch
        self._sent += fresh
        self._pieces, self.done, self.rows = [], [], []
        return [sent.report for sent in fresh]

    def _results(self, to_wall: float) -> Iterator[_Sent]:
        self.outcomes[pb.OUTCOME_SUCCEEDED] += len(self.done)
        for at in range(0, len(self.done), REPORT_ROWS):
            yield _plain_results(self.done[at : at + REPORT_ROWS], to_wall)
        first = size = 0
        for at, row in enumerate(self.rows, 1):
            ending = row.ending
            self.outcomes[ending.outcome] += not row.lingering  # type: ignore[index]
            # A character takes at most four bytes.
            size += 40 + 4 * (len(ending.reason) + row.collect * (len(ending.value) + len(ending.error)))
            if size >= REPORT_BYTES or at == len(self.rows):
                yield _full_results(self.rows[first:at], to_wall)
                first, size = at, 0


def _plain_results(tasks: list[Task], to_wall: float) -> _Sent:
    numbers = [task.number for task in tasks]
    report = pb.Report()
    results = report.results
    results.number.extend(numbers)
    results.outcome.extend([DONE.outcome] * len(tasks))
    results.started.extend([int(task.started + to_wall) for task in tasks])
    results.duration.extend([round(task.ended - task.started) for task in tasks])
    results.has_output.extend([False] * len(tasks))
    return _Sent(report, numbers)


def _full_results(rows: list[Row], to_wall: float) -> _Sent:
    report = pb.Report()
    results = report.results
    results.number.extend([row.number for row in rows])
    results.outcome.extend([row.ending.outcome for row in rows])
    results.started.extend([0 if row.started is None else int(row.started + to_wall) for row in rows])
    results.duration.extend([0 if row.started is None else round(row.ended - row.started) for row in rows])
    results.has_output.extend([row.ending.has_output for row in rows])
    note = results.notes.add
    for number, (_, reason, value, error, _), _, _, collect, lingering in rows:
        if reason or lingering:
            note(number=number, reason=reason, error=error if collect else "", lingering=lingering)
        elif collect and value:
            note(number=number, value=value)
    return _Sent(report, [row.number for row in rows if not row.lingering])
