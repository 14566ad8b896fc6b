"""The overview, and the list of apps."""

import asyncio
from datetime import timedelta

from aiohttp import web

from tickwell.console import wording
from tickwell.console.charts import Chart, Series, line_chart
from tickwell.console.pages.runs import FAILURES
from tickwell.console.visit import PAGE_ROWS, Routes, Visit
from tickwell.v1.records import Run, Throughput

routes = Routes()

_STEP_SECONDS = 5
_ROWS = 8
_ROLES = ("scheduler", "spare", "none", None)


@routes.get("/", needs="GetStatus")
async def overview(visit: Visit) -> web.Response:
    status, failures, servers = await asyncio.gather(
        visit.client.status(with_series=True),
        visit.client.runs.list(state=FAILURES).page(PAGE_ROWS),
        visit.client.servers.list().page(1000),
    )
    series = status.series
    return visit.show(
        "overview.html",
        status=status,
        charts=_charts(series),
        finished=round(sum(step.runs_per_second for step in series) * _STEP_SECONDS),
        failed=round(sum(step.failures_per_second for step in series) * _STEP_SECONDS),
        failures=_varied(failures.items),
        servers=sorted(servers.items, key=lambda server: (_ROLES.index(server.role), server.health))[:_ROWS],
    )


def _varied(runs: list[Run]) -> list[Run]:
    """The newest few, but each job's latest before any job's second, so that a noisy one hides no other."""
    latest = {run.job: run.id for run in reversed(runs)}
    chosen = {run.id for run in sorted(runs, key=lambda run: latest[run.job] != run.id)[:_ROWS]}
    return [run for run in runs if run.id in chosen]


def _charts(series: list[Throughput]) -> list[Chart]:
    # A cluster that has only just begun to run jobs fills the width with what there is.
    first = next((i for i, step in enumerate(series) if step.runs_per_second), 0)
    series = series[max(0, min(first - 1, len(series) - 25)) :]
    span = timedelta(seconds=max(24, len(series) - 1) * _STEP_SECONDS)
    times = [step.time for step in series]
    runs = Series("now", "accent", [step.runs_per_second for step in series])
    failures = Series("now", "bad", [step.failures_per_second for step in series])
    lateness = [
        Series("p50", "busy", [step.lateness_p50_ms if step.runs_per_second else None for step in series]),
        Series("p99", "warn", [step.lateness_p99_ms if step.runs_per_second else None for step in series]),
    ]
    return [
        line_chart("Runs per second", times, [runs], wording.compact, span=span),
        line_chart("Failures per second", times, [failures], wording.compact, span=span),
        line_chart("Lateness", times, lateness, wording.span, span=span, least=10),
    ]


@routes.get("/apps", needs="ListApps")
async def apps(visit: Visit) -> web.Response:
    return visit.show("apps.html", page=await visit.page_of(visit.client.apps.list()))
