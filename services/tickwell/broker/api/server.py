"""The broker's gRPC server: every servicer, and the record of who changed what."""

from collections.abc import Awaitable
from typing import Any

from tickwell.broker.api.alerts import AlertServicer
from tickwell.broker.api.apps import AppServicer
from tickwell.broker.api.calendars import CalendarServicer
from tickwell.broker.api.channels import ChannelServicer
from tickwell.broker.api.cluster import ClusterServicer
from tickwell.broker.api.flows import FlowServicer
from tickwell.broker.api.jobs import JobServicer
from tickwell.broker.api.runs import RunServicer
from tickwell.broker.api.servers import ServerServicer
from tickwell.broker.api.tokens import TokenServicer
from tickwell.broker.api.uplink import UplinkServicer
from tickwell.broker.context import Broker
from tickwell.internal.v1.uplink_pb2_grpc import add_UplinkServiceServicer_to_server
from tickwell.model.names import DEFAULT_APP
from tickwell.rpc.access import Caller
from tickwell.rpc.server import Server
from tickwell.v1.alert_pb2_grpc import (
    add_AlertServiceServicer_to_server,
    add_ChannelServiceServicer_to_server,
)
from tickwell.v1.app_pb2_grpc import add_AppServiceServicer_to_server
from tickwell.v1.calendar_pb2_grpc import add_CalendarServiceServicer_to_server
from tickwell.v1.cluster_pb2_grpc import add_ClusterServiceServicer_to_server
from tickwell.v1.flow_pb2_grpc import add_FlowServiceServicer_to_server
from tickwell.v1.job_pb2 import Job
from tickwell.v1.job_service_pb2_grpc import add_JobServiceServicer_to_server
from tickwell.v1.run_service_pb2_grpc import add_RunServiceServicer_to_server
from tickwell.v1.server_pb2_grpc import add_ServerServiceServicer_to_server
from tickwell.v1.token_pb2_grpc import add_TokenServiceServicer_to_server


def build_server(broker: Broker) -> Server:
    def audit(caller: Caller, method: str, request: Any) -> Awaitable[None] | None:
        if getattr(request, "dry_run", False):
            return None
        return broker.history.audit.record(caller.name, method, target_of(request))

    options = broker.options
    server = Server(options.listen, options.tls, broker.tokens, lambda: broker.cluster.secret, audit)
    server.add(AlertServicer(broker), add_AlertServiceServicer_to_server)
    server.add(AppServicer(broker), add_AppServiceServicer_to_server)
    server.add(CalendarServicer(broker), add_CalendarServiceServicer_to_server)
    server.add(ChannelServicer(broker), add_ChannelServiceServicer_to_server)
    server.add(ClusterServicer(broker), add_ClusterServiceServicer_to_server)
    server.add(FlowServicer(broker), add_FlowServiceServicer_to_server)
    server.add(JobServicer(broker), add_JobServiceServicer_to_server)
    server.add(RunServicer(broker), add_RunServiceServicer_to_server)
    server.add(ServerServicer(broker), add_ServerServiceServicer_to_server)
    server.add(TokenServicer(broker), add_TokenServiceServicer_to_server)
    server.add(UplinkServicer(broker), add_UplinkServiceServicer_to_server)
    return server


def target_of(request: Any) -> str:
    """What a write acted on: names alone, since a definition may hold what an audit's reader may not see."""
    fields = {field.name: value for field, value in request.ListFields()} if request is not None else {}
    if "job" in fields:
        return _job_name(fields["job"])
    if jobs := fields.get("jobs"):
        return _job_name(jobs[0]) + (f" and {len(jobs) - 1:,} more" if len(jobs) > 1 else "")
    if "set" in fields:
        return f"set {fields['set']}" + (", pruned" if "prune" in fields else "")
    for name in ("name", "id", "app", "calendar", "channel", "flow", "token"):
        if name in fields:
            return str(getattr(fields[name], "name", fields[name]))
    return "a manifest" if "manifest" in fields else "the cluster"


def _job_name(job: Job | str) -> str:
    if isinstance(job, Job):
        return f"{job.app or DEFAULT_APP}/{job.name}"
    return job if "/" in job else f"{DEFAULT_APP}/{job}"
