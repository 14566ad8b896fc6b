"""Runs, and a handle on one of them."""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from tickwell.model.codec import from_plain
from tickwell.model.errors import DeadlineExceeded, InvalidArgument, TickwellError, Unavailable
from tickwell.model.runs import OPEN
from tickwell.model.times import parse_duration
from tickwell.sdk.arguments import needs_zone, new_request_id, seconds, several
from tickwell.sdk.link import Link
from tickwell.sdk.pages import AsyncListing
from tickwell.sdk.record import DurationLike, TimeLike
from tickwell.v1 import run_service_pb2 as api
from tickwell.v1.records import Run, RunState


class RunFailed(TickwellError):
    """The run whose result was asked for ended in a state other than succeeded."""

    def __init__(self, run: Run) -> None:
        why = f": {run.reason}" if run.reason else ""
        super().__init__(f"run {run.id} of {run.job} ended as {run.state}{why}", reason="RUN_FAILED")
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return RunFailed, (self.run,)


class LogChunk(NamedTuple):
    """A piece of one task's output, standard output and error together."""

    attempt: int
    task: int
    server: str
    data: bytes


class AsyncRunHandle:
    def __init__(self, link: Link, id: str, opened: Run | None = None) -> None:
        self._link = link
        self.id = id
        self.opened = opened
        """The run as it was when the call that made this handle opened it."""

    def __repr__(self) -> str:
        return f"<run {self.id}>"

    async def get(self) -> Run:
        """The run as it is now."""
        return Run(await self._link.call(from_plain(api.GetRunRequest, {"id": self.id})))

    async def watch(self, timeout: DurationLike | None = None) -> AsyncGenerator[Run, None]:
        """Yields the run as it changes, until it has ended."""
        request, limit = from_plain(api.WatchRunRequest, {"id": self.id}), seconds(timeout)
        try:
            async with aclosing(self._link.stream(type(request), lambda: request, timeout=limit)) as runs:
                async for run in runs:
                    yield Run(run)
                    if run.state not in OPEN:
                        return
        except DeadlineExceeded:
            if limit is None:
                raise
            raise DeadlineExceeded(
                f"run {self.id} has not ended after {limit:g}s; it goes on unless you cancel it",
                reason="WAIT_TIMED_OUT",
            ) from None
        raise Unavailable(f"the broker stopped reporting on run {self.id}; wait for it again")

    async def wait(self, timeout: DurationLike | None = None) -> Run:
        """Returns the run once it has ended, however it ended. Raises DeadlineExceeded after `timeout`."""
        async for run in self.watch(timeout):
            last = run
        return last

    async def result(self, timeout: DurationLike | None = None) -> Any:
        """Waits, and returns what the handler returned. Raises RunFailed unless the run succeeded."""
        run = await self.wait(timeout)
        if run.state != "succeeded":
            raise RunFailed(run)
        return run.result

    async def logs(self, *, follow: bool = False) -> AsyncGenerator[LogChunk, None]:
        """The output so far or, with `follow`, until the run has ended."""
        request = from_plain(api.ReadLogsRequest, {"id": self.id, "follow": follow})
        delivered, received = Counter[tuple[int, int]](), Counter[tuple[int, int]]()

        def start_over() -> api.ReadLogsRequest:
            received.clear()
            return request

        async with aclosing(self._link.stream(type(request), start_over)) as chunks:
            async for chunk in chunks:
                task = chunk.attempt, chunk.task
                data = chunk.data[delivered[task] - received[task] :]
                received[task] += len(chunk.data)
                delivered[task] += len(data)
                if data:
                    yield LogChunk(chunk.attempt, chunk.task, chunk.server, data)

    async def cancel(self) -> Run:
        """Stops every task of the run, which is not retried."""
        return Run(await self._link.call(from_plain(api.CancelRunRequest, {"id": self.id})))

    async def retry(self, *, request_id: str = "") -> "AsyncRunHandle":
        """Opens a new run with the `scheduled_at` and `params` of this one, which must have ended."""
        request = from_plain(
            api.RetryRunRequest, {"id": self.id, "request_id": request_id or new_request_id()}
        )
        run = Run(await self._link.call(request))
        return AsyncRunHandle(self._link, run.id, run)


class AsyncRuns:
    def __init__(self, link: Link, zone_of: Callable[[str], Awaitable[str]]) -> None:
        self._link = link
        self._zone_of = zone_of

    def list(
        self,
        job: str = "",
        *,
        app: str = "",
        state: RunState | Iterable[RunState] = (),
        since: TimeLike | DurationLike | None = None,
        limit: int | None = None,
    ) -> AsyncListing[Run]:
        """Open runs, then finished ones, each newest first. A duration as `since` counts back from now."""
        if isinstance(since, str | int | float | timedelta) and not needs_zone(since):  # 20270101 is a date
            with suppress(InvalidArgument):  # Then it is a time.
                since = datetime.now(UTC) - timedelta(milliseconds=parse_duration(since))

        async def request() -> api.ListRunsRequest:
            zone = await self._zone_of(job) if job and needs_zone(since) else "UTC"
            return from_plain(
                api.ListRunsRequest,
                {"job": job, "app": app, "states": several(state), "since": since},
                zone=zone,
            )

        return AsyncListing(self._link, request, Run, limit)

    def handle(self, id: str) -> AsyncRunHandle:
        """A handle to wait for, read, cancel or retry the run with this id."""
        return AsyncRunHandle(self._link, id)

    async def get(self, id: str) -> Run:
        return await self.handle(id).get()

    async def cancel(self, id: str) -> Run:
        return await self.handle(id).cancel()

    async def retry(self, id: str, *, request_id: str = "") -> AsyncRunHandle:
        return await self.handle(id).retry(request_id=request_id)

    def logs(self, id: str, *, follow: bool = False) -> AsyncGenerator[LogChunk, None]:
        return self.handle(id).logs(follow=follow)
