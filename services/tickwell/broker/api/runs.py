"""RunService. A run is with the scheduler while it is open, and then in history."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from tickwell.broker.api.run_list import list_runs
from tickwell.broker.context import Broker
from tickwell.broker.history.database import HistoryDown
from tickwell.broker.history.history import no_such_run
from tickwell.broker.history.jobs import app_of
from tickwell.broker.history.outputs import Piece
from tickwell.broker.history.waits import pause
from tickwell.broker.triggers import checked_request_id
from tickwell.internal.v1.control_pb2 import ListLiveRunsRequest, LiveRuns, OpenRunsRequest, StopRunRequest
from tickwell.model import runs
from tickwell.model.errors import FailedPrecondition, PermissionDenied, Unavailable
from tickwell.model.runs import RunId
from tickwell.model.times import now_ms, timestamp_ms
from tickwell.rpc.access import caller
from tickwell.store.journal import run_key
from tickwell.v1.run_pb2 import TRIGGER_RETRY, Run, RunState
from tickwell.v1.run_service_pb2 import (
    CancelRunRequest,
    GetRunRequest,
    ListRunsRequest,
    ListRunsResponse,
    LogChunk,
    ReadLogsRequest,
    RetryRunRequest,
    WatchRunRequest,
)
from tickwell.v1.run_service_pb2_grpc import RunServiceServicer

_WATCH_SECONDS = 0.25
_LOG_OVERLAP_MS = 2000  # an output is stamped a little before it can be read, and by another broker's clock
_LAST_LOGS_MS = 500  # for the logs of a grid's unlisted tasks to arrive, after its end
_CANCEL_SECONDS = 1.0


class RunServicer(RunServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker, self._history = broker, broker.history

    async def ListRuns(self, request: ListRunsRequest, context: Any) -> ListRunsResponse:
        return await list_runs(self._broker, request)

    async def GetRun(self, request: GetRunRequest, context: Any) -> Run:
        run = await self._get(await self._allowed(request.id))
        if run.state in runs.OPEN:
            with suppress(HistoryDown):
                await self._history.fill_tasks(run)
        return run

    async def WatchRun(self, request: WatchRunRequest, context: Any) -> AsyncIterator[Run]:
        last = None
        async with aclosing(self._follow(await self._allowed(request.id))) as states:
            async for run in states:
                if run != last:
                    yield (last := run)

    async def ReadLogs(self, request: ReadLogsRequest, context: Any) -> AsyncIterator[LogChunk]:
        key, since = await self._allowed(request.id), 0
        sent: set[Piece] = set()
        async with aclosing(self._follow(key) if request.follow else self._once(key)) as states:
            async for run in states:
                if run.state not in runs.OPEN:
                    since = 0
                    if run.tasks and len(run.tasks) < sum(level.total for level in run.levels):
                        left = timestamp_ms(run.finished_at) + _LAST_LOGS_MS - now_ms()
                        await asyncio.sleep(min(max(left, 0), _LAST_LOGS_MS) / 1000)
                began = now_ms()
                async for piece, chunk in self._history.logs(key, since):
                    if piece not in sent:
                        sent.add(piece)
                        yield chunk
                since = began - _LOG_OVERLAP_MS

    async def CancelRun(self, request: CancelRunRequest, context: Any) -> Run:
        key = await self._allowed(request.id)
        with self._history.progress.watching(key) as ended:
            stop = StopRunRequest(run=run_key(key), reason=f"cancelled by {caller().name}")
            run = await self._archived(key) or await self._settle(
                key, await self._broker.holder.call("StopRun", stop)
            )
            if run.state in runs.OPEN:
                # Most tasks stop at once, and the caller would rather hear that.
                await pause(_CANCEL_SECONDS, ended)
                return await self._archived(key) or run
        if run.state != runs.CANCELLED:
            raise FailedPrecondition(
                f"run {key} has ended already, as {_word(run.state)}; only an open run can be cancelled",
                reason="RUN_ENDED",
                field="id",
            )
        return run

    async def RetryRun(self, request: RetryRunRequest, context: Any) -> Run:
        key = await self._allowed(request.id)
        if (run := await self._get(key)).state in runs.OPEN:
            raise FailedPrecondition(
                f"run {key} is still {_word(run.state)}; wait for it to end, or cancel it",
                reason="RUN_OPEN",
                field="id",
            )
        if self._broker.catalog.key_of(key.uid) is None:
            raise FailedPrecondition(
                f"the job of run {key} has been deleted; create it again and use `tickwell job run`",
                reason="JOB_DELETED",
                field="id",
            )
        if (finished := await self._history.find(key)) is None:
            raise no_such_run(key)
        opening = OpenRunsRequest(
            uid=key.uid,
            trigger=TRIGGER_RETRY,
            instants=[key.at],
            params=finished.detail.params if finished.detail.HasField("params") else None,
            server=finished.detail.server,
            # The call is sent again after a takeover, so it needs an id even if the client gave none.
            request_id=checked_request_id(request.request_id) or secrets.token_hex(16),
        )
        opened = await self._broker.holder.call("OpenRuns", opening)
        new = opened.keys[0]
        return await self._settle(RunId(new.uid, new.at, new.seq), opened.live)

    async def _allowed(self, text: str) -> RunId:
        """The run that an id names, if the caller may see its job."""
        key = RunId.parse(text)
        if caller().apps:
            if self._broker.catalog.key_of(key.uid) is None:
                await self._broker.catalog.fresh()
            if not (job := await self._history.job_of(key.uid)):
                raise no_such_run(key)
            if not caller().sees(app_of(job)):
                # Ids are easy to guess, so the refusal does not name the app.
                raise PermissionDenied(
                    f"token {caller().name} is limited to {', '.join(sorted(caller().apps))}: "
                    f"use one that covers the app of run {key}",
                    reason="APP_NOT_COVERED",
                )
        return key

    async def _archived(self, key: RunId) -> Run | None:
        """An open run can be read and cancelled while history is down."""
        with suppress(HistoryDown):
            if finished := await self._history.find(key):
                return finished.run
        return None

    async def _settle(self, key: RunId, live: LiveRuns) -> Run:
        return live.runs[0] if live.runs else await self._history.run_when_archived(key, live.position)

    async def _live(self, key: RunId) -> Run:
        return await self._settle(
            key, await self._broker.holder.call("ListLiveRuns", ListLiveRunsRequest(run=run_key(key)))
        )

    async def _get(self, key: RunId) -> Run:
        return await self._archived(key) or await self._live(key)

    async def _once(self, key: RunId) -> AsyncGenerator[Run, None]:
        yield await self._get(key)

    async def _follow(self, key: RunId) -> AsyncGenerator[Run, None]:
        """The run a few times a second, and at once when it ends. It is followed through outages."""
        with self._history.progress.watching(key) as ended:
            run = await self._get(key)
            while run.state in runs.OPEN:
                if not ended.is_set():
                    yield run
                await pause(_WATCH_SECONDS, ended)
                if self._broker.stopping.is_set():
                    raise Unavailable("the broker is stopping; call again", reason="BROKER_STOPPING")
                archived = ended.is_set()
                ended.clear()
                try:
                    run = await (self._get(key) if archived else self._live(key))
                except Unavailable:
                    run = await self._archived(key) or run
        yield run


def _word(state: RunState.ValueType) -> str:
    return RunState.Name(state).removeprefix("RUN_STATE_").lower()
