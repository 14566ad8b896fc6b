"""Writes of jobs: what is stored for one, where it is placed, and what stands in its way."""

import json
import zlib

from google.protobuf.field_mask_pb2 import FieldMask

from tickwell.broker.catalog import no_such_job
from tickwell.broker.draft import Draft
from tickwell.broker.edits import masks, references, rights, shared
from tickwell.broker.edits.shared import Action
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredCalendar, StoredJob
from tickwell.model import limits
from tickwell.model.errors import AlreadyExists, LimitExceeded
from tickwell.model.names import DEFAULT_APP
from tickwell.model.schedule import SCHEDULE_FIELDS, TIMING_FIELDS, compile_schedule
from tickwell.model.validate import ACTION_FIELDS, check_can_fire, check_job
from tickwell.rpc.access import Caller
from tickwell.store import keys
from tickwell.v1.app_pb2 import App
from tickwell.v1.job_pb2 import DISTRIBUTION_INSTANCES, DISTRIBUTION_SHARDS, Job


def etag(stored: StoredJob) -> str:
    return f"{stored.updated_at:x}-{zlib.crc32(stored.SerializeToString(deterministic=True)):08x}"


def accept(job: Job, caller: Caller) -> Job:
    """Turns a job as sent, in place, into the job as stored, or refuses it. Needs no draft."""
    if not job.app:
        job.app = DEFAULT_APP
    check_job(masks.strip(job))
    caller.require(job.app)
    return job


def create_job(draft: Draft, job: Job, caller: Caller, request_id: str) -> StoredJob:
    key = f"{job.app}/{job.name}"
    old = draft.job(key)
    if old is None:
        return _create(draft, key, StoredJob(job=job, request_id=request_id), caller)
    if request_id and old.request_id == request_id:
        return old
    raise AlreadyExists(
        f"job {key} exists already; update it, or choose another name", reason="JOB_EXISTS", field="name"
    )


def put_job(draft: Draft, job: Job, caller: Caller, set_name: str = "") -> tuple[Action, StoredJob]:
    """Creates or replaces a job. It keeps `paused` unless that is stated, and its set unless one is."""
    key = f"{job.app}/{job.name}"
    old = draft.job(key)
    if old is None:
        return Action.CREATE, _create(draft, key, StoredJob(job=job, set=set_name), caller)
    new = revise(old, job, draft.now, set_name)
    if new is None:
        return Action.NONE, old
    if new.job != old.job and _steered(old.job, new.job):
        _check(draft, new.job, caller)
        if _timing(new.job) != _timing(old.job):
            _check_schedule(draft, key, new.job, new.anchor)
    draft.put_job(key, new, new=False)
    return Action.UPDATE, new


def update_job(draft: Draft, key: str, patch: Job, mask: FieldMask, caller: Caller) -> StoredJob:
    old = _existing(draft, key)
    masks.check_etag(patch.etag, etag(old), f"job {key}")
    job = masks.merge(old.job, patch, mask, (SCHEDULE_FIELDS, ACTION_FIELDS))
    _follow_mode(old.job, job)
    job.paused = job.paused  # a mask that clears it resumes the job
    check_job(job)
    return put_job(draft, job, caller)[1]


def set_paused(draft: Draft, key: str, paused: bool, caller: Caller) -> StoredJob:
    job = _existing(draft, key).job
    job.paused = paused
    return put_job(draft, job, caller)[1]


def delete_job(draft: Draft, key: str, sent_etag: str = "") -> Action:
    old = draft.job(key)
    if old is None and keys.JOBS + key not in draft.catalog.unreadable:
        return Action.NONE
    if old is not None:
        if sent_etag:
            masks.check_etag(sent_etag, etag(old), f"job {key}")
        references.require_unnamed(draft, keys.JOBS, key, "job")
    draft.delete_job(key, old)
    return Action.DELETE


def revise(old: StoredJob, job: Job, now: int, set_name: str = "") -> StoredJob | None:
    """The record of `job` as it replaces `old`, or None if that changes nothing."""
    was, set_name = old.job, set_name or old.set
    if job == was and set_name == old.set:
        return None
    new = StoredJob()
    new.CopyFrom(old)
    new.set = set_name
    new.job.CopyFrom(job)
    paused = job.paused if job.HasField("paused") else was.paused
    new.job.ClearField("paused")
    if paused:
        new.job.paused = True
    if _same_json([was.params, *was.shards], [job.params, *job.shards]):
        new.job.params = was.params
        new.job.shards[:] = was.shards
    if new == old:
        return None

    new.updated_at = now
    timing = _timing(was)
    retimed = timing != _timing(job)
    if retimed or paused != was.paused:
        if not was.paused:
            new.past.add(timing=timing, effective_at=old.effective_at, anchor=old.anchor, until=now)
            del new.past[: -limits.PAST_SCHEDULES]
        if retimed or not (paused and job.HasField("at")):
            new.effective_at = now
        if job.every != was.every:
            new.anchor = now
    return new


