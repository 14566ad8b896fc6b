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
    runs = list(state.open)
    for start in range(0, len(runs), SLICE):
        for run in runs[start : start + SLICE]:
            state.changes.runs[run] = None
            if run.detail is not None and run.detail.fan is not None:
                state.changes.runs.update(dict.fromkeys(run.detail.fan.pieces))
        yield
    receipts = list(state.receipts.values())
    for start in range(0, len(receipts), SLICE):
        state.changes.entry.receipts.extend(receipts[start : start + SLICE])
        yield
    state.changes.entry.sweep_done = True
