"""Which schedule a job had when. An edit of the job, of its calendar or of its app's zone begins a new one.

The earlier ones matter for as long as they may have occurrences with no outcome, as after an outage.
"""

from collections.abc import Mapping
from itertools import pairwise

from tickwell.internal.v1.stored_pb2 import StoredApp, StoredCalendar, StoredJob
from tickwell.model.errors import NotFound
from tickwell.model.schedule import Schedule, compile_schedule
from tickwell.scheduler.jobs import NEVER
from tickwell.v1.job_pb2 import Job

# A schedule, from when, and until when.
Period = tuple[Schedule, int, int]


def timeline(
    key: str, stored: StoredJob, app: StoredApp, calendars: Mapping[str, StoredCalendar]
) -> tuple[Schedule | None, int, tuple[Period, ...]]:
    """The schedule in force, when it took effect, and those before it."""
    job, effective = stored.job, stored.effective_at
    if job.calendar and job.calendar not in calendars:
        raise NotFound(f"there is no calendar {job.calendar}; apply it, then the job again")
    periods: list[Period] = []
    for past in stored.past:
        if not past.timing.calendar or past.timing.calendar in calendars:
            periods += _periods(key, past.timing, past.anchor, past.effective_at, past.until, app, calendars)
    schedule = None
    if not job.paused and (own := _periods(key, job, stored.anchor, effective, NEVER, app, calendars)):
        schedule, effective, _ = own.pop()
        periods += own
        if schedule.once:
            effective = _once_from(schedule, stored, effective)
    # A chain of delays owes no fixed instants.
    return schedule, effective, tuple(period for period in periods if not period[0].delay) if periods else ()


def _periods(
    key: str,
    timing: Job,
    anchor: int,
    since: int,
    until: int,
    app: StoredApp,
    calendars: Mapping[str, StoredCalendar],
) -> list[Period]:
    own_zone, days = timing.timezone, calendars[timing.calendar] if timing.calendar else None
    changes = []
    if days is not None:
        since = max(since, days.earlier_at)
        changes.append(days.updated_at)
    if not own_zone and (days is not None or timing.cron):
        since = max(since, app.earlier_timezone_at)
        changes.append(app.timezone_at)
    cuts = sorted(time for time in changes if since < time < until) if changes else ()
    periods = []
    for start, end in pairwise((since, *cuts, until)):
        zone = own_zone or (app.app.timezone if start >= app.timezone_at else app.earlier_timezone) or "UTC"
        calendar = None if days is None else days.calendar if start >= days.updated_at else days.earlier
        if schedule := compile_schedule(timing, anchor=anchor, zone=zone, calendar=calendar, key=key):
            periods.append((schedule, start, end))
    return periods


def _once_from(schedule: Schedule, stored: StoredJob, effective: int) -> int:
    """An `at` that had passed when it was saved is still due. One that passed in a pause is not."""
    if stored.past:
        just_saved = stored.past[-1].until == effective and stored.past[-1].timing.at != stored.job.at
    else:
        just_saved = stored.created_at == effective
    return min(effective, schedule.next(0) or effective) if just_saved else effective
