"""Jobs and apps as the API shows them."""

from tickwell.broker.catalog import Catalog
from tickwell.broker.edits import apps, jobs
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredJob
from tickwell.model import limits
from tickwell.model.describe import describe_schedule
from tickwell.model.errors import TickwellError
from tickwell.model.schedule import Schedule, compile_schedule
from tickwell.v1.app_pb2 import App
from tickwell.v1.job_pb2 import Job


def sub_app_name(app: str, number: int) -> str:
    return f"{app}-{number}"


def schedule_of(catalog: Catalog, stored: StoredJob, anchor: int) -> Schedule | None:
    job = stored.job
    return compile_schedule(
        job,
        anchor=anchor,
        zone=catalog.zone_of(stored),
        calendar=catalog.calendars.get(job.calendar),
        key=f"{job.app}/{job.name}",
    )


def show_job(catalog: Catalog, stored: StoredJob, now: int, times: int = 5) -> Job:
    """Fills in the output-only fields of `stored.job`, in place. `times` 0 leaves out the schedule's."""
    job = stored.job
    job.etag = jobs.etag(stored)
    job.sub_app = sub_app_name(job.app, stored.sub_app)
    job.set = stored.set
    job.created_at.seconds, job.created_at.nanos = divmod(stored.created_at * 1_000_000, 10**9)
    job.updated_at.seconds, job.updated_at.nanos = divmod(stored.updated_at * 1_000_000, 10**9)
    if not times:
        return job
    try:
        job.schedule_text = describe_schedule(job, catalog.zone_of(stored))
        schedule = None if job.paused else schedule_of(catalog, stored, stored.anchor)
        for at in schedule.upcoming(now, times) if schedule and not schedule.delay else ():
            job.next_times.add(seconds=at // 1000, nanos=at % 1000 * 1_000_000)
    except TickwellError as error:
        job.schedule_text = f"the stored schedule cannot be read: {error}"
    return job


def show_app(catalog: Catalog, stored: StoredApp, *, with_sub_apps: bool) -> App:
    app = App(etag=apps.etag(stored))
    app.MergeFrom(stored.app)
    if held := catalog.jobs.apps.get(app.name):
        app.job_count = held.count
        for number in sorted(held.sub_apps)[: limits.SUB_APPS_SHOWN] if with_sub_apps else ():
            app.sub_apps.add(name=sub_app_name(app.name, number), job_count=len(held.sub_apps[number]))
    return app
