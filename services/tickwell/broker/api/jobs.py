"""JobService."""

import asyncio
from collections.abc import Sized
from typing import Any

from google.protobuf.empty_pb2 import Empty

from tickwell.broker import bulk, paging, triggers
from tickwell.broker.catalog import no_such_job
from tickwell.broker.context import Broker
from tickwell.broker.draft import Draft
from tickwell.broker.edits import jobs
from tickwell.broker.edits.shared import Action
from tickwell.broker.search import find_jobs
from tickwell.broker.views import show_job
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, TickwellError
from tickwell.model.names import DEFAULT_APP, check_name, split_job
from tickwell.model.times import now_ms
from tickwell.rpc.access import Caller, caller
from tickwell.store import keys
from tickwell.v1 import job_service_pb2 as pb
from tickwell.v1.job_pb2 import Job
from tickwell.v1.job_service_pb2_grpc import JobServiceServicer
from tickwell.v1.run_pb2 import Run


class JobServicer(JobServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._catalog = broker.catalog
        self._write = broker.writer.write

    async def CreateJob(self, request: pb.CreateJobRequest, context: Any) -> Job:
        who = caller()
        job, request_id = jobs.accept(request.job, who), triggers.checked_request_id(request.request_id)
        return self._show(await self._write(lambda draft: jobs.create_job(draft, job, who, request_id)))

    async def PutJob(self, request: pb.PutJobRequest, context: Any) -> Job:
        who = caller()
        job = jobs.accept(request.job, who)
        return self._show(await self._write(lambda draft: jobs.put_job(draft, job, who)[1]))

    async def GetJob(self, request: pb.GetJobRequest, context: Any) -> Job:
        return self._show(await self._read(request.job))

    async def ListJobs(self, request: pb.ListJobsRequest, context: Any) -> pb.ListJobsResponse:
        who, size = caller(), paging.page_size(request.page_size)
        after = paging.from_token(request.page_token)
        if request.app:
            check_name(request.app, "app")
            who.require(request.app)
        await self._catalog.fresh()
        found, total = await find_jobs(self._catalog.jobs, request, who.apps, after, size + 1)
        response = pb.ListJobsResponse(total_size=total)
        now, room, times = now_ms(), limits.PAGE_BYTES, 0 if request.definitions_only else 1
        for index, key in enumerate(found):
            if index == size or room <= 0:
                response.next_page_token = paging.to_token(found[index - 1])
                break
            if (stored := self._catalog.job(key)) is not None:
                job = show_job(self._catalog, stored, now, times)
                response.jobs.append(job)
                room -= job.ByteSize()
            if index % 250 == 249:
                await asyncio.sleep(0)
        return response

    async def UpdateJob(self, request: pb.UpdateJobRequest, context: Any) -> Job:
        who, patch, mask = caller(), request.job, request.update_mask
        check_name(patch.name, "name")
        key = _key(f"{patch.app or DEFAULT_APP}/{patch.name}", who)
        return self._show(await self._write(lambda draft: jobs.update_job(draft, key, patch, mask, who)))

    async def DeleteJob(self, request: pb.DeleteJobRequest, context: Any) -> Empty:
        key = _key(request.job, caller())
        if await self._write(lambda draft: jobs.delete_job(draft, key, request.etag)) is Action.NONE:
            raise no_such_job(key)
        return Empty()

    async def BatchPutJobs(self, request: pb.BatchPutJobsRequest, context: Any) -> pb.BatchPutJobsResponse:
        _check_batch(request.jobs)
        intake = bulk.Intake(caller(), request.set)
        await intake.add_items("jobs", request.jobs)
        plan = await intake.plan(self._catalog)
        if not request.dry_run:
            await plan.write(self._broker)
        done = plan.report(done=False)
        return pb.BatchPutJobsResponse(created=done.created, updated=done.updated, unchanged=done.unchanged)

    async def BatchDeleteJobs(
        self, request: pb.BatchDeleteJobsRequest, context: Any
    ) -> pb.BatchDeleteJobsResponse:
        _check_batch(request.jobs)
        who = caller()
        named: list[str] = []
        for name in request.jobs:
            try:
                named.append(_key(name, who))
            except TickwellError as error:
                raise bulk.located(error, "jobs", len(named)) from None
        step = bulk.Step(keys.JOBS, "jobs", jobs.delete_job, named)
        plan = bulk.Plan([step])
        await plan.rehearse(self._catalog)
        await plan.write(self._broker)
        return pb.BatchDeleteJobsResponse(deleted=step.results.count(Action.DELETE))

    async def PauseJob(self, request: pb.PauseJobRequest, context: Any) -> Job:
        return await self._set_paused(request.job, True)

    async def ResumeJob(self, request: pb.ResumeJobRequest, context: Any) -> Job:
        return await self._set_paused(request.job, False)

    async def TriggerJob(self, request: pb.TriggerJobRequest, context: Any) -> Run:
        stored = await self._read(request.job)
        return await triggers.trigger(self._broker, stored, request, caller(), _traceparent(context))

    async def BackfillJob(self, request: pb.BackfillJobRequest, context: Any) -> pb.BackfillJobResponse:
        stored = await self._read(request.job)
        runs = await triggers.backfill(self._broker, stored, request, _traceparent(context))
        return pb.BackfillJobResponse(run_ids=runs)

    async def GetJobStats(self, request: pb.GetJobStatsRequest, context: Any) -> pb.JobStats:
        return await self._broker.history.stats(await self._read(request.job))

    async def GetRecentStates(
        self, request: pb.GetRecentStatesRequest, context: Any
    ) -> pb.GetRecentStatesResponse:
        _check_batch(request.jobs)
        named = [_key(name, caller()) for name in request.jobs]
        await self._catalog.fresh()
        found = {key: stored for key in named if (stored := self._catalog.job(key)) is not None}
        states = await self._broker.history.recent_states(list(found.values()))
        return pb.GetRecentStatesResponse(
            jobs=[pb.RecentStates(job=key, states=states[stored.uid]) for key, stored in found.items()]
        )

    async def _set_paused(self, name: str, paused: bool) -> Job:
        who = caller()
        key = _key(name, who)

        def decide(draft: Draft) -> StoredJob:
            return jobs.set_paused(draft, key, paused, who)

        return self._show(await self._write(decide))

    async def _read(self, name: str) -> StoredJob:
        key = _key(name, caller())
        await self._catalog.fresh()
        stored = self._catalog.job(key)
        if stored is None:
            raise no_such_job(key)
        return stored

    def _show(self, stored: StoredJob) -> Job:
        return show_job(self._catalog, stored, now_ms())


def _key(name: str, who: Caller) -> str:
    app, job = split_job(name)
    who.require(app)
    return f"{app}/{job}"


def _check_batch(items: Sized) -> None:
    if len(items) > limits.BATCH_JOBS:
        raise InvalidArgument(
            f"{len(items):,} jobs are too many; send at most {limits.BATCH_JOBS:,} a batch, or use Apply",
            reason="BATCH_TOO_LARGE",
            field="jobs",
        )


def _traceparent(context: Any) -> str:
    return next((str(value) for key, value in context.invocation_metadata() if key == "traceparent"), "")[
        :128
    ]
