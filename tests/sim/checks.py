"""The guarantees, checked against what the handlers saw and what the journal holds."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.scheduler.recovery import GRID_LOST
from tickwell.v1 import job_pb2, run_pb2

FAILURES = ("failed", "timed_out", "lost")


class Version(NamedTuple):
    """A write of a job. Between `sent` and `returned`, either definition may be in force."""

    stored: StoredJob
    sent: int
    returned: int
    deleted: bool = False


def check(storm):
    world = storm.world
    records = {record.run: record for record in world.records}
    assert len(records) == len(world.records), "a run was recorded twice"
    assert all(run in records for run in storm.triggered), "a trigger has no outcome"
    requested = {record.run for record in world.records if record.detail.trigger == run_pb2.TRIGGER_MANUAL}
    assert requested == set(storm.triggered), "a retried trigger opened a second run"
    versions = defaultdict(list)
    for version in storm.versions:
        versions[version.stored.uid].append(version)
    for uid, history in versions.items():
        job = history[0].stored.job
        if job.HasField("every"):
            check_occurrences(history, [r for r in world.records_of(uid) if r.run not in requested])
        check_starts(storm, job, world.records_of(uid), world.starts_of(uid))
    check_holder(world)


def instants(stored, after, until):
    period = stored.job.every.ToMilliseconds()
    return [at for at in range(stored.anchor + period, until + 1, period) if at > after]


def check_occurrences(history, records):
    """Guarantees 1 and 4: each occurrence has one outcome, and a definition has none past its end."""
    required, allowed, ladders = set(), set(), []
    for place, (version, successor) in enumerate(pairwise(history), 1):
        if version.deleted or version.stored.job.paused:
            continue
        ladder = instants(version.stored, version.sent - 1, successor.returned)
        allowed.update(ladder)
        ladders.append(instants(version.stored, 0, history[-1].returned))
        if not history[-1].deleted:  # a deleted job is owed nothing
            until = min(later.sent for later in history[place:])  # the clock may have been set back
            required.update(at for at in ladder if version.returned < at <= until)
    covered = Counter()
    for record in records:
        at = record.run.at
        assert at in allowed, f"{record} is no occurrence of a definition that was in force"
        spans = [ladder[ladder.index(at) :][: record.count] for ladder in ladders if at in ladder]
        covered.update(next(span for span in spans if allowed.issuperset(span)))
    assert not required - set(covered), f"occurrences vanished: {sorted(required - set(covered))}"
    assert set(covered.values()) <= {1}, "an occurrence has two outcomes"


def check_starts(storm, job, records, starts):
    """Guarantee 2, and that every record tells the truth."""
    names = [(start.run, start.attempt, start.task, start.task_attempt) for start in starts]
    assert len(set(names)) == len(names), f"a task started twice: {Counter(names).most_common(1)}"
    assert all(s.attempt <= job.retries + 1 and s.task_attempt <= job.task_retries + 1 for s in starts)
    by_run = defaultdict(list)
    for start in starts:
        by_run[start.run].append(start)
    assert set(by_run) <= {record.run for record in records}, "a run started and has no outcome"
    for record in records:
        own = by_run[record.run]
        if record.state in ("skipped", "missed"):
            assert record.reason
            assert all(start.handler == "before" for start in own), f"{record} did start"
        if record.state == "succeeded":
            assert own, f"{record} never started"
            check_reduce(job, own)
        if record.state == "lost" and record.reason != GRID_LOST:
            assert storm.harmed_agents, f"{record} was lost with no harm to any agent"
        # A holder knows nothing of the tasks of a grid that it inherits, and ends it at once.
        if job.distribution != job_pb2.DISTRIBUTION_GRID or record.detail.tasks:
            assert all(start.began <= record.committed for start in own), f"{record} started after its record"
    if job.name == "quick" and not (storm.gated or storm.stepped or storm.harmed_agents):
        late = [r for r in records if r.state == "skipped" and not r.run.seq and "still running" in r.reason]
        assert not late, f"lateness alone skipped {late}"
    if job.overlap != job_pb2.OVERLAP_ALLOW and not storm.harmed_agents:
        sound = [by_run[r.run] for r in records if by_run[r.run] and r.state != "lost"]
        spans = sorted((min(s.began for s in own), max(s.ended for s in own)) for own in sound)
        assert all(one[1] <= other[0] for one, other in pairwise(spans)), "two runs overlapped"


def check_reduce(job, starts):
    if job.reduce:
        (reducer,) = [start for start in starts if start.handler == "total"][-1:]
        work = {start.task: start for start in starts if start.handler == "work"}
        values = sorted(value for level, _, ok, value in reducer.results if level == "work" and ok)
        items = sorted("" if start.item is None else str(start.item) for start in work.values())
        assert values == items, f"the reducer saw {reducer.results} after {starts}"
        assert sum(start.handler == "total" for start in starts) <= job.task_retries + 1


def check_holder(world):
    """Nothing leaks, and the totals that mend a gap in history are right."""
    state = world.holder.desk.term.core.state
    assert not (state.open or state.fans or state.queueing or state.params_bytes)
    assert not any(agent.tasks or agent.kept or agent.background for agent in state.agents.values())
    assert set(state.catalog.jobs) == {stored.uid for stored in world.jobs.values()}
    for uid, job in state.catalog.jobs.items():
        records = world.records_of(uid)
        successes = sum(record.state == "succeeded" for record in records)
        failures = sum(record.state in FAILURES for record in records)
        others = sum(record.count for record in records) - successes - failures
        assert (job.successes, job.failures, job.others) == (successes, failures, others)
        assert not job.policy.app.running
