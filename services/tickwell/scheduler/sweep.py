"""Checkpoints. A sweep writes all that the holder knows into ordinary entries, a slice with each.

Entries hold states, so replay from the start of a whole sweep needs nothing earlier. A slice is part of a
fenced commit, and so holds only committed state, at its own position.
"""

from collections.abc import Iterator

from tickwell.scheduler.state import State

SLICE = 4000


def sweep(state: State) -> Iterator[None]:
    """Each step of it adds one slice to the changes. It must be the last thing to touch them."""
    jobs = list(state.catalog.jobs.values())
    for start in range(0, len(jobs), SLICE):
        known = [
            job
            for job in jobs[start : start + SLICE]
            if job.last or job.successes or job.failures or job.others
        ]
        state.changes.progress += known
        totals = state.changes.entry.totals
        totals.uid.extend([job.uid for job in known])
        totals.successes.extend([job.successes for job in known])
        totals.failures.extend([job.failures for job in known])
        totals.others.extend([job.others for job in known])
        yield
    rows = 0
    for run in list(state.open):
        pieces = run.fan.pieces if run.fan else ()
        state.changes.runs.update(dict.fromkeys((run, *pieces)))
        rows += 1 + 10 * len(pieces) + (5 if run.detail else 0)  # by what each costs to write
        if rows >= SLICE:
            rows = 0
            yield
    receipts = list(state.receipts.values())
    for start in range(0, len(receipts), SLICE):
        state.changes.entry.receipts.extend(receipts[start : start + SLICE])
        yield
    state.changes.entry.sweep_done = True
