"""The scheduler's gRPC services: agents' streams, and the broker's calls."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

import grpc

from tickwell.internal.v1 import control_pb2, dispatch_pb2
from tickwell.model.errors import InvalidArgument, TickwellError, Unavailable
from tickwell.model.names import check_name
from tickwell.model.runs import RunId
from tickwell.rpc.access import Caller, caller
from tickwell.rpc.tasks import cancel
from tickwell.scheduler import lifecycle, queries, reports, triggers
from tickwell.scheduler.fleet import Link
from tickwell.scheduler.standby import Standby
from tickwell.scheduler.state import State
from tickwell.scheduler.term import Term
from tickwell.store.journal import run_key
from tickwell.v1 import cluster_pb2

Context = grpc.aio.ServicerContext[Any, Any]


COMPLAINT_SECONDS = 2


class Desk:
    """Streams stay open whoever holds the role, so that a takeover needs no new connection."""

    def __init__(self, standby: Standby, check_claim: Callable[[str, Caller], Awaitable[None]]) -> None:
        self.standby = standby
        self._check_claim = check_claim
        self.term: Term | None = None
        self.problems: Callable[[], Iterable[cluster_pb2.Problem]] = list
        self._links: dict[int, Link] = {}
        self._peers = dispatch_pb2.SchedulerMessage()
        self._complaints: dict[int, tuple[int, float]] = {}  # by link: the epoch, and when
        self.complained = asyncio.Event()

    def begin(self, term: Term) -> None:
        self.term = term
        # Of two streams under one name, the first keeps it: the incarnation with open tasks, else the newer.
        known = {agent.incarnation for agent in term.core.state.agents.values()}
        links = self._links.values()
        for link in sorted(
            links, key=lambda one: (one.hello.incarnation not in known, -one.hello.started_at)
        ):
            term.tell(partial(reports.attach, link=link))

    def announce(self, addresses: list[str]) -> None:
        if addresses != list(self._peers.peers.addresses):
            self._peers = dispatch_pb2.SchedulerMessage(peers=dispatch_pb2.Peers(addresses=addresses))
            for link in self._links.values():
                link.send(self._peers)

    def all_complain(self, epoch: int) -> bool:
        """Whether every agent here says that the holder of an epoch does not answer it."""
        since = time.monotonic() - COMPLAINT_SECONDS
        fresh = sum(about == epoch and at > since for about, at in self._complaints.values())
        return 0 < fresh == len(self._links)

    def hang_up(self) -> None:
        for link in self._links.values():
            link.close(Unavailable("the scheduler is shutting down"))

    async def Attach(self, requests: AsyncIterator[dispatch_pb2.AgentMessage], context: Context) -> None:
        first = await anext(requests := aiter(requests), None)
        if first is None or not first.hello.incarnation:
            raise InvalidArgument("an agent's stream opens with its Hello", field="hello")
        hello, who = first.hello, caller()
        check_name(hello.name, "name")
        for app in hello.apps:
            who.require(app)
        await self._check_claim(hello.name, who)
        outgoing: asyncio.Queue[dispatch_pb2.SchedulerMessage] = asyncio.Queue()
        closed: asyncio.Future[TickwellError] = asyncio.get_running_loop().create_future()
        link = Link(
            hello,
            frozenset(hello.apps) or who.apps,
            outgoing.put_nowait,
            lambda error: None if closed.done() else closed.set_result(error),
        )
        link.send(self._peers)
        self._links[id(link)] = link
        if self.term is not None:
            self.term.tell(partial(reports.attach, link=link))
        pumps = (
            asyncio.create_task(self._read(link, requests)),
            asyncio.create_task(_write(outgoing, context)),
        )
        try:
            await asyncio.wait((closed, *pumps), return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._links[id(link)]
            self._complaints.pop(id(link), None)
            if self.term is not None:
                self.term.tell(partial(reports.detach, link=link))
            await cancel(pumps)
        if closed.done():
            raise closed.result()

    async def _read(self, link: Link, requests: AsyncIterator[dispatch_pb2.AgentMessage]) -> None:
        async for message in requests:
            if message.unanswered_epoch:
                self._complaints[id(link)] = message.unanswered_epoch, time.monotonic()
                self.complained.set()
            elif (term := self.term) is not None:
                term.mention(partial(reports.take_report, link=link, report=message.report))
                await term.room()

    async def Vouch(self, request: dispatch_pb2.VouchRequest, context: Context) -> dispatch_pb2.VouchResponse:
        if (term := self.term) is not None:
            await term.room()
            term.tell(partial(reports.vouch, name=request.name, incarnation=request.incarnation))
        return dispatch_pb2.VouchResponse()

    def _holding(self) -> Term:
        if self.term is None:
            raise Unavailable("this scheduler does not hold the role", reason="NOT_THE_HOLDER")
        return self.term

    async def _live(self, question: Callable[[State], control_pb2.LiveRuns]) -> control_pb2.LiveRuns:
        term = self._holding()
        live = await term.ask(question)
        live.position = term.journal.head.whole
        return live

    async def AwaitDefinitions(
        self, request: control_pb2.AwaitDefinitionsRequest, context: Context
    ) -> control_pb2.AwaitDefinitionsResponse:
        await self.standby.reach(request.revision)
        return control_pb2.AwaitDefinitionsResponse()

    async def OpenRuns(
        self, request: control_pb2.OpenRunsRequest, context: Context
    ) -> control_pb2.OpenRunsResponse:
        opened: list[RunId] = []

        def open_runs(state: State) -> control_pb2.LiveRuns:
            opened.extend(triggers.open_runs(state, request))
            live = queries.one_run(state, opened[0])
            for run in live.runs:
                run.ClearField("reason")  # it has not been placed yet
            return live

        live = await self._live(open_runs)
        keys = [run_key(run) for run in opened]
        return control_pb2.OpenRunsResponse(keys=keys, live=live)

    async def StopRun(self, request: control_pb2.StopRunRequest, context: Context) -> control_pb2.LiveRuns:
        run_id = RunId(request.run.uid, request.run.at, request.run.seq)

        def stop(state: State) -> control_pb2.LiveRuns:
            if run := triggers.find(state, run_id):
                lifecycle.stop(state, run, request.reason or "cancelled")
            return queries.one_run(state, run_id)

        return await self._live(stop)

    async def ListLiveRuns(
        self, request: control_pb2.ListLiveRunsRequest, context: Context
    ) -> control_pb2.LiveRuns:
        return await self._live(partial(queries.list_runs, request=request))

    async def Describe(
        self, request: control_pb2.DescribeRequest, context: Context
    ) -> control_pb2.DescribeResponse:
        term = self._holding()
        answer = await term.ask(partial(queries.describe, request=request))
        answer.position = term.journal.head.whole
        answer.problems.extend(self.problems())
        return answer


async def _write(outgoing: asyncio.Queue[dispatch_pb2.SchedulerMessage], context: Context) -> None:
    """The stream's one writer. Steps fill its queue in order, so no assignment follows its own ack."""
    while True:
        await context.write(await outgoing.get())
