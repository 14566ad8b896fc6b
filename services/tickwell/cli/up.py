"""tickwell up: its flags. The server itself is in whole_server.py, which --help need not import."""

from typing import Any

import click

from tickwell.cli import service_flags as shared
from tickwell.cli.commands import Command, home_option
from tickwell.cli.service_flags import flag
from tickwell.cli.services import run_process


@click.command(
    "up",
    cls=Command,
    epilog="""
    tickwell up --demo
    tickwell up --module handlers.py
    tickwell up --listen 0.0.0.0:7400 --advertise jobs.example.com --tls-cert cert.pem --tls-key key.pem
    """,
)
@flag("--demo", is_flag=True, help="Load a few lively jobs, and show them running.")
@home_option
@shared.name_flag
@shared.broker_flags
@flag("--scheduler-listen", metavar="ADDR", help="For other agents. Default: a free port on --listen's host.")
@flag("--advertise", metavar="HOST", help="This machine's name for other agents, and in its certificate.")
@shared.priority_flag
@shared.secrets_flag
@shared.agent_flags("Agent", allow="shell,http")
@shared.store_flags
@shared.compact_flag
@shared.tls_flags
@shared.log_flags("warning")
def up_command(**flags: Any) -> None:
    """Start a whole server: broker, scheduler and agent.

    It needs no etcd. Its data, address and admin token are kept in the home, where client commands,
    the SDK and further agents on this machine find them.
    """
    from tickwell.cli.supervisor import AgentProcess
    from tickwell.home import Home

    home, agent = Home(flags["home"]), shared.agent_options(flags)
    # The agent's process starts first, so that its imports overlap ours.
    with home.lock(), AgentProcess(home, flags["log_level"], flags["log_format"]) as child:
        from tickwell.cli.whole_server import WholeServer

        run_process("up", agent.name, flags, WholeServer(flags, home, agent, child).serve)
