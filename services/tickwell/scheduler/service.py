"""The scheduler as a process: its server, its standing in the election, and a tenure for each generation."""

import asyncio
import logging
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tickwell.internal.v1 import control_pb2_grpc, dispatch_pb2_grpc
from tickwell.model.names import check_name
from tickwell.rpc import telemetry
from tickwell.rpc.access import Tokens
from tickwell.rpc.server import Server
from tickwell.rpc.server_names import check_stored_claim
from tickwell.rpc.tasks import first
from tickwell.rpc.tls import Tls, join_address, split_address
from tickwell.scheduler.desk import Desk
from tickwell.scheduler.election import Election
from tickwell.scheduler.standby import Standby
from tickwell.scheduler.tenure import Tenure
from tickwell.store.base import Store
from tickwell.store.cluster import await_new_generation, join

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchedulerOptions:
    name: str = field(default_factory=socket.gethostname)
    listen: str = "127.0.0.1:7401"
    advertise: str | None = None
    priority: int = 0
    tls: Tls = field(default_factory=Tls)
    compact: bool = True  # off where the operator compacts etcd
    metrics: str | None = None


async def serve(
    options: SchedulerOptions, store: Store, stop: asyncio.Event, on_ready: Callable[[str], None]
) -> None:
    """Runs until `stop` is set. `on_ready` is called once, with the gRPC address."""
    check_name(options.name, "--name")
    telemetry.setup("scheduler", options.name)
    cluster = await join(store)
    tokens = Tokens(store)
    desk = Desk(Standby(store), partial(check_stored_claim, store, tokens))
    server = Server(options.listen, options.tls, tokens, lambda: cluster.secret)
    server.add(desk, dispatch_pb2_grpc.add_DispatchServiceServicer_to_server)  # type: ignore[arg-type]
    server.add(desk, control_pb2_grpc.add_ControlServiceServicer_to_server)  # type: ignore[arg-type]
    bound = await server.start()
    election = Election(store, options.name, _advertised(options, bound), options.priority, options.tls)

    def healthy() -> bool:
        return election.me.ready if desk.term is None else not desk.term.stuck

    async def tell_health() -> None:
        while True:
            server.set_serving(healthy())
            await asyncio.sleep(1 if election.me.ready else 0.05)

    async def tell_peers() -> None:
        while True:
            desk.announce(sorted(member.address for member in election.members()))
            await election.mirror.changed()

    async def generations() -> None:
        nonlocal cluster
        await first(election.enrolled.wait(), stop.wait())
        on_ready(bound)
        while not stop.is_set():
            tenure = Tenure(store, election, desk, cluster.generation, compact=options.compact)
            restored = await_new_generation(store, cluster.generation, restoring=cluster.restoring)
            await first(stop.wait() if cluster.restoring else tenure.run(stop), restored)
            election.set_ready(False)
            if not stop.is_set():
                log.info("a restore has replaced the cluster's data; starting over")
                cluster = await join(store)

    try:
        async with telemetry.serve_metrics(options.metrics, healthy):
            await first(
                generations(),
                tokens.run(),
                election.mirror.run(),
                election.stay_enrolled(),
                election.watch_holder(),
                election.make_room(),
                tell_health(),
                tell_peers(),
            )
    finally:
        desk.hang_up()
        await server.stop(0.5)


def _advertised(options: SchedulerOptions, bound: str) -> str:
    if options.advertise:
        has_port = options.advertise.rpartition(":")[2].isdigit() and not options.advertise.endswith("]")
        address = options.advertise if has_port else f"{options.advertise}:{split_address(bound)[1]}"
        return join_address(*split_address(address, "--advertise"))
    host, port = split_address(bound)
    return join_address(socket.getfqdn() if host in ("0.0.0.0", "::") else host, port)
