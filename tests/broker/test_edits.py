"""The decisions behind writes, with no store and no clock."""

import random
from collections import Counter

import pytest
from google.protobuf.field_mask_pb2 import FieldMask

from broker.parts import ADMIN, OPERATOR, TENANT, job, refused
from tickwell.broker.draft import Draft
from tickwell.broker.edits import apps, jobs, shared
from tickwell.broker.edits.differences import differences
from tickwell.broker.edits.shared import Action
from tickwell.model import limits
from tickwell.model.codec import from_plain, to_plain
from tickwell.store import keys
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.app_pb2 import App
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job


def put(desk, key, caller=ADMIN, **fields):
    return desk.do(jobs.put_job, job(key, **fields), caller)[1]


def update(desk, key, mask=(), caller=ADMIN, **fields):
    return desk.do(jobs.update_job, key, from_plain(Job, fields), FieldMask(paths=mask), caller)


def put_app(desk, caller=ADMIN, **fields):
    return desk.do(apps.put_app, from_plain(App, {"name": "a", **fields}), caller)


def test_an_unrelated_edit_keeps_the_phase(desk):
    first = put(desk, "a/x", every="6h")
    second = put(desk, "a/x", every="6h", retries=2)
    assert (second.uid, second.anchor, second.effective_at) == (first.uid, first.anchor, first.effective_at)
    assert second.updated_at == desk.now and not second.past
    assert jobs.etag(first) != jobs.etag(second)


def test_a_new_schedule_keeps_the_last_three_that_it_replaced(desk):
    for seconds in range(1, 6):
        stored = put(desk, "a/x", every=seconds, retries=1)
    assert stored.anchor == stored.effective_at == stored.past[-1].until == desk.now
    assert [to_plain(past.timing) for past in stored.past] == [{"every": f"{n}s"} for n in (2, 3, 4)]
    assert stored.past[0].until == stored.past[1].effective_at == stored.past[1].anchor


def test_a_pause_keeps_the_anchor_and_owes_nothing_for_its_span(desk):
    created = put(desk, "a/x", every="1h")
    paused = desk.do(jobs.set_paused, "a/x", True, ADMIN)
    assert put(desk, "a/x", every="1h", jitter="1s").job.paused
    resumed = desk.do(jobs.set_paused, "a/x", False, ADMIN)
    assert [(past.effective_at, past.until) for past in resumed.past] == [(created.anchor, paused.updated_at)]
    assert (resumed.anchor, resumed.effective_at) == (created.anchor, desk.now)
    assert not resumed.job.HasField("paused")


def test_an_at_job_takes_effect_again_only_when_retimed_or_resumed(desk):
    created = put(desk, "a/x", at="2020-01-01T00:00:00Z")
    assert update(desk, "a/x", retries=1).effective_at == created.effective_at
    assert desk.do(jobs.set_paused, "a/x", True, ADMIN).effective_at == created.effective_at
    assert desk.do(jobs.set_paused, "a/x", False, ADMIN).effective_at == desk.now
    assert update(desk, "a/x", at="2021-01-01T00:00:00Z").effective_at == desk.now


@pytest.mark.parametrize("again", [{}, {"paused": False}])
def test_an_unchanged_job_is_not_written(desk, again):
    desk.do(jobs.put_job, Job(app="a", name="x", handler="h", params='{ "n": 1 }', paused=False), ADMIN, "s")
    draft = Draft(desk.catalog, desk.now)
    assert jobs.put_job(draft, job("a/x", params={"n": 1}, **again), ADMIN)[0] is Action.NONE
    assert not draft.staged
    assert jobs.put_job(draft, job("a/x", params={"n": 1.0}), ADMIN)[1].set == "s" and draft.staged


def test_a_job_created_again_has_a_new_uid(desk):
    first = put(desk, "a/x")
    desk.do(jobs.delete_job, "a/x")
    assert put(desk, "a/x").uid == first.uid + 1
    assert desk.catalog.key_of(first.uid) is None


def test_a_repeated_create_is_known_by_its_request_id(desk):
    first = desk.do(jobs.create_job, job("a/x"), ADMIN, "one")
    assert desk.do(jobs.create_job, job("a/x"), ADMIN, "one") == first
    for other in ("two", ""):
        with refused("JOB_EXISTS", "name"):
            desk.do(jobs.create_job, job("a/x"), ADMIN, other)


