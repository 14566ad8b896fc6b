"""The list of runs, and one run with its output."""

import asyncio
import re
from collections import deque
from contextlib import aclosing
from itertools import groupby
from typing import NamedTuple, get_args

from aiohttp import web

from tickwell.console.visit import Routes, Visit
from tickwell.console.wording import segment, words
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, Unavailable
from tickwell.model.names import quoted
from tickwell.sdk.phrases import size
from tickwell.sdk.runs import LogChunk
from tickwell.v1.records import RunState

routes = Routes()

FAILURES: tuple[RunState, ...] = ("failed", "timed_out", "lost")
_FILTERS = {"": (), "failures": FAILURES} | {state: (state,) for state in get_args(RunState)}
STATE_CHOICES = [("failures", "Any failure"), *((state, words(state)) for state in get_args(RunState))]
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class Piece(NamedTuple):
    attempt: int
    task: int
    server: str
    text: str


class Output(NamedTuple):
    pieces: list[Piece]
    note: str


def states_asked(visit: Visit) -> tuple[RunState, ...]:
    if (states := _FILTERS.get(visit.query("state"))) is None:
        raise InvalidArgument(f"{quoted(visit.query('state'))} is not a state; choose one from the list")
    return states


@routes.get("/runs", needs="ListRuns")
async def list_runs(visit: Visit) -> web.Response:
    apps, app = await visit.apps(), visit.query("app")
    page = await visit.page_for_app(visit.client.runs.list(app=app, state=states_asked(visit)))
    return visit.show("runs.html", page=page, apps=apps, states=STATE_CHOICES)


@routes.get("/runs/{id}", needs="GetRun")
async def show_run(visit: Visit) -> web.Response:
    run, output = await asyncio.gather(visit.client.runs.get(visit.part("id")), _output(visit))
    tasks = run.tasks
    if len(tasks) > limits.CONSOLE_TASKS:
        tasks = sorted(tasks, key=lambda task: task.state not in FAILURES)[: limits.CONSOLE_TASKS]
    return visit.show("run.html", run=run, tasks=tasks, output=output)


async def _output(visit: Visit) -> Output:
    """The end of the output, by task. Of a run with very many tasks, that of the first ones."""
    kept, held, note, tasks = deque[LogChunk](), 0, "", set[tuple[int, int, str]]()
    try:
        async with aclosing(visit.client.runs.logs(visit.part("id"))) as chunks:
            async for chunk in chunks:
                tasks.add(_source(chunk))
                if len(tasks) > limits.CONSOLE_TASKS:
                    note = "only the first tasks' output is shown; download it for the rest"
                    break
                kept.append(chunk)
                held += len(chunk.data)
                if held > limits.CONSOLE_OUTPUT_BYTES:
                    _drop_first(kept, held - limits.CONSOLE_OUTPUT_BYTES)
                    held = limits.CONSOLE_OUTPUT_BYTES
                    note = f"only the last {size(held)} are shown; download it for the rest"
    except Unavailable as error:
        note = error.message
    pieces = []
    for (attempt, task, server), own in groupby(sorted(kept, key=_source), _source):
        text = b"".join(chunk.data for chunk in own).decode(errors="replace")
        pieces.append(Piece(attempt, task, server, _TERMINAL_CODE.sub("", text)))
    return Output(pieces, note)


def _drop_first(chunks: deque[LogChunk], count: int) -> None:
    while len(chunks[0].data) <= count:
        count -= len(chunks.popleft().data)
    chunks[0] = chunks[0]._replace(data=chunks[0].data[count:])


def _source(chunk: LogChunk) -> tuple[int, int, str]:
    return chunk.attempt, chunk.task, chunk.server


@routes.get("/runs/{id}/output", needs="ReadLogs")
async def download_output(visit: Visit) -> web.StreamResponse:
    run = await visit.client.runs.get(visit.part("id"))
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/plain; charset=utf-8",
            "Content-Disposition": f'attachment; filename="{segment(run.id)}.log"',
        }
    )
    await response.prepare(visit.request)
    several, source = len(run.tasks) > 1 or run.attempt > 1, None
    async with aclosing(visit.client.runs.logs(run.id)) as chunks:
        async for chunk in chunks:
            if several and source != _source(chunk):
                gap, source = "\n" if source else "", _source(chunk)
                await response.write(
                    f"{gap}== attempt {chunk.attempt}, task {chunk.task}, on {chunk.server}\n".encode()
                )
            await response.write(chunk.data)
    return response


@routes.post("/runs/{id}/cancel", needs="CancelRun")
async def cancel_run(visit: Visit) -> web.Response:
    await visit.client.runs.cancel(visit.part("id"))
    return visit.done("Cancelled the run.")


@routes.post("/runs/{id}/retry", needs="RetryRun")
async def retry_run(visit: Visit) -> web.Response:
    run = await visit.client.runs.retry(visit.part("id"))
    return visit.done("Opened a new run.", then=f"/runs/{run.id}")
