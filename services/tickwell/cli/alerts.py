"""tickwell alert"""

import click

from tickwell.cli import output
from tickwell.cli.commands import Group, client_options, connect, limit_option, option
from tickwell.v1.records import Alert


@click.group("alert", cls=Group)
def alert_command() -> None:
    """List the alerts that were raised, and test a channel."""


@alert_command.command("list")
@click.argument("job", default="")
@option("--app", default="", help="Only this app.")
@limit_option(50)
@client_options
def list_(job: str, app: str, limit: int) -> None:
    """List alerts, newest first."""
    columns: output.Columns[Alert] = {
        "TIME": lambda alert: alert.time,
        "KIND": lambda alert: alert.kind,
        "JOB": lambda alert: alert.job,
        "DELIVERED": lambda alert: (
            alert.delivered or output.shorten(f"no: {alert.delivery_error or 'pending'}", 50)
        ),
        "MESSAGE": lambda alert: alert.message,
    }
    output.show_list(
        connect().alerts.list(job=job, app=app, limit=limit or None), columns, "No alerts.", limit
    )


@alert_command.command()
@click.argument("channel")
@client_options
def test(channel: str) -> None:
    """Send a test alert. Exits with 1 unless the channel takes it."""
    alert = connect().alerts.test(channel)
    if alert.delivered or output.wants_json():
        output.report(alert, f"Channel {channel} took the test alert.")
    if not alert.delivered:
        raise click.ClickException(f"channel {channel} did not take the test alert: {alert.delivery_error}")
