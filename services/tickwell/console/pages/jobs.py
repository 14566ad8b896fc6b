"""The list of jobs, a job's three tabs, and what can be done to a job."""

import asyncio
from contextlib import suppress
from typing import Any

from aiohttp import web

from tickwell.console.pages.runs import STATE_CHOICES, states_asked
from tickwell.console.visit import SUGGESTIONS, Routes, Visit
from tickwell.model.errors import InvalidArgument, NotFound, Unavailable
from tickwell.v1.records import App, Job, RunState

routes = Routes()

_RECENT_SECONDS = 3


def job_key(visit: Visit) -> str:
    return f"{visit.part('app')}/{visit.part('name')}"


@routes.get("/jobs", needs="ListJobs")
async def list_jobs(visit: Visit) -> web.Response:
    apps, app = await visit.apps(), visit.query("app")
    sub_apps = await _sub_apps(visit, apps)
    tags = [tag.partition("=") for tag in visit.query("tag").split(",") if tag.strip()]
    listing = visit.client.jobs.list(
        app=app,
        # One that belongs to the app chosen before is no longer on show, and so must not filter.
        sub_app=visit.query("sub_app") if visit.query("sub_app") in dict(sub_apps) else "",
        tags={key.strip(): value.strip() for key, _, value in tags},
        paused={"active": False, "paused": True}.get(visit.query("state")),
        search=visit.query("search"),
    )
    page = await visit.page_for_app(listing)
    # The page must not wait for a history that is slow or down, so the script asks again for these.
    recent = await _recent(visit, page.items) if visit.request.headers.get("Tickwell-Poll") == "all" else {}
    return visit.show("jobs.html", page=page, apps=apps, sub_apps=sub_apps, recent=recent)


async def _recent(visit: Visit, jobs: list[Job]) -> dict[str, list[RunState]]:
    keys = [f"{job.app}/{job.name}" for job in jobs]
    # The list is of use without them, and the overview says what is wrong with history.
    with suppress(Unavailable, TimeoutError):
        async with asyncio.timeout(_RECENT_SECONDS):
            return await visit.client.jobs.recent_states(keys)
    return {key: [] for key in keys}


async def _sub_apps(visit: Visit, apps: list[App]) -> list[tuple[str, str]]:
    """The choices of the sub-app filter, once it is plain which app is meant."""
    names = [app.name for app in apps]
    name = visit.query("app") or (names[0] if len(names) == 1 else "")
    if name not in names and not (name and len(names) == SUGGESTIONS):
        return []
    try:
        app = await visit.client.apps.get(name)
    except (InvalidArgument, NotFound):
        return []
    return [(sub.name, f"{sub.name} ({sub.job_count:,})") for sub in app.sub_apps]


async def _show_job(visit: Visit, template: str, **values: Any) -> web.Response:
    key = job_key(visit)
    job, stats = await asyncio.gather(visit.client.jobs.get(key), visit.client.jobs.stats(key))
    return visit.show(template, job=job, stats=stats, **values)


@routes.get("/jobs/{app}/{name}", needs="GetJob")
async def show_runs(visit: Visit) -> web.Response:
    page = await visit.page_of(visit.client.runs.list(job_key(visit), state=states_asked(visit)))
    return await _show_job(visit, "job_runs.html", page=page, states=STATE_CHOICES)


@routes.get("/jobs/{app}/{name}/records", needs="GetJobStats")
async def show_records(visit: Visit) -> web.Response:
    return await _show_job(visit, "job_records.html")


@routes.get("/jobs/{app}/{name}/definition", needs="GetJob")
async def show_definition(visit: Visit) -> web.Response:
    return await _show_job(visit, "job_definition.html")


@routes.post("/jobs/{app}/{name}/run", needs="TriggerJob")
async def run_job(visit: Visit) -> web.Response:
    run = await visit.client.jobs.run(job_key(visit))
    return visit.done(f"Triggered {job_key(visit)}.", then=f"/runs/{run.id}")


@routes.post("/jobs/{app}/{name}/pause", needs="PauseJob")
async def pause_job(visit: Visit) -> web.Response:
    await visit.client.jobs.pause(job_key(visit))
    return visit.done(f"Paused {job_key(visit)}.")


@routes.post("/jobs/{app}/{name}/resume", needs="ResumeJob")
async def resume_job(visit: Visit) -> web.Response:
    await visit.client.jobs.resume(job_key(visit))
    return visit.done(f"Resumed {job_key(visit)}.")


@routes.post("/jobs/{app}/{name}/delete", needs="DeleteJob")
async def delete_job(visit: Visit) -> web.Response:
    await visit.client.jobs.delete(job_key(visit))
    return visit.done(f"Deleted {job_key(visit)}.", then="/jobs")
