"""What to do when the wall clock is stepped.

Progress never goes back, so a clock that is set back repeats nothing: jobs wait. The exception is a clock
that leapt far ahead and has been put right, which would strand every job. Progress is then rewound into the
span that was leapt over, and the few occurrences that ran while the clock was ahead are remembered as spent.
"""

from tickwell.scheduler.jobs import NEVER, Job
from tickwell.scheduler.state import State

LEAP_MS = 3_600_000
BEHIND_MS = 10_000


def observe(state: State) -> None:
    counters, now = state.counters, state.now
    if counters.high and now > counters.high + LEAP_MS:
        counters.leap_from, counters.leap_to = counters.high, now
    elif counters.leap_to and now < counters.leap_to - LEAP_MS:
        _rewind(state)
    elif counters.spent_to and now > counters.spent_to + LEAP_MS:
        counters.spent_from = counters.spent_to = 0
    counters.high = max(counters.high, now)


def _rewind(state: State) -> None:
    counters = state.counters
    resume = max(state.now, counters.leap_from)
    for job in state.catalog.jobs.values():
        if job.last > resume and not (job.schedule and job.schedule.once):
            job.last, job.due, job.backlog = resume, 0, None
            state.changes.progress.append(job)
            state.unarmed.append(job)
    counters.spent_from, counters.spent_to = counters.leap_to, counters.high
    counters.high, counters.leap_from, counters.leap_to = resume, 0, 0


def is_spent(state: State, job: Job) -> bool:
    """Whether the due occurrence ran while the clock was ahead: in the catch-up window, or just before."""
    counters, schedule = state.counters, job.schedule
    if job.due > counters.spent_to or schedule is None or schedule.delay or schedule.once:
        return False
    following = (schedule.next(job.due) or NEVER) if job.policy.older_once else job.due
    return following >= counters.spent_from - job.policy.window


def may_recur(state: State, at: int) -> bool:
    """Whether an instant may come round twice, so that a record of it must leave its run's id free."""
    counters = state.counters
    return counters.leap_from < at < counters.leap_to or at <= counters.spent_to
