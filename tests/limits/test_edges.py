"""The edges of the limits that no area's own tests reach."""

import json
from itertools import pairwise

import pytest

from broker.parts import ADMIN, Desk, core, job
from history.rig import Stage, running
from sim.world import simulated
from tickwell.agent import warden
from tickwell.agent.actions import Actions
from tickwell.agent.service import AgentOptions
from tickwell.agent.task import Spec
from tickwell.broker import bulk, paging, views
from tickwell.broker.edits import apps, jobs
from tickwell.internal.v1.journal_pb2 import Receipt
from tickwell.manifest.read import read_manifest
from tickwell.model import limits, runs
from tickwell.model.errors import InvalidArgument
from tickwell.scheduler.triggers import expire_receipts, keep_receipt
from tickwell.v1.app_pb2 import App


def test_a_larger_page_is_cut_and_the_next_has_the_rest():
    names = [f"{number:05}" for number in range(limits.PAGE_SIZE + 1)]
    first, token = paging.page_of(names, len(names), "")
    assert first == names[:-1]
    assert paging.page_of(names, len(names), token) == (names[-1:], "")


async def test_an_apply_counts_the_changes_that_it_does_not_name(embedded_store):
    intake = bulk.Intake(ADMIN, "")
    await intake.add_items("jobs", [job(f"a/j{number}") for number in range(limits.CHANGES_SHOWN + 1)])
    async with core(embedded_store) as broker:
        report = (await intake.plan(broker.catalog)).report(done=True)
    assert (report.created, len(report.changes)) == (limits.CHANGES_SHOWN + 1, limits.CHANGES_SHOWN)


def test_an_app_counts_the_jobs_of_sub_apps_that_it_does_not_show(monkeypatch):
    monkeypatch.setattr(limits, "SUB_APPS_SHOWN", 2)
    desk = Desk()
    desk.do(apps.put_app, App(name="a", jobs_per_sub_app=1), ADMIN)
    for name in "xyz":
        desk.do(jobs.put_job, job(f"a/{name}"), ADMIN)
    app = views.show_app(desk.catalog, desk.catalog.app("a"), with_sub_apps=True)
    assert (app.job_count, [each.name for each in app.sub_apps]) == (3, ["a-1", "a-2"])


def test_a_job_keeps_its_newest_past_schedules():
    desk, periods = Desk(), list(range(1, limits.PAST_SCHEDULES + 3))
    for seconds in periods:
        desk.do(jobs.put_job, job("a/j", every=f"{seconds}s"), ADMIN)
    assert [past.timing.every.seconds for past in desk.catalog.job("a/j").past] == periods[1:-1]


def test_aliases_may_add_a_fixed_amount_and_a_multiple_of_the_files_size(monkeypatch):
    anchored, uses = "&long " + "x" * 1000, 200
    text = f"- {{name: a, handler: h, params: [{anchored}{', *long' * uses}]}}".encode()
    edge = uses * len(anchored) - limits.ALIAS_GROWTH * len(text)
    monkeypatch.setattr(limits, "JOB_BYTES", limits.MIB)
    monkeypatch.setattr(limits, "ALIAS_BYTES", edge)
    assert len(json.loads(read_manifest(text, name="f.yaml").whole().jobs[0].params)) == uses + 1
    monkeypatch.setattr(limits, "ALIAS_BYTES", edge - 1)
    with pytest.raises(InvalidArgument, match="aliases"):
        read_manifest(text, name="f.yaml").whole()


def test_a_request_id_is_forgotten_in_time():
    receipts = {}
    keep_receipt(receipts, Receipt(request_id="once", time=0))
    expire_receipts(receipts, limits.RECEIPT_MS - 1)
    assert len(receipts) == 1
    expire_receipts(receipts, limits.RECEIPT_MS)
    assert not receipts


@pytest.mark.parametrize(("delay", "waits"), [("2s", [2, 4, 5, 5]), ("6s", [6, 6, 6, 6])])
@simulated
async def test_the_wait_for_a_retry_stops_doubling(world, monkeypatch, delay, waits):
    monkeypatch.setattr(limits, "MAX_BACKOFF_MS", 5000)
    await world.start()
    await world.run("job", retries=4, retry_delay=delay, params={"fail": 4})
    assert [round(b.began - a.began) for a, b in pairwise(world.starts)] == waits


@simulated
async def test_a_grid_counts_the_failures_that_it_does_not_list(world):
    await world.start()
    count = limits.FAILURES_ON_RECORD + 1
    record = await world.run(
        "job", handler="split", distribution="grid", params={"widths": [count], "fail": 1}
    )
    assert record.levels["work"] == (count, 0, count)
    assert sum(task.state == runs.FAILED for task in record.detail.tasks) == limits.FAILURES_ON_RECORD


@pytest.mark.parametrize(("fields", "ms"), [({}, limits.HTTP_TIMEOUT_MS), ({"timeout": "1h"}, 3_600_000)])
async def test_an_http_job_has_a_timeout_unless_it_sets_its_own(fields, ms):
    actions = Actions(AgentOptions(allow=["http"]), {}, None, None)
    try:
        encoded = job("a/j", http={"url": "http://127.0.0.1"}, **fields).SerializeToString()
        assert Spec(actions, encoded, "").timeout == ms
    finally:
        await actions.close()


def test_the_warden_stops_vouching_for_an_agent_that_stays_silent():
    beat, edge = warden.Beat("busy", "abc", "secret", [], None, None, False), limits.VOUCH_MS / 1000
    assert warden.to_vouch_for({"abc": (0, beat)}, edge - 0.001) == [beat]
    assert warden.to_vouch_for({"abc": (0, beat)}, edge) == []


async def test_an_audit_events_target_is_cut(embedded_store, tmp_path):
    async with running(Stage(embedded_store), f"sqlite:///{tmp_path / 'history.db'}") as rig:
        await rig.history.audit.record("root", "PauseJob", "x" * (limits.AUDIT_TARGET_LENGTH + 1))
        (event,) = (await rig.history.audit.page(0, "")).events
    assert event.target == "x" * limits.AUDIT_TARGET_LENGTH
