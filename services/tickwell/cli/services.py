"""tickwell broker, scheduler and agent: one service to a process."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import click

from tickwell.cli import service_flags as shared
from tickwell.cli.commands import Command, home_option, reach_options
from tickwell.cli.service_flags import Flags, flag

if TYPE_CHECKING:
    import asyncio

    from tickwell.store.base import Store


@click.command(
    "broker",
    cls=Command,
    epilog="""
    tickwell broker --etcd http://127.0.0.1:2379
    tickwell token create root --role admin --etcd http://127.0.0.1:2379    # the cluster's first token
    """,
)
@shared.broker_flags
@shared.secrets_flag
@home_option
@shared.store_flags
@shared.tls_flags
@shared.log_flags()
def broker_command(**flags: Any) -> None:
    """Serve the API and the console, and keep the history."""
    import socket

    from tickwell.broker.service import serve
    from tickwell.home import Home

    # Not the file that `up` uses, which may belong to another cluster.
    options = shared.broker_options(flags, Home(flags["home"]).path / "broker-history.db")

    def ready(listen: str, http: str) -> None:
        print(f"tickwell broker ready grpc={listen} http={http}", flush=True)

    _run_on_etcd(
        "broker", socket.gethostname(), flags, lambda store, stop: serve(options, store, stop, ready)
    )


@click.command(
    "scheduler",
    cls=Command,
    epilog="tickwell scheduler --etcd http://127.0.0.1:2379 --name alpha --priority 10",
)
@shared.name_flag
@flag(
    "--listen", default="127.0.0.1:0", metavar="ADDR", help="For agents and brokers. Port 0 picks a free one."
)
@flag("--advertise", default="", metavar="ADDR", help="Where they reach it, if not at --listen.")
@shared.priority_flag
@shared.metrics_flag
@shared.store_flags
@shared.compact_flag
@shared.tls_flags
@shared.log_flags()
def scheduler_command(**flags: Any) -> None:
    """Watch the schedules and open runs, or stand by as a spare."""
    from tickwell.scheduler.service import SchedulerOptions, serve

    same = {name: flags[name] for name in ("name", "listen", "advertise", "priority", "compact", "metrics")}
    options = SchedulerOptions(tls=shared.tls_of(flags), **same)

    def ready(listen: str) -> None:
        print(f"tickwell scheduler ready grpc={listen}", flush=True)

    _run_on_etcd("scheduler", flags["name"], flags, lambda store, stop: serve(options, store, stop, ready))


@click.command(
    "agent",
    cls=Command,
    epilog="""
    tickwell agent --name second --module handlers.py      # joins the local `up`
    tickwell agent --broker one:7400,two:7400 --token-file agent.token --tls-ca ca.pem --allow shell
    """,
)
@shared.name_flag
@shared.agent_flags("Options", allow="")
@shared.secrets_flag
@shared.metrics_flag
@reach_options
@shared.log_flags()
def agent_command(**flags: Any) -> None:
    """Run tasks, in one pool that all jobs share."""
    from tickwell.agent.service import serve

    options = shared.agent_options({**click.get_current_context().meta, **flags})
    run_process("agent", options.name, flags, lambda stop: serve(options, stop))


def run_process(
    service: str, name: str, flags: Flags, main: Callable[["asyncio.Event"], Awaitable[None]]
) -> None:
    from tickwell.rpc import logs, telemetry
    from tickwell.rpc.process import run_service

    logs.setup(flags["log_level"], flags["log_format"])
    telemetry.setup(service, name)
    run_service(main)


def _run_on_etcd(
    service: str, name: str, flags: Flags, serve: Callable[["Store", "asyncio.Event"], Awaitable[None]]
) -> None:
    from contextlib import AsyncExitStack

    from tickwell.store.open import open_store

    async def main(stop: "asyncio.Event") -> None:
        async with AsyncExitStack() as stack:
            store = await open_store(shared.store_options(flags))
            stack.push_async_callback(store.close)
            await serve(store, stop)

    run_process(service, name, flags, main)
