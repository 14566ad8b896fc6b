"""The catalog's indexes and searches, against a plain scan."""

import random

from broker.parts import ADMIN, job
from tickwell.broker import paging, search
from tickwell.broker.edits import apps, jobs
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.store import keys
from tickwell.store.base import Item
from tickwell.v1.app_pb2 import App
from tickwell.v1.job_service_pb2 import ListJobsRequest

APPS = ("a", "a-b", "a.b", "ab")


def record(key, uid):
    return Item(keys.JOBS + key, StoredJob(uid=uid, sub_app=1, job=job(key)).SerializeToString(), 5)


def matches(stored, request, scope):
    each = stored.job
    return (
        request.app in ("", each.app)
        and (request.app or not scope or each.app in scope)
        and request.sub_app in ("", f"{each.app}-{stored.sub_app}")
        and request.set in ("", stored.set)
        and (not request.HasField("paused") or request.paused == each.paused)
        and request.search.lower() in f"{each.app}/{each.name}".lower()
        and all(each.tags.get(name) == request.tags[name] for name in request.tags)
    )


async def test_every_filter_pages_as_a_scan_would(desk, monkeypatch):
    monkeypatch.setattr(search, "_SLICE", 7)
    rng = random.Random(3)
    for name in APPS:
        desk.do(apps.put_app, App(name=name, jobs_per_sub_app=10), ADMIN)
    for _ in range(600):
        key = f"{rng.choice(APPS)}/J{rng.randrange(50)}"
        tags = {rng.choice(["k", "kk"]): rng.choice(["", "v", "vv"]) for _ in range(rng.randrange(3))}
        if rng.random() < 0.2:
            desk.do(jobs.delete_job, key)
        else:
            desk.do(
                jobs.put_job, job(key, tags=tags, paused=rng.random() < 0.3), ADMIN, rng.choice(["", "s"])
            )
    everything = sorted(
        map(desk.catalog.job, desk.catalog.jobs.encoded), key=lambda s: (s.job.app, s.job.name)
    )
    choices = {
        "app": APPS,
        "sub_app": ["a-1", "a-b-2", "ab-99", "junk"],
        "set": ["s", "t"],
        "paused": [True, False],
        "search": ["j1", "B/", "%"],
        "tags": [{"k": "v"}, {"k": ""}, {"k": "v", "kk": "vv"}],
    }
    for _ in range(200):
        request = ListJobsRequest(**{k: rng.choice(v) for k, v in choices.items() if rng.random() < 0.25})
        scope = rng.choice([(), ("ab", "a")])
        expected = [f"{s.job.app}/{s.job.name}" for s in everything if matches(s, request, scope)]
        found, total = await search.find_jobs(desk.catalog.jobs, request, scope, "", 9)
        while 0 < len(found) <= len(expected) and (
            more := (await search.find_jobs(desk.catalog.jobs, request, scope, found[-1], 9))[0]
        ):
            found += more
        assert (found, total) == (expected, len(expected)), request


def test_a_bad_record_is_isolated_until_it_is_replaced(desk):
    misfiled = record("a/other", 3)._replace(key=keys.JOBS + "a/misfiled")
    junk = [Item(keys.JOBS + "a/junk", b"\xff", 5), Item(keys.APPS + "junk", b"\xff", 5)]
    desk.catalog.apply([record("a/good", 1), record("a/twin", 1), misfiled, *junk])
    assert list(desk.catalog.jobs.encoded) == ["a/good"] and len(desk.catalog.unreadable) == 4
    assert desk.do(jobs.put_job, job("a/junk"), ADMIN)[1].uid == 2
    desk.do(jobs.delete_job, "a/twin")
    desk.do(jobs.delete_job, "a/misfiled")
    desk.do(apps.delete_app, "junk")
    assert not desk.catalog.unreadable and desk.catalog.key_of(1) == "a/good"


def test_a_new_list_tells_listeners_of_just_what_changed(desk):
    catalog, told = desk.catalog, []
    catalog.apply([record("a/gone", 1), record("a/same", 2), Item(keys.DRAINED + "s", b"", 5)])
    assert catalog.drained == {"s"}
    catalog.listeners.append(
        lambda key, old, new: told.append((key.rpartition("/")[2], bool(old), bool(new)))
    )
    catalog.begin()
    catalog.apply([record("a/heir", 1), record("a/same", 2)])
    catalog.listed(9)
    assert told == [("gone", True, False), ("heir", False, True), ("s", True, False)]
    assert catalog.key_of(1) == "a/heir" and not catalog.drained and not catalog.unreadable


def test_a_page_of_large_messages_ends_early(monkeypatch):
    monkeypatch.setattr("tickwell.model.limits.PAGE_BYTES", 2 * App(name="a").ByteSize() + 2)
    first, token = paging.page_of_messages("dcba", lambda name: App(name=name), 0, "")
    rest, last = paging.page_of_messages("dcba", lambda name: App(name=name), 0, token)
    assert ([app.name for app in first], [app.name for app in rest], last) == (["a", "b"], ["c", "d"], "")
