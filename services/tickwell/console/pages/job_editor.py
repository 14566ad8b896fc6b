"""The form that creates, copies and edits a job, and its preview of the schedule."""

import asyncio
import zoneinfo
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from aiohttp import web

from tickwell.console.job_fields import FIELDS, SECTIONS
from tickwell.console.job_form import Edit, path_at_fault, place, read_edit, texts_of
from tickwell.console.pages.jobs import job_key
from tickwell.console.visit import SUGGESTIONS, Routes, Visit, html
from tickwell.console.wording import job_url
from tickwell.model import times
from tickwell.model.codec import from_plain
from tickwell.model.describe import describe_schedule
from tickwell.model.errors import (
    AlreadyExists,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    TickwellError,
    Unauthenticated,
)
from tickwell.model.names import DEFAULT_APP, quoted
from tickwell.model.schedule import TIMING_FIELDS, compile_schedule
from tickwell.model.validate import check_can_fire
from tickwell.v1 import calendar_pb2, job_pb2

routes = Routes()

_TIMES_SHOWN = 5
_FOR_AN_EDIT = ("etag", "set", "next_times")


class Preview(NamedTuple):
    words: str
    times: list[datetime]
    tone: str = "name"


@routes.get("/jobs/new", needs="CreateJob")
async def new_job(visit: Visit) -> web.Response:
    texts = texts_of({}, "UTC") | {"app": next(iter(visit.caller.apps), "")}
    return await _show_form(visit, "", Edit({}, [], texts, texts, {}))


@routes.post("/jobs/new", needs="CreateJob")
async def create_job(visit: Visit) -> web.Response:
    return await _create(visit, {}, "UTC")


@routes.get("/jobs/{app}/{name}/copy", needs="CreateJob")
async def copy_job(visit: Visit) -> web.Response:
    job, zone = await _stored(visit, job_key(visit))
    texts = texts_of(job, zone) | {"name": f"{job['name']}-copy"}
    return await _show_form(visit, "", Edit(job, [], texts, texts, {}))


@routes.post("/jobs/{app}/{name}/copy", needs="CreateJob")
async def create_copy(visit: Visit) -> web.Response:
    return await _create(visit, *await _stored(visit, job_key(visit)))


@routes.get("/jobs/{app}/{name}/edit", needs="UpdateJob")
async def edit_job(visit: Visit) -> web.Response:
    job, zone = await _stored(visit, job_key(visit), *_FOR_AN_EDIT)
    texts = texts_of(job, zone)
    return await _show_form(visit, job_key(visit), Edit(job, [], texts, texts, {}))


@routes.post("/jobs/{app}/{name}/edit", needs="UpdateJob")
async def update_job(visit: Visit) -> web.Response:
    key = job_key(visit)
    edit = read_edit(*await _stored(visit, key, *_FOR_AN_EDIT), visit.form, fresh=False)
    for name in {"app", "name"}.intersection(edit.changed):
        edit.errors[name] = "a job keeps its app and name; copy it, then delete this one"
    if not edit.errors:
        if not edit.changed:
            return visit.done("Nothing had changed.", then=job_url(key))
        try:
            changes: dict[str, Any] = {name: edit.job.get(name) for name in edit.changed}
            await visit.client.jobs.update(key, etag=edit.job["etag"], **changes)
            return visit.done(f"Saved {key}.", then=job_url(key))
        except TickwellError as error:
            _note(edit, error)
    return await _show_form(visit, key, edit)


async def _create(visit: Visit, start: dict[str, Any], zone: str) -> web.Response:
    edit = read_edit(start, zone, visit.form, fresh=True)
    if "name" not in edit.job:
        edit.errors.setdefault("name", "give the job a name")
    if not edit.errors:
        try:
            job = await visit.client.jobs.create(**edit.job)
            key = f"{job.app}/{job.name}"
            return visit.done(f"Created {key}.", then=job_url(key))
        except TickwellError as error:
            _note(edit, error)
    return await _show_form(visit, "", edit)


def _note(edit: Edit, error: TickwellError) -> None:
    """Whatever went wrong, the form comes back with what was typed."""
    if isinstance(error, Unauthenticated):
        raise error
    if isinstance(error, AlreadyExists) or error.field == "job":
        error.field = "name" if isinstance(error, AlreadyExists) or error.reason == "BAD_NAME" else ""
    elif error.reason == "APP_NOT_COVERED":
        error.field = "app"
    edit.errors.update(place(error, edit.texts))


