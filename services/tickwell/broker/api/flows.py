"""FlowService: flows, and how each stands on every server."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from tickwell.broker import paging
from tickwell.broker.balancer.rules import Rule
from tickwell.broker.context import Broker
from tickwell.broker.edits import masks, shared
from tickwell.internal.v1.directory_pb2 import FlowState
from tickwell.model import limits
from tickwell.model.names import check_name
from tickwell.model.times import to_timestamp
from tickwell.model.validate import check_flow
from tickwell.rpc.access import caller
from tickwell.store import keys
from tickwell.v1 import flow_pb2 as pb
from tickwell.v1.flow_pb2_grpc import FlowServiceServicer


class FlowServicer(FlowServiceServicer):
    """A token that is limited to apps sees neither flows that name other apps' jobs, nor their servers."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._directory = broker.directory

    async def PutFlow(self, request: pb.PutFlowRequest, context: Any) -> pb.Flow:
        flow = masks.strip(request.flow)
        check_flow(flow)
        await self._broker.writer.write(lambda draft: shared.put_flow(draft, flow))
        return flow

    async def DeleteFlow(self, request: pb.DeleteFlowRequest, context: Any) -> Empty:
        check_name(request.name, "name")
        await self._broker.writer.write(lambda draft: shared.delete(draft, keys.FLOWS, request.name))
        return Empty()

    async def GetFlow(self, request: pb.GetFlowRequest, context: Any) -> pb.Flow:
        name = request.name
        await self._broker.catalog.fresh()
        if not self._sees(name):
            raise shared.not_found(keys.FLOWS, name)
        flow, rule = self._definition(name), self._directory.book().rules.get(name)
        if rule is None:
            return flow
        servers = await self._directory.seen_by(caller())
        judged = [server for server in servers if not rule.excludes(self._directory.ledger.hello(server))]
        await self._directory.exchange.learn(judged, flow=name)
        shown = {*servers, *(() if caller().apps else flow.servers)}
        statuses = sorted(
            (self._status(rule, server) for server in shown), key=lambda s: (not s.active, s.server)
        )
        _extend(flow, statuses)
        for past in await self._broker.history.activations(name):
            if not caller().apps or past.server in shown:
                flow.activations.append(past)
        return flow

    async def ListFlows(self, request: pb.ListFlowsRequest, context: Any) -> pb.ListFlowsResponse:
        await self._broker.catalog.fresh()
        servers = await self._directory.seen_by(caller())
        visible = filter(self._sees, self._broker.catalog.flows)
        names, token = paging.page_of(visible, request.page_size, request.page_token)
        rules = self._directory.book().rules
        active: dict[str, list[pb.FlowStatus]] = {name: [] for name in names if name in rules}
        for server in servers:
            record = self._directory.ledger.record(server)
            for name, state in record.state.flows.items() if record else ():
                if name in active and rules[name].is_active_in(state):
                    active[name].append(_stored_status(server, state, "active"))
        shown, cut_at = paging.fit(names, lambda name: _extend(self._definition(name), active.get(name, [])))
        return pb.ListFlowsResponse(flows=shown, next_page_token=cut_at or token)

    def _sees(self, name: str) -> bool:
        if rule := self._directory.book().rules.get(name):
            return all(map(caller().sees, rule.apps))
        return name in self._broker.catalog.flows and not caller().apps

    def _definition(self, name: str) -> pb.Flow:
        flow = pb.Flow()
        flow.CopyFrom(self._broker.catalog.flows[name])
        return flow

    def _status(self, rule: Rule, server: str) -> pb.FlowStatus:
        directory = self._directory
        record = directory.ledger.record(server)
        if record is None:
            return pb.FlowStatus(server=server, reason="no agent of that name has joined")
        if why := rule.excludes(directory.ledger.hello(server)):
            return pb.FlowStatus(server=server, reason=f"not judged: {why}")
        status = pb.FlowStatus(server=server, reason="its broker has not said how it stands")
        state = record.state.flows.get(rule.name)
        if told := directory.exchange.status(server, rule.name):
            status.CopyFrom(told)
        elif state and rule.is_active_in(state):
            status = _stored_status(server, state, "active; its broker has not said more")
        if status.active and rule.gives_up and (why := directory.steering.why_kept(server)):
            status.reason += f"; {why}"
        return status


def _stored_status(server: str, state: FlowState, reason: str) -> pb.FlowStatus:
    since = to_timestamp(state.started_at)
    return pb.FlowStatus(server=server, active=True, reason=reason, values=state.values, since=since)


def _extend(flow: pb.Flow, statuses: list[pb.FlowStatus]) -> pb.Flow:
    room = limits.PAGE_BYTES
    for count, status in enumerate(statuses):
        room -= status.ByteSize()
        if room < 0:
            flow.status.add(reason=f"{len(statuses) - count:,} more servers do not fit in one answer")
            break
        flow.status.append(status)
    return flow
