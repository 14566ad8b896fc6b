"""tickwell server"""

import time

import click

from tickwell.cli import output
from tickwell.cli.commands import DURATION_MS, Group, client_options, connect, option
from tickwell.model.errors import DeadlineExceeded
from tickwell.sdk.blocking import Client
from tickwell.sdk.phrases import count_of
from tickwell.v1.records import Server

_BARS = "▁▂▃▄▅▆▇█"


def _agent(server: Server) -> str:
    return ("connected" if server.connected else "none") + ", drained" * server.drained


_COLUMNS: output.Columns[Server] = {
    "NAME": lambda server: server.name,
    "ROLE": lambda server: server.role,
    "AGENT": _agent,
    "HEALTH": lambda server: f"{server.health}/5" if server.health else None,
    "CPU": lambda server: f"{server.cpu:.0f}%" if server.health else None,
    "MEMORY": lambda server: f"{server.memory:.0f}%" if server.health else None,
    "RUNNING": lambda server: f"{server.running:,}/{server.pool_size:,}" if server.connected else None,
    "QUEUED": lambda server: server.queued if server.connected else None,
    "ACTIVE FLOWS": lambda server: server.active_flows,
}


@click.group("server", cls=Group)
def server_command() -> None:
    """See the servers' load, drain them, and move the role."""


@server_command.command("list")
@client_options
def list_() -> None:
    """List servers: the schedulers and agents that share a name."""
    output.show_list(connect().servers.list(), _COLUMNS, "No scheduler or agent is running.")


@server_command.command()
@click.argument("name")
@client_options
def get(name: str) -> None:
    """Show a server, its load, and what its agent can run."""

    def describe(server: Server) -> None:
        last_minute = "".join(_BARS[min(7, int(load.cpu / 12.5))] for load in server.series[-60:])
        output.details(
            {heading.lower(): read(server) for heading, read in _COLUMNS.items()}
            | {
                "disk": f"{server.disk:.0f}%" if server.health else None,
                "cpu, last minute": last_minute,
                "gauges": server.gauges,
                "apps": server.apps or ("all" if server.connected else None),
                "labels": server.labels,
                "handlers": server.handlers,
                "allow": server.allow,
                "scheduler": server.address and f"{server.address}, priority {server.priority}",
                "started": server.started_at,
                "version": server.version,
            }
        )

    output.show(connect().servers.get(name), describe)


@server_command.command(epilog="tickwell server drain alpha --wait && systemctl restart tickwell-agent")
@click.argument("name")
@option("--wait", is_flag=True, help="Wait until its last task has ended.")
@option("--timeout", type=DURATION_MS, help="With --wait: exit with 7 after this long.")
@client_options
def drain(name: str, wait: bool, timeout: int | None) -> None:
    """Move the role away and stop new tasks, until `server resume`."""
    client = connect()
    server = client.servers.drain(name)
    if wait or timeout is not None:
        server = _await_idle(client, name, timeout)
    busy = f"; {count_of(server.running, 'task')} still running" if server.running else ""
    kept = " It keeps the role, for want of a spare." if server.role == "scheduler" and wait else ""
    output.report(server, f"Drained {name}{busy}.{kept} Undo it with: tickwell server resume {name}")


def _await_idle(client: Client, name: str, timeout_ms: int | None) -> Server:
    drained_at = time.monotonic()
    with output.progress_bars() as show_bars:
        most = 0
        while True:
            server, waited = client.servers.get(name), time.monotonic() - drained_at
            busy = server.running + server.queued
            # Load is reported once a second, so an earlier report may be from before the drain.
            if not server.connected or (not busy and waited > 1.5):
                return server
            if timeout_ms is not None and busy and waited * 1000 > timeout_ms:
                raise DeadlineExceeded(f"{name} is drained, but still has {count_of(busy, 'task')}")
            most = max(most, busy)
            show_bars({"tasks ended": (most - busy, most)})
            time.sleep(0.2)


@server_command.command()
@click.argument("name")
@client_options
def resume(name: str) -> None:
    """End a drain."""
    output.report(connect().servers.resume(name), f"Resumed {name}.")


@server_command.command()
@click.argument("name")
@client_options
def promote(name: str) -> None:
    """Move the role to this server."""
    output.report(connect().servers.promote(name), f"{name} holds the role.")