def test_a_schedule_with_nothing_left_is_refused_unless_it_is_stored_already(desk):
    with refused("NEVER_FIRES", "end"):
        put(desk, "a/x", every="1s", end="2020-01-01T00:00:00Z")
    put(desk, "a/x", every="1s", end="2030-01-01T00:00:00Z")
    desk.now += 10 * 365 * 86_400_000
    assert update(desk, "a/x", retries=1).job.retries == 1


def test_updates_follow_their_mask(desk):
    put(desk, "a/x", cron="0 * * * *", retries=3, tags={"k": "v"}, catch_up={"window": "5m"}, instances=2)
    update(desk, "a/x", every="5s", shell="true", distribution="one")
    stored = update(desk, "a/x", ["retries", "tags", "catch_up.older"], tags={"n": "1"}, priority=9)
    assert stored.job == job(
        "a/x", every="5s", shell="true", distribution="one", tags={"n": "1"}, catch_up={"window": "5m"}
    )
    with refused("BAD_MASK", "update_mask") as seen:
        update(desk, "a/x", ["retry"])
    assert "retries" in seen.error.message
    with refused("STALE_ETAG"):
        desk.do(jobs.update_job, "a/x", Job(etag="old", retries=1), FieldMask(), ADMIN)
    with refused("STALE_ETAG"):
        desk.do(jobs.delete_job, "a/x", "old")


def test_sub_apps_fill_lowest_first_whatever_the_mix_of_writes(desk):
    rng, placed, size = random.Random(7), {}, 3
    put_app(desk, jobs_per_sub_app=size)
    for _ in range(150):
        draft = Draft(desk.catalog, desk.now)
        for _ in range(rng.randrange(1, 9)):
            key = f"a/j{rng.randrange(40)}"
            if rng.random() < 0.05:
                size = rng.randrange(1, 6)
                apps.put_app(draft, App(name="a", jobs_per_sub_app=size), ADMIN)
            elif placed.pop(key, None):
                jobs.delete_job(draft, key)
            else:
                counts = Counter(placed.values())
                placed[key] = jobs.put_job(draft, job(key), ADMIN)[1].sub_app
                assert placed[key] == next(number for number in range(1, 99) if counts[number] < size)
        desk.commit(draft)
    held = desk.catalog.jobs.apps["a"].sub_apps
    assert {key: number for number, members in held.items() for key in members} == placed


@pytest.mark.parametrize(
    ("settings", "reason", "remedy"),
    [
        ({"max_jobs": 2}, "APP_FULL", "max_jobs"),
        ({"jobs_per_sub_app": 2, "auto_scale": False}, "AUTO_SCALE_OFF", "auto_scale"),
        ({}, "TOO_MANY_JOBS", "clusters"),
    ],
)
def test_the_job_past_a_limit_is_refused_until_one_is_deleted(desk, monkeypatch, settings, reason, remedy):
    monkeypatch.setattr(limits, "JOBS", 99 if settings else 2)
    put_app(desk, **settings)
    put(desk, "a/1")
    put(desk, "a/2")
    with refused(reason) as seen:
        put(desk, "a/3")
    assert remedy in seen.error.message
    put(desk, "a/2", retries=1)
    desk.do(jobs.delete_job, "a/1")
    assert put(desk, "a/3").sub_app == 1


def test_apps_and_shared_definitions_are_bounded(desk, monkeypatch):
    for number in range(limits.SHARED_DEFINITIONS):
        desk.do(shared.put_calendar, Calendar(name=f"c{number}"))
    with refused("TOO_MANY_CALENDARS"):
        desk.do(shared.put_calendar, Calendar(name="more"))
    with refused("DEFINITION_TOO_LARGE"):
        desk.do(Draft.put, keys.DRAINED + "s", bytes(limits.DEFINITION_BYTES + 1))
    monkeypatch.setattr(limits, "APPS", 1)
    put(desk, "a/x")
    with refused("TOO_MANY_APPS"):
        put(desk, "b/x")


