"""tickwell job"""

from contextlib import suppress
from typing import Any

import click

from tickwell.cli import output
from tickwell.cli.commands import (
    JSON,
    PAIRS,
    Group,
    client_options,
    complete_job,
    connect,
    job_argument,
    limit_option,
    merged,
    option,
)
from tickwell.cli.field_flags import changed_fields, clear_option, field_flags, given_fields
from tickwell.cli.runs import RUN_COLUMNS, report_opened, wait_options
from tickwell.model.errors import TickwellError
from tickwell.model.names import in_app, split_job, suggest
from tickwell.model.times import format_duration, parse_duration, zone
from tickwell.sdk.blocking import Client
from tickwell.sdk.phrases import action, count_of, flatten
from tickwell.v1 import job_pb2
from tickwell.v1.records import Job, JobStats

_SECTIONS = {"cron": "Schedule", "handler": "Action", "distribution": "Placement", "overlap": "Policies"}


@click.group("job", cls=Group)
def job_command() -> None:
    """Create, change and trigger jobs.

    JOB is APP/NAME, or NAME for the app "default".
    """


@job_command.command(
    params=field_flags(job_pb2.Job.DESCRIPTOR, _SECTIONS),
    epilog="""
    tickwell job create hello --every 2s --shell 'echo hi'
    tickwell job create iot/lamp --cron '30 18 * * *' --timezone Europe/Berlin --handler switch
    tickwell job create ping --every 1m --http https://example.com/ping --retries 2 --notify oncall
    """,
)
@click.argument("job")
@option("--replace", is_flag=True, help="If the job exists, replace it whole.")
@client_options
def create(job: str, replace: bool, **flags: Any) -> None:
    """Save a new job: at most one schedule, and one action."""
    client = connect()
    save = client.jobs.put if replace else client.jobs.create
    _report_saved("Saved" if replace else "Created", save(job, **given_fields(flags)), client)


@job_command.command()
@job_argument()
@client_options
def get(job: str) -> None:
    """Show a job and its next times."""
    client = connect()

    def describe(found: Job) -> None:
        stated = {name: value for name, value in found.definition().items() if name not in ("app", "name")}
        output.details(
            {"job": _key(found), "schedule": found.schedule_text}
            | flatten(stated)
            | {
                "sub_app": found.sub_app,
                "set": found.set,
                "created": found.created_at,
                "updated": found.updated_at,
            }
            | {"next": _next_times(found, client)}
        )

    output.show(client.jobs.get(job), describe)


@job_command.command(
    "list", epilog="tickwell job list --app iot --tag room=kitchen\ntickwell job list --paused -o json"
)
@option("--app", default="", help="Only this app.")
@option("--sub-app", default="", help="Only this sub-app.")
@option("--tag", "tags", type=PAIRS, multiple=True, help="Only jobs with this tag.")
@option("--paused/--no-paused", default=None, help="Only jobs that are paused, or that are not.")
@option("--search", default="", help="Part of APP/NAME, in any case.")
@option("--set", default="", help="Only jobs applied under this set.")
@limit_option(0)
@client_options
def list_(tags: tuple[dict[str, str], ...], limit: int, **filters: Any) -> None:
    """List jobs, by app and name."""
    columns: output.Columns[Job] = {
        "JOB": _key,
        "SCHEDULE": _schedule,
        "NEXT": lambda job: "paused" if job.paused else job.next_times and output.relative(job.next_times[0]),
        "ACTION": lambda job: output.shorten(" ".join(action(job)), 60),
    }
    empty = "No jobs yet. Try: tickwell job create hello --every 2s --shell 'echo hi'"
    if tags or any(value not in ("", None) for value in filters.values()):
        empty = "No jobs match."
    jobs = connect().jobs.list(tags=merged(tags), limit=limit or None, **filters)
    output.show_list(jobs, columns, empty, limit)


@job_command.command(
    params=field_flags(job_pb2.Job.DESCRIPTOR, _SECTIONS),
    epilog="tickwell job update hello --every 10s --retries 2\ntickwell job update hello --clear timeout",
)
@click.argument("job", shell_complete=complete_job)
@clear_option
@client_options
def update(job: str, clear: tuple[str, ...], **flags: Any) -> None:
    """Change some fields of a job.

    A new schedule or action replaces the old one. A flag for a list or key-values replaces them all.
    """
    client = connect()
    key = in_app(job, flags["app"])
    fields = changed_fields(flags, clear, lambda: client.jobs.get(key))
    _report_saved("Updated", client.jobs.update(key, **fields), client)


