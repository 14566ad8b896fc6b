"""What to do when the wall clock is stepped.

Progress never goes back, so a clock that is set back repeats nothing: jobs wait. The exception is a clock
that leapt far ahead and has been put right, which would strand every job. Progress is then rewound into the
span that was leapt over, where nothing has run, and the few occurrences that ran beyond it are remembered
as spent.
"""

from tickwell.scheduler.state import State

LEAP_MS = 3_600_000
BEHIND_MS = 10_000


def observe(state: State) -> None:
    counters, now = state.counters, state.now
    if counters.high and now > counters.high + LEAP_MS:
        counters.leap_from, counters.leap_to = counters.high, now
    elif counters.leap_to and now < counters.leap_to - LEAP_MS:
        _rewind(state)
    if counters.spent_to and now >= counters.spent_from:
        _skip_spent(state)
    counters.high = max(counters.high, now)


def _rewind(state: State) -> None:
    counters = state.counters
    resume = max(state.now, counters.leap_from)
    counters.spent_from, counters.spent_to = counters.leap_to, counters.high
    for job in state.catalog.jobs.values():
        if job.last > resume and not (job.schedule and job.schedule.once):
            # With catch-up, it ran some occurrences from just before the clock landed.
            counters.spent_from = max(
                min(counters.spent_from, counters.leap_to - job.policy.window), resume + 1
            )
            job.last, job.due, job.backlog = resume, 0, None
            state.changes.progress.append(job)
            state.unarmed.append(job)
    counters.high, counters.leap_from, counters.leap_to = resume, 0, 0


def _skip_spent(state: State) -> None:
    counters = state.counters
    for job in state.catalog.jobs.values():
        if job.last < counters.spent_to and not (job.schedule and job.schedule.once):
            job.last, job.due = counters.spent_to, 0
            state.changes.progress.append(job)
            state.unarmed.append(job)
    counters.spent_from = counters.spent_to = 0
