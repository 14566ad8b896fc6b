"""tickwell status, backup and restore"""

from pathlib import Path

import click

from tickwell.cli import output
from tickwell.cli.commands import FILE, Command, client_options, connect, option
from tickwell.sdk.phrases import count_of, size
from tickwell.v1.records import Status


@click.command("status", cls=Command)
@option("--check", is_flag=True, help="Exit with 1 if anything needs attention.")
@client_options
def status_command(check: bool) -> None:
    """Say how the cluster is, what is wrong, and what to do."""
    status = connect().status()
    output.show(status, _describe)
    if check and not status.healthy:
        raise click.exceptions.Exit(1)


def _describe(status: Status) -> None:
    quota = f" of {size(status.store_quota_bytes)}" if status.store_quota_bytes else ""
    behind = f", {output.span(status.archive_lag_seconds)} behind" if status.archive_lag_seconds >= 1 else ""
    output.details(
        {
            "status": "healthy" if status.healthy else count_of(len(status.problems), "problem"),
            "scheduler": status.scheduler or "none",
            "spares": status.spares or "none",
            "brokers": status.brokers,
            "agents": status.agents,
            "jobs": f"{status.jobs:,} in {count_of(status.apps, 'app')}",
            "runs": f"{status.running:,} running, {status.queued:,} queued",
            "store": f"{status.store}, {size(status.store_bytes)}{quota}",
            "history": f"{status.history}, {size(status.history_bytes)}{behind}",
            "version": status.version,
        }
    )
    for problem in status.problems:
        output.say()
        output.details({"Problem:": problem.message, "Remedy:": problem.remedy})


@click.command("backup", cls=Command, epilog="tickwell backup tickwell-$(date +%F).backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@client_options
def backup_command(file: Path) -> None:
    """Save every definition and token, as of one instant.

    The file appears whole or not at all, and only you can read it.
    """
    if str(file) == "-":
        raise click.UsageError(
            "A backup goes to a file, so that it can appear whole or not at all; name one."
        )
    written = connect().backup(file)
    output.report({"file": str(file), "bytes": written}, f"Wrote {file} ({size(written)}).")


@click.command("restore", cls=Command)
@click.argument("file", type=FILE)
@option("--replace", is_flag=True, help="Go ahead although the cluster has jobs, which are lost.")
@client_options
def restore_command(file: Path, replace: bool) -> None:
    """Replace every definition and token with a backup's.

    Open runs end lost, and schedules resume from now.
    """
    restored = connect().restore(file, replace=replace)
    jobs, apps = count_of(restored.jobs, "job"), count_of(restored.apps, "app")
    output.report(restored, f"Restored {jobs} in {apps}.")