def _create(draft: Draft, key: str, stored: StoredJob, caller: Caller) -> StoredJob:
    job = stored.job
    _check(draft, job, caller)
    _check_schedule(draft, key, job, draft.now)
    app = draft.app(job.app)
    stored.sub_app = _place(draft, key, app.app if app else App(name=job.app))
    if app is None:
        shared.put(draft, keys.APPS, job.app, StoredApp(app=App(name=job.app)))
    if not job.paused:
        job.ClearField("paused")
    stored.uid = draft.next_uid
    stored.created_at = stored.updated_at = stored.effective_at = stored.anchor = draft.now
    draft.put_job(key, stored, new=True)
    return stored


def _check(draft: Draft, job: Job, caller: Caller) -> None:
    if caller.apps:
        app = draft.app(job.app)
        rights.require_action(caller, app.app if app else None, job)
    if job.calendar:
        references.require(draft, keys.CALENDARS, job.calendar, "calendar")
    if job.HasField("alerts"):
        references.require_channels(draft, job.alerts.notify, "alerts.notify")


def _check_schedule(draft: Draft, key: str, job: Job, anchor: int) -> None:
    # Only these can leave a valid schedule with no occurrence. The seventh field of cron is the year.
    if job.calendar or job.HasField("end") or len(job.cron.split()) == 7:
        app, stored = draft.app(job.app), draft.get(keys.CALENDARS + job.calendar, StoredCalendar)
        zone = job.timezone or (app.app.timezone if app else "") or "UTC"
        calendar = stored.calendar if stored else None
        check_can_fire(
            job, compile_schedule(job, anchor=anchor, zone=zone, calendar=calendar, key=key), draft.now
        )


def _place(draft: Draft, key: str, app: App) -> int:
    name = app.name
    if draft.job_count >= limits.JOBS:
        raise LimitExceeded(
            f"job {key} would be past the cluster's limit of {limits.JOBS:,} jobs; "
            "delete some, or divide the apps among clusters",
            reason="TOO_MANY_JOBS",
        )
    if app.max_jobs and draft.jobs_in(name) >= app.max_jobs:
        raise LimitExceeded(
            f"job {key} would be past the app's max_jobs of {app.max_jobs:,}; "
            f"delete some, or have an admin raise it with `tickwell app update {name} --max-jobs N`",
            reason="APP_FULL",
            field="app",
        )
    size = app.jobs_per_sub_app or limits.JOBS_PER_SUB_APP
    number, added = draft.sub_app_with_room(name, size)
    if added and app.HasField("auto_scale") and not app.auto_scale:
        raise LimitExceeded(
            f"job {key} has no place: each sub-app of {name} holds its {size:,} jobs and auto_scale is off; "
            f"delete some, or have an admin switch it on with `tickwell app update {name} --auto-scale`",
            reason="AUTO_SCALE_OFF",
            field="app",
        )
    return number


def _existing(draft: Draft, key: str) -> StoredJob:
    stored = draft.job(key)
    if stored is None:
        raise no_such_job(key)
    return stored


def _follow_mode(was: Job, job: Job) -> None:
    """An update that chooses a way to distribute drops what chose the one before."""
    if job.distribution != was.distribution and job.distribution:
        if job.instances == was.instances and job.distribution != DISTRIBUTION_INSTANCES:
            job.ClearField("instances")
        if job.shards == was.shards and job.distribution != DISTRIBUTION_SHARDS:
            job.ClearField("shards")
    elif job.instances and not was.instances and job.shards == was.shards:
        job.ClearField("distribution")
        job.ClearField("shards")
    elif job.shards and not was.shards and job.instances == was.instances:
        job.ClearField("distribution")
        job.ClearField("instances")


def _steered(was: Job, job: Job) -> bool:
    """Whether more than `paused` differs."""
    if was.paused == job.paused:
        return True
    running, paused = (job, was) if was.paused else (was, job)
    probe = Job(paused=True)
    probe.MergeFrom(running)
    return probe != paused


def _timing(job: Job) -> Job:
    return Job(**{field.name: value for field, value in job.ListFields() if field.name in TIMING_FIELDS})


def _same_json(old: list[str], new: list[str]) -> bool:
    """Whether texts differ in their spacing and escapes at most, as after an export."""
    return len(old) == len(new) and all(
        a == b or (a and b and json.dumps(json.loads(a)) == json.dumps(json.loads(b)))
        for a, b in zip(old, new, strict=True)
    )
