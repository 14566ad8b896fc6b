"""Overlap, retries, deadlines, cancel, priority and fairness. Real schedulers, on virtual time."""

from asyncio import sleep
from collections import Counter
from itertools import pairwise

import pytest

from sim.world import simulated
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded
from tickwell.store import keys
from tickwell.store.base import Delete, Put
from tickwell.v1 import flow_pb2, job_pb2


def states(world, uid):
    return [record.state for record in world.records_of(uid)]


@simulated
async def test_skip_turns_away_what_falls_due_while_a_run_is_running(world):
    await world.start()
    uid = await world.put("job", every="1s", params={"ms": 2500})
    await sleep(6.9)
    assert states(world, uid) == ["succeeded", "skipped", "skipped"] * 2
    assert "overlap" in world.records_of(uid)[1].reason


@simulated
async def test_a_run_that_is_merely_late_makes_no_other_skip(world):
    await world.start(pool=1)
    await world.trigger(await world.put("hog", params={"ms": 5000}))
    uid = await world.put("job", every="1s", params={"ms": 100})
    await sleep(3)
    assert "pool full" in (await world.live(uid))[0].reason
    await sleep(4.5)
    assert states(world, uid) == ["succeeded"] * 7


@simulated
async def test_max_concurrency_is_how_many_may_be_open(world):
    await world.start()
    uid = await world.put("job", every="1s", max_concurrency=2, params={"ms": 2500})
    await sleep(7.9)
    assert states(world, uid)[:5] == ["succeeded", "succeeded", "skipped", "succeeded", "succeeded"]


@simulated
async def test_queue_keeps_order_up_to_its_bound(world):
    await world.start()
    uid = await world.put("job", every="100ms", overlap="queue", params={"ms": 20_000})
    await sleep(10.25)
    assert len(await world.live(uid)) == 1 + limits.QUEUED_RUNS
    assert states(world, uid) == ["skipped"]
    await sleep(31)
    assert [b.run.at - a.run.at for a, b in pairwise(world.starts)] == [100, 100]


@simulated
async def test_replace_cancels_the_run_before(world):
    await world.start()
    uid = await world.put("job", every="1s", overlap="replace", params={"ms": 9000})
    await sleep(3.5)
    assert states(world, uid) == ["cancelled", "cancelled"]
    assert world.starts[0].ended <= world.starts[1].began