async def _stored(visit: Visit, key: str, *extras: str) -> tuple[dict[str, Any], str]:
    """A job in the manifest's vocabulary, and the zone that its times are read in."""
    job = await visit.client.jobs.get(key)
    fields = job.definition() | {name: getattr(job, name) for name in extras}
    return fields, job.timezone or await _app_zone(visit, job.app)


async def _app_zone(visit: Visit, app: str) -> str:
    with suppress(NotFound, InvalidArgument, PermissionDenied):
        return (await visit.client.apps.get(app)).timezone or "UTC"
    return "UTC"


async def _show_form(visit: Visit, key: str, edit: Edit) -> web.Response:
    apps, calendars, channels, servers, preview = await asyncio.gather(
        visit.apps(),
        visit.client.calendars.list().page(SUGGESTIONS),
        visit.client.channels.list().page(SUGGESTIONS),
        visit.client.servers.list().page(SUGGESTIONS),
        _preview(visit, edit),
    )
    handlers = sorted({name for server in servers.items for name in server.handlers})[:SUGGESTIONS]
    suggestions = dict.fromkeys(("handler", "prepare", "reduce"), handlers) | {
        "app": [app.name for app in apps],
        "calendar": [calendar.name for calendar in calendars.items],
        "alerts.notify": [channel.name for channel in channels.items],
        "timezone": await asyncio.to_thread(_zones),
    }
    return visit.show(
        "job_form.html",
        live=False,
        code=400 if edit.errors else 200,
        key=key,
        sections=SECTIONS,
        texts=edit.texts,
        was=edit.was,
        errors=edit.errors,
        applied_set=edit.job.get("set") if key else "",
        suggestions=suggestions,
        preview=preview,
    )


@cache
def _zones() -> list[str]:
    return ["UTC", *sorted(name for name in zoneinfo.available_timezones() if "/" in name)]


@routes.post("/jobs/preview", needs="CreateJob")
async def preview_job(visit: Visit) -> web.Response:
    key = visit.query("job")
    job, zone = await _stored(visit, key, *_FOR_AN_EDIT) if key else ({}, "UTC")
    return html(
        "preview.html", preview=await _preview(visit, read_edit(job, zone, visit.form, fresh=not key))
    )


async def _preview(visit: Visit, edit: Edit) -> Preview:
    kind = edit.texts["schedule"]
    if kind in FIELDS and not edit.texts[kind].strip():
        return Preview("Fill in the schedule to see it in words, with its next times", [], "muted")
    try:
        for path in TIMING_FIELDS:
            if path in edit.errors:
                raise InvalidArgument(edit.errors[path], field=path)
        return await _foresee(visit, edit)
    except InvalidArgument as error:
        path = path_at_fault(error.field)
        if path and edit.errors:  # The API names one fault at a time, and this may be a second.
            edit.errors.setdefault(path, error.message)
        return Preview(f"{FIELDS[path].label}: {error.message}" if path else error.message, [], "bad")


async def _foresee(visit: Visit, edit: Edit) -> Preview:
    app, now = edit.job.get("app", DEFAULT_APP), times.now_ms()
    zone = edit.job.get("timezone") or await _app_zone(visit, app)
    local = times.zone(zone)
    job = from_plain(job_pb2.Job, {name: edit.job.get(name) for name in TIMING_FIELDS}, zone=zone)
    calendar = await _calendar(visit, job.calendar) if job.calendar else None
    key = f"{app}/{edit.job.get('name', '')}"
    schedule = compile_schedule(job, anchor=now, zone=zone, calendar=calendar, key=key)
    if "next_times" in edit.job and {*TIMING_FIELDS, "paused"}.isdisjoint(edit.changed):
        upcoming = [times.parse_time(time) for time in edit.job["next_times"]]  # in the phase that it has
    else:
        if not set(TIMING_FIELDS).isdisjoint(edit.changed):
            check_can_fire(job, schedule, now)
        upcoming = schedule.upcoming(now, _TIMES_SHOWN) if schedule and not schedule.delay else []
    return Preview(describe_schedule(job, zone), [times.to_datetime(ms).astimezone(local) for ms in upcoming])


async def _calendar(visit: Visit, name: str) -> calendar_pb2.Calendar:
    async for calendar in visit.client.calendars.list():
        if calendar.name == name:
            return from_plain(calendar_pb2.Calendar, calendar.definition())
    raise InvalidArgument(f"there is none named {quoted(name)}; choose one from the list", field="calendar")
