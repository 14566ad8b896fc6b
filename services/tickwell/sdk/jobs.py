"""Jobs. A `job` argument is APP/NAME, or NAME for the app "default"."""

import builtins
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Unpack

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from tickwell.model import limits
from tickwell.model.codec import from_plain
from tickwell.model.errors import InvalidArgument, NotFound
from tickwell.model.names import DEFAULT_APP, in_app, split_job
from tickwell.sdk.arguments import needs_zone, new_request_id, several
from tickwell.sdk.link import Link
from tickwell.sdk.pages import AsyncListing
from tickwell.sdk.record import TimeLike
from tickwell.sdk.runs import AsyncRunHandle
from tickwell.v1 import app_pb2, job_pb2
from tickwell.v1 import job_service_pb2 as api
from tickwell.v1.records import Job, JobFields, JobStats, PutResult, RecentStates, Run, RunState

_BATCH_BYTES = 2 * limits.MIB  # half of what gRPC takes in one message


class AsyncJobs:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def create(self, name: str, *, request_id: str = "", **fields: Unpack[JobFields]) -> Job:
        """Saves a new job, or raises AlreadyExists. A repeat of a `request_id` returns the same job."""
        job = await self._message(name, fields, {})
        request = api.CreateJobRequest(job=job, request_id=request_id or new_request_id())
        return Job(await self._link.call(request))

    async def put(self, name: str, **fields: Unpack[JobFields]) -> Job:
        """Creates the job or replaces it whole. An unchanged schedule keeps its phase."""
        job = await self._message(name, fields, {})
        return Job(await self._link.call(api.PutJobRequest(job=job), repeatable=not job.etag))

    async def get(self, job: str) -> Job:
        return Job(await self._link.call(from_plain(api.GetJobRequest, {"job": job})))

    def list(
        self,
        *,
        app: str = "",
        sub_app: str = "",
        tags: Mapping[str, str] | None = None,
        paused: bool | None = None,
        search: str = "",
        set: str = "",
        definitions_only: bool = False,
        limit: int | None = None,
    ) -> AsyncListing[Job]:
        """By app, then name. `search` is part of APP/NAME. `definitions_only` leaves out the next times."""
        filters = {
            "app": app,
            "sub_app": sub_app,
            "tags": tags,
            "paused": paused,
            "search": search,
            "set": set,
        }
        request = from_plain(api.ListJobsRequest, {**filters, "definitions_only": definitions_only})
        return AsyncListing(self._link, request, Job, limit)

    async def update(self, job: str, **fields: Unpack[JobFields]) -> Job:
        """Changes the fields given; None clears one. With `etag`, raises Conflict if the job has changed."""
        if not (paths := [name for name in fields if name not in ("app", "etag")]):
            raise InvalidArgument("nothing to change; give at least one field", reason="EMPTY_UPDATE")
        message = await self._message(job, fields, {}, merging=True)
        if fields.get("name", message.name) != message.name:
            raise InvalidArgument("a job keeps its name; create another, and delete this one", field="name")
        request = api.UpdateJobRequest(job=message, update_mask=FieldMask(paths=paths))
        return Job(await self._link.call(request, repeatable=not message.etag))

    async def delete(self, job: str, *, etag: str = "") -> None:
        """Cancels the job's queued runs. Running ones finish."""
        await self._link.call(from_plain(api.DeleteJobRequest, {"job": job, "etag": etag}), deletes=True)

    async def put_many(
        self, jobs: Iterable[Mapping[str, Any]], *, set: str = "", dry_run: bool = False
    ) -> PutResult:
        """Puts any number of jobs, each a mapping of `name` and other fields.

        They are read, checked and written up to 5,000 at a time, so an error leaves earlier batches
        in place, and repeating the call is safe. `apply` checks everything first.
        """
        total, zones = api.BatchPutJobsResponse(), dict[str, str]()
        request, size = api.BatchPutJobsRequest(set=set, dry_run=dry_run), 0
        for index, fields in enumerate(jobs):
            try:
                job = await self._message(fields.get("name", ""), fields, zones)
            except InvalidArgument as error:
                error.field = f"jobs[{index}].{error.field}".rstrip(".")
                raise
            request.jobs.append(job)
            size += job.ByteSize()
            if len(request.jobs) == limits.BATCH_JOBS or size > _BATCH_BYTES:
                await self._put_batch(request, total)
                request, size = api.BatchPutJobsRequest(set=set, dry_run=dry_run), 0
        if request.jobs:
            await self._put_batch(request, total)
        return PutResult(total)

    async def delete_many(self, jobs: Iterable[str]) -> int:
        """Returns how many were deleted. Jobs that do not exist are passed over."""
        return sum([(await self._link.call(request)).deleted for request in _deletions(several(jobs))])

    async def pause(self, job: str) -> Job:
        return Job(await self._link.call(from_plain(api.PauseJobRequest, {"job": job})))

    async def resume(self, job: str) -> Job:
        """Occurrences that fell in the pause are not made up."""
        return Job(await self._link.call(from_plain(api.ResumeJobRequest, {"job": job})))

    async def run(
        self, job: str, *, params: object = None, server: str = "", request_id: str = ""
    ) -> AsyncRunHandle:
        """Opens a run now. `params` replaces the job's for this run; `server` reaches a spare too.

        For an hour, a repeat with the same `request_id` returns the same run.
        """
        fields = {
            "job": job,
            "params": params,
            "server": server,
            "request_id": request_id or new_request_id(),
        }
        run = Run(await self._link.call(from_plain(api.TriggerJobRequest, fields)))
        return AsyncRunHandle(self._link, run.id, run)

    async def backfill(
        self, job: str, start: TimeLike, end: TimeLike, *, request_id: str = ""
    ) -> builtins.list[str]:
        """Runs each occurrence from `start` to `end`, inclusive, in order. Returns the runs' ids."""
        zone = await self.timezone(job) if needs_zone(start, end) else "UTC"
        fields = {"job": job, "start": start, "end": end, "request_id": request_id or new_request_id()}
        return list((await self._link.call(from_plain(api.BackfillJobRequest, fields, zone=zone))).run_ids)

    async def stats(self, job: str) -> JobStats:
        """Counts for today, yesterday and in total, and the last 10 finished runs."""
        return JobStats(await self._link.call(from_plain(api.GetJobStatsRequest, {"job": job})))

    async def recent_states(self, jobs: Iterable[str]) -> dict[str, builtins.list[RunState]]:
        """How the last 10 runs of up to 5,000 jobs ended: by APP/NAME, newest first."""
        response = await self._link.call(from_plain(api.GetRecentStatesRequest, {"jobs": several(jobs)}))
        return {each.job: RecentStates(each).states for each in response.jobs}

    async def timezone(self, job: str) -> str:
        """The zone that the job's times are read in: its own, else its app's, else UTC."""
        found = await self.get(job)
        return found.timezone or await self._app_zone(found.app)

    async def _app_zone(self, app: str) -> str:
        try:
            return (await self._link.call(app_pb2.GetAppRequest(name=app))).timezone or "UTC"
        except NotFound:
            return "UTC"

    async def _message(
        self, job: str, fields: Mapping[str, Any], zones: dict[str, str], *, merging: bool = False
    ) -> job_pb2.Job:
        app, name = fields.get("app") or DEFAULT_APP, job
        if isinstance(job, str) and "/" in job:
            app, name = split_job(in_app(job, fields.get("app")))
        zone = fields.get("timezone")
        if not zone and needs_zone(fields.get("at"), fields.get("start"), fields.get("end")):
            if merging and "timezone" not in fields:
                zone = await self.timezone(f"{app}/{name}")
            else:
                zone = zones[app] = zones.get(app) or await self._app_zone(app)
        return from_plain(job_pb2.Job, {**fields, "app": app, "name": name}, zone=zone or "UTC")

    async def _put_batch(self, request: api.BatchPutJobsRequest, total: api.BatchPutJobsResponse) -> None:
        try:
            response = await self._link.call(request)
        except InvalidArgument as error:
            if error.field.startswith("jobs["):
                index, _, rest = error.field.removeprefix("jobs[").partition("]")
                error.field = f"jobs[{int(index) + total.created + total.updated + total.unchanged}]{rest}"
            raise
        total.created += response.created
        total.updated += response.updated
        total.unchanged += response.unchanged


def _deletions(jobs: list[str]) -> Iterator[Message]:
    for start in range(0, len(jobs), limits.BATCH_JOBS):
        yield from_plain(api.BatchDeleteJobsRequest, {"jobs": jobs[start : start + limits.BATCH_JOBS]})
