"""Run states and run ids."""

from typing import Final, NamedTuple

from tickwell.model.errors import InvalidArgument
from tickwell.v1 import run_pb2

QUEUED: Final = run_pb2.RUN_STATE_QUEUED
RUNNING: Final = run_pb2.RUN_STATE_RUNNING
SUCCEEDED: Final = run_pb2.RUN_STATE_SUCCEEDED
FAILED: Final = run_pb2.RUN_STATE_FAILED
TIMED_OUT: Final = run_pb2.RUN_STATE_TIMED_OUT
CANCELLED: Final = run_pb2.RUN_STATE_CANCELLED
LOST: Final = run_pb2.RUN_STATE_LOST
SKIPPED: Final = run_pb2.RUN_STATE_SKIPPED
MISSED: Final = run_pb2.RUN_STATE_MISSED

OPEN: Final = frozenset({QUEUED, RUNNING})
# What retries, streaks and counters take for a failure.
FAILURES: Final = frozenset({FAILED, TIMED_OUT, LOST})

# Ends the reason of a run or task whose output history lacks.
NO_OUTPUT: Final = "some output is missing: its agent has not delivered it, or retention has dropped it"


class RunId(NamedTuple):
    """A job's uid, the instant in ms, and a number that is 0 for an occurrence and unique otherwise."""

    uid: int
    at: int
    seq: int = 0

    def __str__(self) -> str:
        return f"{self.uid:x}-{self.at:x}-{self.seq:x}" if self.seq else f"{self.uid:x}-{self.at:x}"

    @classmethod
    def parse(cls, text: str) -> "RunId":
        try:
            run = cls(*(int(part, 16) for part in text.strip().split("-")))
        except (TypeError, ValueError):
            run = None
        if run is None or max(run) >= 1 << 63:
            raise InvalidArgument(
                f"{text[:80]!r} is not a run id; `tickwell run list` shows them",
                reason="BAD_RUN_ID",
                field="id",
            )
        return run