@job_command.command()
@job_argument("jobs", metavar="JOB...", nargs=-1, required=True)
@client_options
def delete(jobs: list[str]) -> None:
    """Delete jobs. Queued runs are cancelled; running ones finish.

    Of several jobs, those that do not exist are passed over.
    """
    if len(jobs) > 1:
        deleted = connect().jobs.delete_many(jobs)
        output.report({"deleted": deleted}, f"Deleted {deleted:,} of {len(jobs):,} jobs.")
    else:
        connect().jobs.delete(jobs[0])
        output.report({"deleted": 1}, f"Deleted {'/'.join(split_job(jobs[0]))}.")


@job_command.command()
@job_argument()
@client_options
def pause(job: str) -> None:
    """Stop a job's schedule. It can still be triggered."""
    paused = connect().jobs.pause(job)
    output.report(paused, f"Paused {_key(paused)}.")


@job_command.command()
@job_argument()
@client_options
def resume(job: str) -> None:
    """Start a paused job's schedule again, from now."""
    client = connect()
    _report_saved("Resumed", client.jobs.resume(job), client)


@job_command.command(epilog="""tickwell job run iot/lamp --params '{"state": "off"}' --wait""")
@job_argument()
@option("--params", type=JSON, help="Replaces the job's params for this run.")
@option("--server", default="", metavar="NAME", help="Run on this server, even a spare.")
@option("--request-id", default="", help="For an hour, a repeat with the same id returns the same run.")
@wait_options
@client_options
def run(job: str, wait: bool, timeout: int | None, **trigger: Any) -> None:
    """Trigger a run now."""
    report_opened(connect().jobs.run(job, **trigger), wait, timeout)


@job_command.command(epilog="tickwell job backfill reports/daily --from 2027-01-01 --to 2027-01-07")
@job_argument()
@option(
    "--from", "start", required=True, metavar="TIME", help="Inclusive. With no offset, in the job's zone."
)
@option("--to", "end", required=True, metavar="TIME", help="Inclusive. A bare date takes in its whole day.")
@client_options
def backfill(job: str, start: str, end: str) -> None:
    """Run the occurrences of a past span, in order."""
    ids = connect().jobs.backfill(job, start, end)
    opened = f"Opened {count_of(len(ids), 'run')}. See them with: tickwell run list {job}"
    output.report({"run_ids": ids}, opened if ids else "The job has no occurrence in that span.")


@job_command.command()
@job_argument()
@client_options
def stats(job: str) -> None:
    """Show a job's counts and its last 10 results."""

    def describe(found: JobStats) -> None:
        periods = {"today": found.today, "yesterday": found.yesterday, "total": found.total}
        output.table(
            periods,
            {
                "PERIOD": lambda name: name,
                "TRIGGERS": lambda name: periods[name].triggers,
                "SUCCESSES": lambda name: periods[name].successes,
                "FAILURES": lambda name: periods[name].failures,
            },
        )
        if found.consecutive_failures:
            output.say(f"\n{count_of(found.consecutive_failures, 'failure')} in a row.")
        columns = {name: RUN_COLUMNS[name] for name in ("RUN", "STATE", "SCHEDULED", "TOOK")}
        columns["LEVELS"] = lambda run: [
            f"{each.name} {each.succeeded:,}/{each.total:,}" for each in run.levels
        ]
        output.table(found.recent, columns, "Recent runs")

    output.show(connect().jobs.stats(job), describe)


def _key(job: Job) -> str:
    return f"{job.app}/{job.name}"


def _schedule(job: Job) -> str:
    if job.cron:
        return f"{job.cron} {job.timezone}".strip()
    if every := job.every:
        return f"every {format_duration(parse_duration(every))}"
    if delay := job.second_delay:
        return f"{format_duration(parse_duration(delay))} after each run"
    return f"at {output.moment(job.at)}" if job.at else "manual"


def _next_times(job: Job, client: Client) -> str:
    if not job.next_times:
        return ""
    local = zone(job.timezone or client.jobs.timezone(_key(job)))
    return "\n".join(f"{output.moment(time, local)}  ({output.relative(time)})" for time in job.next_times)


def _report_saved(verb: str, job: Job, client: Client) -> None:
    output.report(job, f"{verb} {_key(job)}: {job.schedule_text}{' (paused)' if job.paused else ''}")
    if not output.wants_json():
        output.details({"Next:": _next_times(job, client)})
        with suppress(TickwellError):  # The job has been saved all the same.
            _note_missing_handlers(job, client)


def _note_missing_handlers(job: Job, client: Client) -> None:
    """A slip in a handler's name would otherwise show only when the job first falls due."""
    if wanted := {job.prepare, job.handler, job.reduce} - {""}:
        known = {name for server in client.servers.list() for name in server.handlers}
        for name in sorted(wanted - known):
            remedy = suggest(name, known, "runs will wait for one that loads it with --module")
            output.note(f"note: no agent has handler {name} yet; {remedy}")
