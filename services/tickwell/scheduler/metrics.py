"""The scheduler's metrics, recorded once a commit."""

from collections.abc import Iterator

from opentelemetry.metrics import CallbackOptions, Observation

from tickwell.internal.v1 import journal_pb2
from tickwell.rpc.telemetry import Gauge, meter
from tickwell.scheduler.state import State

# The states of the terms that are running in this process.
holding: set[State] = set()

_commits = meter.create_histogram(
    "tickwell.scheduler.commit.duration",
    unit="s",
    description="How long the store took over a journal entry",
    explicit_bucket_boundaries_advisory=[0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5],
)
_occurrences = meter.create_counter("tickwell.scheduler.runs", description="Runs given their outcome")
terms = meter.create_counter("tickwell.scheduler.terms", description="Times this scheduler took the role")
broker_absence = Gauge("tickwell.scheduler.broker_absence", "s", "How long no broker has led")
journal_fill = Gauge("tickwell.scheduler.journal_fill_ratio", "", "The unarchived journal over its cap")


def committed(entry: journal_pb2.Entry, seconds: float) -> None:
    _commits.record(seconds)
    if finished := len(entry.finished.uid):
        _occurrences.add(finished)


def _role(_: CallbackOptions) -> Iterator[Observation]:
    yield Observation(len(holding))


def _queued(_: CallbackOptions) -> Iterator[Observation]:
    # An exporter calls from its own thread, so each dict is copied in one go.
    for state in list(holding):
        yield Observation(sum(len(lane.queue) for lanes in list(state.busy.values()) for lane in list(lanes)))


def _open(_: CallbackOptions) -> Iterator[Observation]:
    for state in list(holding):
        yield Observation(len(state.open))


meter.create_observable_gauge("tickwell.scheduler.role", [_role], description="1 while it holds the role")
meter.create_observable_gauge(
    "tickwell.scheduler.queued", [_queued], description="Tasks that wait for an agent"
)
meter.create_observable_gauge("tickwell.scheduler.open_runs", [_open], description="Runs with no outcome yet")
