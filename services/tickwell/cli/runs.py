"""tickwell run"""

import codecs
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args

import click

from tickwell.cli import output
from tickwell.cli.commands import (
    DURATION_MS,
    Group,
    client_options,
    complete_job,
    connect,
    limit_option,
    option,
    options,
    split_commas,
)
from tickwell.model.errors import InvalidArgument, NotFound, Unavailable
from tickwell.model.names import split_job
from tickwell.model.runs import NO_OUTPUT, RunId
from tickwell.sdk.blocking import Client, RunHandle
from tickwell.sdk.phrases import why
from tickwell.sdk.runs import LogChunk, RunFailed
from tickwell.v1.records import Attempt, Run, RunState, Task

_LINES_SHOWN = 20
_LINE_LENGTH = 500


def _took(work: Run | Task | Attempt) -> str | None:
    if not work.started_at:
        return None
    return output.span(max(0, ((work.finished_at or datetime.now(UTC)) - work.started_at).total_seconds()))


def _outcome(work: Run | Task) -> str:
    if why(work) or work.result is None:
        return output.shorten(why(work), 160)
    return output.shorten(output.to_json(work.result), 60)


RUN_COLUMNS: dict[str, Callable[[Run], object]] = {
    "RUN": lambda run: run.id,
    "JOB": lambda run: run.job,
    "STATE": lambda run: f"{run.state} x{run.count:,}" if run.count > 1 else run.state,
    "SCHEDULED": lambda run: run.scheduled_at,
    "TOOK": _took,
    "SERVER": lambda run: run.server,
    "RESULT OR REASON": _outcome,
}

wait_options = options(
    option("--wait", is_flag=True, help="Wait for the run to end, and exit with 1 unless it succeeded."),
    option("--timeout", type=DURATION_MS, help="With --wait: exit with 7 after this long. The run goes on."),
)


@click.group("run", cls=Group)
def run_command() -> None:
    """Look at runs and their output; cancel or retry them."""


@run_command.command(
    "list", epilog="tickwell run list hello\ntickwell run list --state failed,timed_out --since 1h"
)
@click.argument("job", default="", shell_complete=complete_job)
@option("--app", default="", help="Only this app.")
@option("--state", multiple=True, metavar="A,B", help=f"Only these: {', '.join(get_args(RunState))}.")
@option(
    "--since",
    metavar="TIME",
    help="Only runs due within a duration such as 1h, or since a time: in JOB's zone, else in UTC.",
)
@limit_option(50)
@client_options
def list_(job: str, app: str, state: tuple[str, ...], since: str | None, limit: int) -> None:
    """List open runs, then finished ones, newest first."""
    states: Any = split_commas(state)
    runs = connect().runs.list(job, app=app, state=states, since=since, limit=limit or None)
    output.show_list(runs, RUN_COLUMNS, "No runs match." if app or state or since else "No runs yet.", limit)


@run_command.command()
@click.argument("run", metavar="RUN|JOB", shell_complete=complete_job)
@client_options
def get(run: str) -> None:
    """Show a run, or a job's latest, with its tasks and earlier attempts."""
    output.show(_find(run, connect()).get(), _describe)


def _find(run_or_job: str, client: Client) -> RunHandle:
    try:
        handle = client.runs.handle(str(RunId.parse(run_or_job)))
        handle.get()
    except InvalidArgument:
        return _latest(run_or_job, client)
    except NotFound:
        with suppress(NotFound):  # A job's name may look like an id, as db-1 does.
            return _latest(run_or_job, client)
        raise
    return handle


def _latest(job: str, client: Client) -> RunHandle:
    split_job(job, "run")  # An empty name would stand for every job.
    opened = [state for state in get_args(RunState) if state not in ("skipped", "missed")]
    for run in client.runs.list(job, state=opened, limit=1):
        return client.runs.handle(run.id)
    raise NotFound(f"job {job} has no run yet; start one with `tickwell job run {job}`")


@run_command.command(epilog="tickwell run logs 2a-1a2d735624c --follow\ntickwell run logs hello")
@click.argument("run", metavar="RUN|JOB", shell_complete=complete_job)
@option("--follow", "-f", is_flag=True, help="Keep printing until the run has ended.")
@client_options
def logs(run: str, follow: bool) -> None:
    """Print the output of a run, or of a job's latest.

    A terminal is shown control characters as text; a pipe or a file gets the bytes as they were.
    """
    handle = _find(run, connect())
    chunks = handle.logs(follow=follow)
    if output.wants_json():
        texts = _decoded(chunks)
        output.say_json_array(
            {"attempt": chunk.attempt, "task": chunk.task, "server": chunk.server, "text": text}
            for chunk, text in texts
        )
        return
    source = None
    for chunk, text in _decoded(chunks):
        previous, source = source, (chunk.attempt, chunk.task)
        if source != (previous or (1, 0)):
            output.note(f"--- attempt {chunk.attempt}, task {chunk.task}, on {chunk.server}")
        shown = output.printable(text.replace("\r\n", "\n")).encode() if sys.stdout.isatty() else chunk.data
        sys.stdout.buffer.write(shown)
        sys.stdout.flush()
    if source is None:
        missing = handle.get().reason.endswith(NO_OUTPUT)
        output.note(f"{NO_OUTPUT.capitalize()}." if missing else "The run has no output.")


