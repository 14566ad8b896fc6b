"""tickwell app, flow, calendar and channel. `apply` creates the last three."""

from typing import Any

import click

from tickwell.cli import output
from tickwell.cli.commands import Group, client_options, connect, option
from tickwell.cli.field_flags import changed_fields, clear_option, field_flags
from tickwell.sdk.phrases import flatten
from tickwell.v1 import app_pb2
from tickwell.v1.records import App, Calendar, Channel, Flow

_SUB_APPS_SHOWN = 20


@click.group("app", cls=Group)
def app_command() -> None:
    """Groups of jobs, with their defaults and limits."""


@app_command.command("list")
@client_options
def list_apps() -> None:
    """List apps."""
    columns: output.Columns[App] = {
        "NAME": lambda app: app.name,
        "JOBS": lambda app: app.job_count,
        "TIMEZONE": lambda app: app.timezone or "UTC",
        "DISTRIBUTION": lambda app: app.distribution or "local",
    }
    output.show_list(connect().apps.list(), columns, "No apps yet. An app is created with its first job.")


@app_command.command("get")
@click.argument("name")
@client_options
def get_app(name: str) -> None:
    """Show an app and its sub-apps."""

    def describe(app: App) -> None:
        output.details(flatten(app.definition()) | {"jobs": app.job_count})
        sub_apps = app.sub_apps
        output.table(
            sub_apps[:_SUB_APPS_SHOWN],
            {"NAME": lambda sub: sub.name, "JOBS": lambda sub: sub.job_count},
            "Sub-apps",
        )
        if len(sub_apps) > _SUB_APPS_SHOWN:
            output.say(f"and {len(sub_apps) - _SUB_APPS_SHOWN:,} more; -o json has all {len(sub_apps):,}.")

    output.show(connect().apps.get(name), describe)


@app_command.command(
    "update",
    params=field_flags(app_pb2.App.DESCRIPTOR, {"timezone": "Defaults", "allow": "Limits"}),
    epilog="tickwell app update iot --timezone Europe/Berlin --max-running 50",
)
@click.argument("name")
@clear_option
@client_options
def update_app(name: str, clear: tuple[str, ...], **flags: Any) -> None:
    """Change an app's defaults and limits, creating it if need be."""
    apps = connect().apps
    output.report(
        apps.update(name, **changed_fields(flags, clear, lambda: apps.get(name))), f"Updated app {name}."
    )


@app_command.command("delete")
@click.argument("name")
@option("--force", is_flag=True, help="Delete its jobs too.")
@client_options
def delete_app(name: str, force: bool) -> None:
    """Delete an app."""
    connect(timeout="10m").apps.delete(name, force=force)
    output.report({"deleted": 1}, f"Deleted app {name}.")


@click.group("flow", cls=Group)
def flow_command() -> None:
    """Rules that act on a server's load. Define them with `apply`."""


@flow_command.command("list")
@client_options
def list_flows() -> None:
    """List flows, and where each is active."""
    columns: output.Columns[Flow] = {
        "NAME": lambda flow: flow.name,
        "WHEN": lambda flow: flow.when,
        "THEN": lambda flow: flow.then.definition(),
        "ACTIVE ON": lambda flow: [status.server for status in flow.status if status.active],
    }
    output.show_list(
        connect().flows.list(), columns, "No flows. Define them in a manifest, for `tickwell apply`."
    )


@flow_command.command("get")
@click.argument("name")
@client_options
def get_flow(name: str) -> None:
    """Show a flow, why it is or is not active on each server, and its activations."""

    def describe(flow: Flow) -> None:
        output.details(flatten(flow.definition()))
        output.table(
            flow.status,
            {
                "SERVER": lambda status: status.server,
                "ACTIVE": lambda status: status.active,
                "VALUES": lambda status: status.values,
                "WHY": lambda status: status.reason,
            },
            "Servers",
        )
        output.table(
            flow.activations,
            {
                "SERVER": lambda activation: activation.server,
                "STARTED": lambda activation: activation.started_at,
                "ENDED": lambda activation: activation.ended_at,
                "VALUES": lambda activation: activation.values,
            },
            "Activations",
        )

    output.show(connect().flows.get(name), describe)


@flow_command.command("delete")
@click.argument("name")
@client_options
def delete_flow(name: str) -> None:
    """Delete a flow. What it had set reverts."""
    connect().flows.delete(name)
    output.report({"deleted": 1}, f"Deleted flow {name}.")


@click.group("calendar", cls=Group)
def calendar_command() -> None:
    """The days on which jobs may fire. Define them with `apply`."""


@calendar_command.command("list")
@client_options
def list_calendars() -> None:
    """List calendars."""
    columns: output.Columns[Calendar] = {
        "NAME": lambda calendar: calendar.name,
        "WEEKDAYS": lambda calendar: calendar.weekdays or ("none" if calendar.include else "all"),
        "INCLUDE": lambda calendar: output.shorten(", ".join(calendar.include), 37),
        "EXCLUDE": lambda calendar: output.shorten(", ".join(calendar.exclude), 37),
    }
    output.show_list(
        connect().calendars.list(), columns, "No calendars. Define them in a manifest, for `tickwell apply`."
    )


@calendar_command.command("delete")
@click.argument("name")
@client_options
def delete_calendar(name: str) -> None:
    """Delete a calendar that no job or flow names."""
    connect().calendars.delete(name)
    output.report({"deleted": 1}, f"Deleted calendar {name}.")


@click.group("channel", cls=Group)
def channel_command() -> None:
    """Where alerts go. Define them with `apply`."""


@channel_command.command("list")
@client_options
def list_channels() -> None:
    """List channels. Only admins see the URLs."""
    columns: output.Columns[Channel] = {
        "NAME": lambda channel: channel.name,
        "URL": lambda channel: channel.url,
    }
    output.show_list(
        connect().channels.list(), columns, "No channels. Define them in a manifest, for `tickwell apply`."
    )


@channel_command.command("delete")
@click.argument("name")
@client_options
def delete_channel(name: str) -> None:
    """Delete a channel that no job, app or flow names."""
    connect().channels.delete(name)
    output.report({"deleted": 1}, f"Deleted channel {name}.")