@simulated
async def test_allow_lifts_the_limit_up_to_a_bound(world, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_RUNS", 5)
    await world.start()
    uid = await world.put("job", every="1s", overlap="allow", params={"ms": 60_000})
    await sleep(6.5)
    assert (len(world.starts), states(world, uid)) == (5, ["skipped"])


@simulated
async def test_retries_back_off_under_one_run_id_and_survive_a_takeover(world):
    await world.start(("s1", "s2"))
    run = await world.trigger(await world.put("job", retries=3, retry_delay="2s", params={"fail": 2}))
    await sleep(1)
    world.crash_holder()
    record = await world.outcome(run)
    assert (record.state, record.detail.attempt, len(record.detail.earlier_attempts)) == ("succeeded", 3, 2)
    assert [(start.run, start.attempt) for start in world.starts] == [(run, 1), (run, 2), (run, 3)]
    assert [round(b.began - a.began) for a, b in pairwise(world.starts)] == [2, 4]


@simulated
async def test_a_cancelled_run_is_not_retried(world):
    await world.start()
    run = await world.trigger(await world.put("job", retries=3, retry_delay="1s", params={"ms": 5000}))
    await sleep(1)
    await world.cancel(run)
    await sleep(10)
    assert ((await world.outcome(run)).state, len(world.starts)) == ("cancelled", 1)


@simulated
async def test_a_thread_that_cannot_be_stopped_times_out_at_once_and_still_blocks_overlap(world):
    await world.start(("s1", "s2"))
    uid = await world.put("job", timeout="1s", params={"ms": 8000, "stuck": True})
    assert (await world.outcome(await world.trigger(uid), within=2)).state == "timed_out"
    world.crash_holder()
    assert (await world.outcome(await world.trigger(uid))).state == "skipped"
    await sleep(8)
    await world.outcome(await world.trigger(uid))
    assert states(world, uid) == ["timed_out", "skipped", "timed_out"]


@simulated
async def test_a_run_that_cannot_start_by_its_deadline_is_missed_with_the_cause(world):
    await world.start()
    record = await world.run("job", handler="unknown", start_deadline="2s")
    assert record.state == "missed"
    assert "no agent of app default has handler unknown" in record.reason


@simulated
async def test_a_run_with_no_agent_waits_alerts_once_and_starts_when_its_job_is_mended(world):
    await world.start()
    run = await world.trigger(await world.put("job", handler="wrok", alerts={"notify": ["ops"]}))
    await sleep(20)
    assert [notice.kind for notice in world.notices] == [job_pb2.ALERT_KIND_NO_AGENT]
    assert [problem.reason for problem in await world.problems()] == ["NO_AGENT_FOR_JOB"]
    await world.put("job")
    assert (await world.outcome(run)).state == "succeeded"


@simulated
async def test_the_wait_for_an_agent_is_bounded(world, monkeypatch):
    monkeypatch.setattr(limits, "NO_AGENT_WAIT_MS", 30_000)
    await world.start()
    began = world.now
    record = await world.run("job", handler="unknown")
    assert record.state == "missed"
    assert 30_000 < world.now - began < 35_000


@simulated
async def test_a_run_that_never_ends_is_noticed_once(world, monkeypatch):
    monkeypatch.setattr("tickwell.scheduler.upkeep.STALLED_MS", 10_000)
    await world.start()
    await world.run("job", params={"ms": 30_000})
    assert [notice.kind for notice in world.notices] == [job_pb2.ALERT_KIND_STALLED]


@simulated
async def test_deleting_a_job_drops_its_queued_runs_and_lets_the_running_one_finish(world):
    await world.start()
    uid = await world.put("job", every="1s", overlap="queue", params={"ms": 5000})
    await sleep(3.5)
    await world.delete("job")
    await sleep(5)
    assert states(world, uid) == ["succeeded", "cancelled", "cancelled"]


@simulated
async def test_a_repeated_request_id_gives_the_same_run_even_after_a_takeover(world):
    await world.start(("s1", "s2"))
    uid = await world.put("job")
    first = await world.trigger(uid, request_id="once")
    await world.outcome(first)
    world.crash_holder()
    assert await world.trigger(uid, request_id="once") == first
    await sleep(1)
    assert len(world.starts) == 1


@simulated
async def test_request_ids_and_the_params_of_open_runs_are_bounded(world, monkeypatch):
    monkeypatch.setattr(limits, "RECEIPTS", 2)
    monkeypatch.setattr(limits, "TRIGGER_PARAMS_BYTES", 36)
    await world.start()
    uid = await world.put("job", overlap="allow")
    runs = [await world.trigger(uid, request_id=name, params='{"ms": 5000}') for name in "abc"]
    with pytest.raises(LimitExceeded):
        await world.trigger(uid, params="1")
    await sleep(6)
    assert await world.trigger(uid, request_id="b") == runs[1]
    assert await world.trigger(uid, request_id="a") != runs[0]


@simulated
async def test_priority_orders_an_apps_queue(world):
    await world.start(pool=1)
    await world.trigger(await world.put("hog", params={"ms": 3000}))
    await sleep(1)
    for name, priority in (("low", -1), ("plain", 0), ("urgent", 5)):
        await world.trigger(await world.put(name, priority=priority, params={"ms": 500}))
    await sleep(5)
    assert [start.job.partition("/")[2] for start in world.starts] == ["hog", "urgent", "plain", "low"]


@simulated
async def test_apps_share_a_pool_fairly_and_max_running_caps_one(world):
    await world.start(pool=9)
    await world.put_app("capped", max_running=1)
    for app, count in (("flood", 200), ("modest", 40), ("capped", 40)):
        uid = await world.put("job", app=app, overlap="allow", params={"ms": 1000})
        await world.trigger(uid, trigger="TRIGGER_BACKFILL", instants=range(1, count + 1))
    await sleep(5.5)
    running = Counter(start.job for start in world.starts if start.ended is None)
    assert running == {"flood/job": 4, "modest/job": 4, "capped/job": 1}


@simulated
async def test_a_drain_holds_as_soon_as_it_returns_though_the_agent_has_not_heard(world):
    await world.start(agents=("s1", "s2"))
    await world.define(Put(keys.DRAINED + "s2", b""))
    run = await world.trigger(await world.put("job", servers=["s2"]))
    await sleep(1)
    assert "s2 is drained" in (await world.live())[0].reason
    await world.define(Delete(keys.DRAINED + "s2"))
    assert (await world.outcome(run)).server == "s2"


@simulated
async def test_slow_jobs_leave_the_last_eighth_of_the_pool_to_quick_ones(world):
    await world.start(pool=8)
    slow = await world.put("slow", overlap="allow", params={"ms": 11_000})
    await world.outcome(await world.trigger(slow))
    await world.trigger(slow, trigger="TRIGGER_BACKFILL", instants=range(1, 21))
    quick = await world.put("quick", every="1s")
    await sleep(5.5)
    assert [start.wall - start.run.at < 20 for start in world.starts_of(quick)] == [True] * 5


@pytest.mark.parametrize(
    ("new_jobs", "state", "server"),
    [
        (flow_pb2.NEW_JOBS_QUEUE, "succeeded", "s1"),
        (flow_pb2.NEW_JOBS_REDIRECT, "succeeded", "s2"),
        (flow_pb2.NEW_JOBS_SKIP, "skipped", ""),
    ],
)
@simulated
async def test_a_gate_holds_redirects_or_skips(world, new_jobs, state, server):
    await world.start(agents=("s1", "s2"))
    world.agents["s1"].gate(new_jobs=new_jobs, except_priority=5, reason="flow guard is active")
    await sleep(0.1)
    assert (await world.run("urgent", priority=5)).server == "s1"
    run = await world.trigger(await world.put("job"))
    await sleep(2)
    world.agents["s1"].gate()
    record = await world.outcome(run)
    assert (record.state, record.server) == (state, server)


@simulated
async def test_replace_keeps_one_run_waiting_behind_a_thread_that_never_returns(world):
    await world.start()
    uid = await world.put(
        "job", every="1s", overlap="replace", timeout="200ms", params={"ms": 10**7, "stuck": True}
    )
    await sleep(20.5)
    assert len(await world.live(uid)) == 1
