"""tickwell apply, export and import"""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tickwell.cli import output
from tickwell.cli.commands import Command, Group, client_options, connect, option, output_option
from tickwell.model import limits
from tickwell.model.errors import PermissionDenied

if TYPE_CHECKING:
    from tickwell.sdk.applying import ApplyProgress
    from tickwell.sdk.blocking import Client, Listing
    from tickwell.v1.cluster_pb2 import Manifest
    from tickwell.v1.records import ApplyResult

_INPUT = click.Path(dir_okay=False, allow_dash=True)
_SIGNS = {"create": "+", "update": "~", "delete": "-"}
_CHANGES_SHOWN = 20  # after a real apply; a dry run shows all that the broker names


def _origin(file: str) -> str | bytes:
    return sys.stdin.buffer.read(limits.MANIFEST_BYTES + 1) if file == "-" else file


@click.command(
    "apply",
    cls=Command,
    epilog="""
    tickwell apply -f jobs.yaml --dry-run
    tickwell apply -f devices.csv --set devices --prune
    """,
)
@option(
    "-f",
    "--file",
    "files",
    type=_INPUT,
    required=True,
    multiple=True,
    help="YAML, JSON, JSON Lines or CSV; - is standard input.",
)
@option("--dry-run", is_flag=True, help="Show the changes, and make none.")
@option("--set", default="", metavar="NAME", help="Mark the jobs as members of this set.")
@option("--prune", is_flag=True, help="Delete the jobs of that set that the file no longer has.")
@client_options
def apply_command(files: tuple[str, ...], dry_run: bool, set: str, prune: bool) -> None:
    """Create or replace what a manifest defines.

    The whole file is checked before anything is written. A job keeps `paused` unless the file states it,
    and an unchanged schedule keeps its phase. If it is interrupted, run it again.
    """
    if len(files) > 1:  # Keeping only the last would, with --prune, delete the jobs of the others.
        raise click.UsageError("Give one file; apply each of several under a --set of its own.")
    origin, stage = _origin(files[0]), ""
    with output.progress_bars() as show_bars:

        def on_progress(progress: "ApplyProgress") -> None:
            nonlocal stage
            stage = progress.stage
            for note in progress.notes:
                output.note(f"note: {note}")
            show_bars({stage: (progress.done, progress.total if stage == "writing" else None)})

        try:
            result = connect().apply(origin, dry_run=dry_run, set=set, prune=prune, on_progress=on_progress)
        except BaseException:
            if stage == "writing":
                output.note("Part of the file may have been applied. Run the same command again to finish.")
            raise
    output.show(result, lambda result: _describe(result, dry_run))


def _describe(result: "ApplyResult", dry_run: bool) -> None:
    shown = result.changes if dry_run else result.changes[:_CHANGES_SHOWN]
    for change in shown:
        output.say(f"{_SIGNS.get(change.action, '?')} {change.kind} {change.name}")
        for field in change.fields:
            output.say(f"    {output.one_line(field)}")
    if (more := result.created + result.updated + result.deleted - len(shown)) > 0:
        output.say(f"and {more:,} more")
    words = ("to create", "to update", "to delete") if dry_run else ("created", "updated", "deleted")
    counts = zip((result.created, result.updated, result.deleted), words, strict=True)
    summary = ", ".join([*(f"{count:,} {word}" for count, word in counts), f"{result.unchanged:,} unchanged"])
    output.say(f"Dry run: {summary}." if dry_run else f"{summary}.")


@click.command("export", cls=Command, epilog="tickwell export --app iot > iot.yaml")
@option("--app", default="", help="Only this app, with the calendars and channels that it names.")
@client_options
def export_command(app: str) -> None:
    """Print a manifest that `apply` takes back."""
    client = connect()
    _write(_of_app(client, app) if app else _of_cluster(client))


def _of_cluster(client: "Client") -> Iterator["Manifest"]:
    from tickwell.v1.cluster_pb2 import Manifest

    yield Manifest(apps=_messages(client.apps.list()), channels=_channels(client))
    yield Manifest(calendars=_messages(client.calendars.list()))
    yield from _jobs(client, "")
    try:
        yield Manifest(flows=_messages(client.flows.list()))
    except PermissionDenied:
        output.note("note: flows are left out, since this token cannot read them")


def _of_app(client: "Client", name: str) -> Iterator["Manifest"]:
    from tickwell.v1.cluster_pb2 import Manifest

    app = client.apps.get(name).to_proto()
    yield Manifest(apps=[app])
    calendars, channels = set[str](), set(app.alerts.notify)
    for piece in _jobs(client, name):
        for job in piece.jobs:
            calendars.add(job.calendar)
            channels.update(job.alerts.notify)
        yield piece
    if channels:
        yield Manifest(channels=[each for each in _channels(client) if each.name in channels])
    yield Manifest(calendars=[each for each in _messages(client.calendars.list()) if each.name in calendars])


def _jobs(client: "Client", app: str) -> Iterator["Manifest"]:
    from tickwell.v1.cluster_pb2 import Manifest

    for page in client.jobs.list(app=app, definitions_only=True).pages():
        yield Manifest(jobs=[job.to_proto() for job in page.items])


def _channels(client: "Client") -> list[Any]:
    channels = _messages(client.channels.list())
    if all(channel.url for channel in channels):
        return channels
    output.note("note: channels are left out, since only admins see their URLs")
    return []


def _messages(listing: "Listing[Any]") -> list[Any]:
    return [record.to_proto() for record in listing]


def _write(pieces: Iterator["Manifest"]) -> None:
    from tickwell.manifest.write import write_json, write_yaml

    # A manifest is UTF-8 whatever the terminal's encoding.
    for text in (write_json if output.wants_json() else write_yaml)(pieces):
        sys.stdout.buffer.write(output.escape_json(text).encode())


@click.group("import", cls=Group)
def import_command() -> None:
    """Turn another scheduler's file into a manifest."""


@import_command.command(
    epilog="""
    crontab -l | tickwell import crontab - --app cron > cron.yaml
    tickwell import crontab /etc/crontab --system --paused | tickwell apply -f - --dry-run
    """
)
@click.argument("file", type=_INPUT)
@option("--system", is_flag=True, help="Each line has a user column, as in /etc/crontab and /etc/cron.d.")
@option("--timezone", default="", metavar="ZONE", help="The zone that cron ran in. Default: this host's.")
@option("--app", default="", help="The app for the jobs.")
@option("--server", default="", metavar="NAME", help="Run them only on this server.")
@option("--paused", is_flag=True, help="Create them paused, so that cron and Tickwell do not both run them.")
@output_option
def crontab(file: str, **settings: Any) -> None:
    """Print a manifest for a crontab. Needs no server.

    What cannot be carried over is reported by line, on standard error.
    """
    from tickwell.manifest.crontab import import_crontab

    imported = import_crontab(_origin(file), **settings)
    _write(iter([imported.manifest]))
    for note in imported.notes:
        output.note(f"note: {note}")
