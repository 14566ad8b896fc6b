"""ServerService: the directory as users see it, and what they can do to a server."""

from typing import Any

from tickwell.broker import paging
from tickwell.broker.context import Broker
from tickwell.internal.v1.stored_pb2 import Member
from tickwell.model import limits
from tickwell.model.errors import NotFound
from tickwell.model.health import health
from tickwell.model.names import check_name, suggest
from tickwell.model.times import now_ms, to_timestamp
from tickwell.rpc.access import caller
from tickwell.store import keys
from tickwell.v1 import server_pb2 as pb
from tickwell.v1.server_pb2_grpc import ServerServiceServicer

_LISTED_SECONDS = 60


class ServerServicer(ServerServiceServicer):
    """A token that is limited to apps sees the schedulers, and the agents that serve one of its apps."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._directory = broker.directory

    async def ListServers(self, request: pb.ListServersRequest, context: Any) -> pb.ListServersResponse:
        names, token = paging.page_of(await self._visible(), request.page_size, request.page_token)
        seconds = _LISTED_SECONDS if request.with_series else 0
        await self._directory.exchange.learn(names, seconds=seconds)
        members = self._broker.holder.members
        shown, cut_at = paging.fit(names, lambda name: self._view(name, members, seconds))
        return pb.ListServersResponse(servers=shown, next_page_token=cut_at or token)

    async def GetServer(self, request: pb.GetServerRequest, context: Any) -> pb.Server:
        await self._require(request.name)
        return await self._get(request.name, limits.LOAD_SERIES_SECONDS)

    async def DrainServer(self, request: pb.DrainServerRequest, context: Any) -> pb.Server:
        await self._require(request.name)
        await self._broker.writer.put(keys.DRAINED + request.name, b"")
        return await self._get(request.name)

    async def ResumeServer(self, request: pb.ResumeServerRequest, context: Any) -> pb.Server:
        await self._require(request.name)
        await self._broker.writer.delete(keys.DRAINED + request.name)
        return await self._get(request.name)

    async def PromoteServer(self, request: pb.PromoteServerRequest, context: Any) -> pb.Server:
        await self._require(request.name)
        await self._directory.steering.promote(request.name)
        return await self._get(request.name)

    async def _visible(self) -> set[str]:
        directory, who = self._directory, caller()
        with_agents = await directory.seen_by(who)
        # A drain outlasts its server, which stays listed so that it can be resumed.
        drained = (name for name in self._broker.catalog.drained if directory.serves(name, who))
        return {*with_agents, *drained, *self._broker.holder.members}

    async def _require(self, name: str) -> None:
        check_name(name, "name")
        if name not in (known := await self._visible()):
            remedy = suggest(name, known, "`tickwell server list` shows those that exist")
            raise NotFound(f"there is no server {name}; {remedy}", reason="SERVER_NOT_FOUND", field="name")

    async def _get(self, name: str, seconds: int = 0) -> pb.Server:
        await self._directory.exchange.learn([name], seconds=seconds)
        return self._view(name, self._broker.holder.members, seconds)

    def _view(self, name: str, members: dict[str, Member], seconds: int) -> pb.Server:
        directory, who = self._directory, caller()
        server = pb.Server(name=name, role=pb.SERVER_ROLE_NONE, drained=name in self._broker.catalog.drained)
        holder = self._broker.holder.member
        holds = holder is not None and holder.name == name
        if member := holder if holds else members.get(name):
            server.role = pb.SERVER_ROLE_SCHEDULER if holds else pb.SERVER_ROLE_SPARE
            server.address, server.priority = member.address, member.priority
        record = directory.ledger.record(name)
        if record is None or not directory.serves(name, who):
            return server
        hello = directory.ledger.hello(name)
        server.connected = not record.state.left_at
        server.apps.extend(filter(who.sees, hello.apps))
        server.labels.update(hello.labels)
        server.handlers.extend(hello.handlers)
        server.allow.extend(hello.allow)
        server.version = hello.version
        server.started_at.CopyFrom(to_timestamp(hello.started_at))
        rules = directory.book().rules
        for flow, state in sorted(record.state.flows.items()):
            if flow in rules and rules[flow].is_active_in(state) and all(map(who.sees, rules[flow].apps)):
                server.active_flows.append(flow)
        loads = directory.exchange.series(name).loads(now_ms() - seconds * 1000)
        if seconds:
            server.series.extend(loads)
        if loads and server.connected:
            load = loads[-1]
            server.cpu, server.memory, server.disk = load.cpu, load.memory, load.disk
            server.running, server.queued, server.pool_size = load.running, load.queued, load.pool_size
            server.health = health(load.cpu, load.memory)
            server.gauges.update(load.gauges)
        return server