@pytest.mark.parametrize(
    ("action", "allowance"),
    [
        ({"shell": "true"}, "shell"),
        ({"script": {"interpreter": "sh", "source": "true"}}, "shell"),
        ({"http": {"url": "http://localhost/"}}, "http"),
    ],
)
def test_a_token_limited_to_apps_steers_no_command_unless_allowed(desk, action, allowance):
    put(desk, "a/theirs", **action)
    put(desk, "a/mine", TENANT)
    put_app(desk, allow=list({"shell", "http"} - {allowance}))
    with refused("ACTION_NOT_ALLOWED"):
        put(desk, "a/new", TENANT, **action)
    with refused("ACTION_NOT_ALLOWED"):
        update(desk, "a/mine", caller=TENANT, **action)
    for edit in ({"env": {"ENV": "x"}}, {"cwd": "/"}, {"params": [1]}, {"servers": ["s"], "paused": True}):
        with refused("ACTION_NOT_ALLOWED"):
            update(desk, "a/theirs", caller=TENANT, **edit)
    with refused("ACTION_NOT_ALLOWED", "distribution"):
        put_app(desk, TENANT, distribution="all")
    assert desk.do(jobs.set_paused, "a/theirs", True, TENANT).job.paused
    assert put(desk, "a/theirs", TENANT, **action).job.paused
    assert put(desk, "a/other", OPERATOR, **action).uid
    put_app(desk, allow=[allowance])
    assert put(desk, "a/new", TENANT, **action).uid
    assert put_app(desk, TENANT, distribution="all") is Action.UPDATE


@pytest.mark.parametrize("caller", [OPERATOR, TENANT])
def test_only_admins_change_an_apps_limits(desk, caller):
    put_app(desk, max_jobs=5, allow=["http"])
    for change in ({"allow": ["shell"]}, {"max_jobs": 6}, {"max_running": 1}, {"auto_scale": False}):
        with refused("ADMIN_ONLY", *change):
            put_app(desk, caller, **change)
    with refused("ADMIN_ONLY", "max_jobs"):
        desk.do(apps.update_app, App(name="a"), FieldMask(paths=["max_jobs"]), caller)
    put_app(desk, caller, timezone="Asia/Tokyo")
    stored = desk.catalog.app("a")
    assert (stored.app.max_jobs, stored.app.allow, stored.timezone_at) == (5, ["http"], desk.now)
    put_app(desk, timezone="Asia/Tokyo")
    assert desk.catalog.app("a").app == App(name="a", timezone="Asia/Tokyo")
    assert desk.catalog.app("a").timezone_at == stored.timezone_at


def test_what_is_named_must_exist_and_cannot_be_deleted(desk):
    with refused("UNKNOWN_CALENDAR", "calendar"):
        put(desk, "a/x", calendar="c")
    with refused("UNKNOWN_CHANNEL", "alerts.notify"):
        put_app(desk, alerts={"notify": ["n"]})
    flow = from_plain(Flow, {"name": "f", "when": 'in_calendar("c")', "then": {"run_job": "a/x"}})
    desk.do(shared.put_calendar, Calendar(name="c"))
    with refused("UNKNOWN_JOB", "then.run_job"):
        desk.do(shared.put_flow, flow)
    desk.do(shared.put_channel, Channel(name="n", url="http://localhost/"))
    put_app(desk, alerts={"notify": ["n"]})
    put(desk, "a/x")
    desk.do(shared.put_flow, flow)
    with refused("JOB_IN_USE"):
        desk.do(jobs.delete_job, "a/x")
    with refused("CALENDAR_IN_USE"):
        desk.do(shared.delete, keys.CALENDARS, "c")
    with refused("CHANNEL_IN_USE"):
        desk.do(shared.delete, keys.CHANNELS, "n")
    desk.do(shared.delete, keys.FLOWS, "f")
    draft = Draft(desk.catalog, desk.now)
    jobs.put_job(draft, job("a/x", calendar="c"), ADMIN)
    with refused("CALENDAR_IN_USE"):
        shared.delete(draft, keys.CALENDARS, "c")
    jobs.delete_job(draft, "a/x")
    shared.delete(draft, keys.CALENDARS, "c")
    desk.commit(draft)
    assert not desk.catalog.calendars


def test_differences_are_in_the_manifests_words_and_hide_a_channels_url():
    assert differences(job("a/x", every=5, retries=1), job("a/x", every=10, tags={"k": "v"})) == [
        "every: 5s -> 10s",
        "retries: 1 -> (none)",
        'tags: (none) -> {"k": "v"}',
    ]
    assert differences(Channel(url="http://a:secret@b"), Channel(url="http://c")) == ["url: changed"]
