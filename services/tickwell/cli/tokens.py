"""tickwell token and audit"""

from typing import Any, get_args

import click

from tickwell.cli import output
from tickwell.cli.commands import Command, Group, client_options, connect, limit_option, option, split_commas
from tickwell.cli.service_flags import Flags, etcd_flags, store_options
from tickwell.home import Home
from tickwell.model.errors import NotFound
from tickwell.v1.records import AuditEvent, NewToken, Role, Token


@click.group("token", cls=Group)
def token_command() -> None:
    """Create and revoke access tokens."""


@token_command.command(
    epilog="""
    tickwell token create deploy --role operator --app iot > deploy.token
    tickwell token create root --role admin --etcd http://127.0.0.1:2379    # a cluster's first token
    """
)
@click.argument("name")
@option("--role", type=click.Choice(get_args(Role)), required=True, help="What it may do.")
@option("--app", multiple=True, metavar="A", help="Let it see only this app.")
@etcd_flags
@client_options
def create(name: str, role: Role, app: tuple[str, ...], **flags: Any) -> None:
    """Print a new token. It is shown this once.

    A viewer reads; an operator also writes jobs and acts on runs; an agent takes tasks; an admin does
    the rest. With --etcd, the token is written straight to etcd, and no other token is needed.
    """
    context = click.get_current_context()
    typed = context.get_parameter_source("etcd") is click.core.ParameterSource.COMMANDLINE
    if typed or (flags["etcd"] and "broker" not in context.meta):
        created = _create_in_etcd(flags, {"name": name, "role": role, "apps": split_commas(app)})
    else:
        created = connect().tokens.create(name, role=role, apps=split_commas(app))
    output.report(created, created.secret)


def _create_in_etcd(flags: Flags, fields: dict[str, Any]) -> NewToken:
    import asyncio

    from tickwell.cli.stored_tokens import create_token
    from tickwell.model.codec import from_plain
    from tickwell.store.open import open_store
    from tickwell.v1 import token_pb2

    async def write() -> NewToken:
        store = await open_store(store_options(flags))
        try:
            secret, stored = await create_token(store, from_plain(token_pb2.Token, fields))
        finally:
            await store.close()
        return NewToken(token_pb2.CreateTokenResponse(token=stored.token, secret=secret))

    return asyncio.run(write())


@token_command.command("list")
@client_options
def list_() -> None:
    """List tokens, without their secrets."""
    columns: output.Columns[Token] = {
        "NAME": lambda token: token.name,
        "ROLE": lambda token: token.role,
        "APPS": lambda token: token.apps or "all",
        "CREATED": lambda token: token.created_at,
    }
    output.show_list(connect().tokens.list(), columns, "No tokens.")


@token_command.command()
@click.argument("name")
@client_options
def revoke(name: str) -> None:
    """Revoke a token, and end its open streams."""
    connect().tokens.revoke(name)
    output.report({"revoked": name}, f"Revoked token {name}.")


@token_command.command(epilog="export TICKWELL_TOKEN=$(tickwell token show)")
@client_options
def show() -> None:
    """Print the admin token of the local `up`."""
    home = Home(click.get_current_context().meta.get("home"))
    if not (secret := home.token()):
        raise NotFound(f"there is no token in {home.path}; `tickwell up` makes one")
    output.report({"secret": secret}, secret)


@token_command.command()
@client_options
def whoami() -> None:
    """Show the name, role and apps of the token in use."""
    token = connect().tokens.caller()
    output.report(token, f"{token.name}: {token.role} of {', '.join(token.apps) or 'all apps'}")


@click.command("audit", cls=Command)
@limit_option(50)
@client_options
def audit_command(limit: int) -> None:
    """List who changed what, newest first."""
    columns: output.Columns[AuditEvent] = {
        "TIME": lambda event: event.time,
        "TOKEN": lambda event: event.actor,
        "ACTION": lambda event: event.action,
        "TARGET": lambda event: event.target,
    }
    output.show_list(
        connect().tokens.audit(limit=limit or None), columns, "Nothing has been changed yet.", limit
    )