def _decoded(chunks: Iterable[LogChunk]) -> Iterable[tuple[LogChunk, str]]:
    """A character may be cut between two chunks of a task."""
    decoders = defaultdict[tuple[int, int], codecs.IncrementalDecoder](
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    return ((chunk, decoders[chunk.attempt, chunk.task].decode(chunk.data)) for chunk in chunks)


@run_command.command()
@click.argument("run")
@client_options
def cancel(run: str) -> None:
    """Stop a run. It is not retried."""
    cancelled = connect().runs.cancel(run)
    output.report(cancelled, f"Cancelled run {cancelled.id} of {cancelled.job}.")


@run_command.command()
@click.argument("run")
@wait_options
@client_options
def retry(run: str, wait: bool, timeout: int | None) -> None:
    """Run a finished run again, with the same time and params."""
    report_opened(connect().runs.retry(run), wait, timeout)


def report_opened(handle: RunHandle, wait: bool, timeout_ms: int | None) -> None:
    if not wait and timeout_ms is None:
        run = handle.opened
        assert run
        rest = f": {run.reason}" if run.reason else f". Follow it with: tickwell run logs {run.id} --follow"
        output.report(run, f"Run {run.id} of {run.job} is {run.state}{rest}")
        return
    run = _wait(handle, None if timeout_ms is None else timeout_ms / 1000)
    output.show(run, _describe)
    if not output.wants_json() and sum(level.total for level in run.levels) == 1:
        with suppress(Unavailable):  # The exit code is the run's.
            _show_end_of_output(handle)
    if run.state != "succeeded":
        raise RunFailed(run)


def _show_end_of_output(handle: RunHandle) -> None:
    lines = "".join(text for _, text in _decoded(handle.logs())).replace("\r\n", "\n").rstrip().split("\n")
    if len(lines) > _LINES_SHOWN:
        output.say(f"\nOutput, the last {_LINES_SHOWN} lines (all of it: tickwell run logs {handle.id}):")
    elif any(lines):
        output.say("\nOutput:")
    else:
        return
    for line in lines[-_LINES_SHOWN:]:
        output.say(output.shorten(line, _LINE_LENGTH))


def _wait(handle: RunHandle, timeout: float | None) -> Run:
    told = ""
    with output.progress_bars() as show_bars:
        for run in handle.watch(timeout):
            # Being on its way to an agent is no wait.
            if (
                run.state == "queued"
                and run.reason not in ("", told)
                and not run.reason.startswith("sent to")
            ):
                output.note(f"Run {run.id} waits: {(told := run.reason)}")
            levels = {level.name: (level.succeeded + level.failed, level.total) for level in run.levels}
            show_bars(levels or {run.state: (0, None)})
    return run


def _describe(run: Run) -> None:
    output.details(
        {
            "run": run.id,
            "job": run.job,
            "state": RUN_COLUMNS["STATE"](run),
            "reason": run.reason,
            "trigger": run.trigger,
            "scheduled": run.scheduled_at,
            "started": run.started_at,
            "took": _took(run),
            "attempt": run.attempt if run.attempt > 1 else None,
            "server": run.server,
            "result": None if run.result is None else output.to_json(run.result),
            "error": run.error,
        }
    )
    if sum(level.total for level in run.levels) > 1:
        output.table(
            run.levels,
            {
                "LEVEL": lambda level: level.name,
                "TOTAL": lambda level: level.total,
                "SUCCEEDED": lambda level: level.succeeded,
                "FAILED": lambda level: level.failed,
            },
            "Levels",
        )
        output.table(
            run.tasks,
            {
                "TASK": lambda task: task.number,
                "LEVEL": lambda task: task.level,
                "ITEM": lambda task: (
                    None if task.item is None else output.shorten(output.to_json(task.item), 30)
                ),
                "STATE": lambda task: task.state,
                "TOOK": _took,
                "SERVER": lambda task: task.server,
                "RESULT OR REASON": _outcome,
            },
            "Tasks",
        )
    output.table(
        run.earlier_attempts,
        {
            "ATTEMPT": lambda attempt: attempt.number,
            "STATE": lambda attempt: attempt.state,
            "STARTED": lambda attempt: attempt.started_at,
            "TOOK": _took,
            "SERVER": lambda attempt: attempt.server,
            "REASON": lambda attempt: attempt.reason,
        },
        "Earlier attempts",
    )
