"""Runs with several tasks: prepare, reduce and the grid. Real schedulers, on virtual time."""

from asyncio import sleep

import pytest

from sim.world import simulated
from tickwell.model import limits
from tickwell.v1 import flow_pb2

TWO = ("s1", "s2")
GRID = {"handler": "split", "distribution": "grid", "reduce": "total"}


def reducers(world):
    return [start for start in world.starts if start.handler == "total"]


@simulated
async def test_reduce_runs_after_failed_tasks_and_the_run_fails_unless_that_is_tolerated(world):
    await world.start(agents=TWO)
    job = {"shards": [1, 2, 3], "prepare": "before", "reduce": "total", "params": {"fail_items": [2]}}
    record = await world.run("job", **job)
    assert (record.state, record.levels["work"]) == ("failed", (3, 2, 1))
    assert sorted(reducers(world)[0].results) == [
        ("work", 0, True, "1"),
        ("work", 1, False, "boom"),
        ("work", 2, True, "3"),
    ]
    assert (await world.run("job", **job, tolerate_failures=True)).state == "succeeded"


@pytest.mark.parametrize(
    "job",
    [
        {"prepare": "before", "reduce": "total", "params": {"fail": 1, "failing": ["before"]}},
        {**GRID, "tolerate_failures": True, "params": {"widths": [2], "fail": 1, "failing": ["split"]}},
    ],
)
@simulated
async def test_nothing_follows_a_failed_prepare_or_root(world, job):
    await world.start()
    assert ((await world.run("job", **job)).state, len(world.starts)) == ("failed", 1)


@pytest.mark.parametrize("moment", [0.002, 0.008, 0.3, 0.512, 0.515, 0.518])
@simulated
async def test_shards_survive_a_takeover_at_any_stage_with_one_whole_reduce(world, moment):
    await world.start(TWO, TWO)
    job = {"shards": [1, 2, 3], "prepare": "before", "reduce": "total", "params": {"ms": 500}}
    run = await world.trigger(await world.put("job", **job))
    await sleep(moment)
    world.crash_holder()
    record = await world.outcome(run)
    assert record.state == "succeeded"
    assert record.detail.with_output == [task.number for task in record.detail.tasks]
    assert [sorted(value for *_, value in start.results) for start in reducers(world)] == [["1", "2", "3"]]
    assert len(world.starts) == 5


@simulated
async def test_a_retried_task_maps_once(world):
    await world.start()
    params = {"widths": [2, 5], "fail": 1, "failing": ["split"]}
    record = await world.run("job", **GRID, task_retries=1, retry_delay="100ms", params=params)
    assert record.levels == {"split": (3, 3, 0), "work": (10, 10, 0), "total": (1, 1, 0)}


@simulated
async def test_max_parallel_caps_a_runs_tasks(world):
    await world.start(agents=TWO)
    await world.run("job", **GRID, max_parallel=3, params={"widths": [20], "ms": 100})
    assert max(sum(s.began <= one.began < s.ended for s in world.starts) for one in world.starts) == 3


@simulated
async def test_a_timeout_is_the_attempts_and_reaches_every_task(world):
    await world.start(agents=TWO)
    record = await world.run("job", **GRID, timeout="2s", params={"widths": [500], "ms": 800})
    assert record.state == "timed_out"
    assert all(start.ended <= record.committed for start in world.starts)
    assert not reducers(world)


@simulated
async def test_an_unplanned_takeover_loses_a_grid_and_a_planned_move_waits_for_it(world):
    await world.start(TWO, TWO)
    uid = await world.put("job", **GRID, second_delay="100ms", params={"widths": [30], "ms": 1000})
    await sleep(0.5)
    first = world.holder.name
    world.hand_over("s2" if first == "s1" else "s1")
    await sleep(4)
    assert world.holder.name != first
    world.crash_holder()
    await sleep(5)
    assert [record.state for record in world.records_of(uid)] == ["succeeded", "lost", "succeeded"]


@pytest.mark.parametrize(
    ("limit", "value", "words"),
    [("GRID_TASKS", 13, "13 tasks"), ("GRID_DEPTH", 3, "3 levels"), ("RUN_MEMORY_BYTES", 500, "MiB")],
)
@simulated
async def test_a_grid_past_a_limit_fails_with_the_reason(world, monkeypatch, limit, value, words):
    monkeypatch.setattr(limits, limit, value)
    await world.start()
    record = await world.run("job", **GRID, params={"widths": [1, 1, 1, 10]})
    assert record.state == "failed"
    assert words in record.reason
    monkeypatch.setattr(limits, limit, value + 1 if value < 100 else 5000)
    assert (await world.run("job", **GRID, params={"widths": [1, 1, 1, 10]})).state == "succeeded"


@simulated
async def test_a_takeover_gives_no_task_to_a_drained_server(world):
    await world.start(TWO, TWO)
    world.agents["s1"].gate(drained=True)
    await sleep(1)
    uid = await world.put("job", every="1s", distribution="all")
    world.holder.kill()
    await sleep(10.5)
    assert [record.state for record in world.records_of(uid)] == ["succeeded"] * 10
    assert {start.server for start in world.starts} == {"s2"}


@simulated
async def test_mending_a_job_frees_its_run_that_no_agent_could_take(world):
    await world.start(TWO)
    run = await world.trigger(await world.put("job", handler="wrok", shards=[1, 2, 3]))
    await sleep(2)
    await world.put("job", shards=[1, 2], params={"ms": 3000})
    await sleep(1)
    world.crash_holder()
    assert (await world.outcome(run)).levels == {"work": (2, 2, 0)}


@simulated
async def test_every_task_of_a_run_sees_the_job_as_the_run_began_with_it(world):
    await world.start(TWO)
    job = {"shards": [1, 2, 3], "max_parallel": 1}
    run = await world.trigger(await world.put("job", **job, params={"ms": 3000}))
    await sleep(1)
    await world.put("job", **job, params={"ms": 1})
    await sleep(3)
    await world.delete("job")
    world.crash_holder()
    await world.outcome(run)
    assert [(start.job, start.params) for start in world.starts] == [("default/job", {"ms": 3000})] * 3


@simulated
async def test_slow_shards_leave_room_for_quick_jobs(world):
    await world.start(pool=8)
    slow = await world.put("slow", shards=list(range(8)), params={"ms": 20_000})
    await world.outcome(await world.trigger(slow))
    await world.trigger(slow)
    await sleep(1)
    assert (await world.outcome(await world.trigger(await world.put("quick")), within=1)).state == "succeeded"


@pytest.mark.parametrize("job", [{**GRID, "params": {"widths": [3]}}, {"shards": [0, 1, 2]}])
@simulated
async def test_a_flows_job_runs_whole_on_its_server_past_the_gate(world, job):
    await world.start(agents=TWO)
    world.agents["s2"].gate(new_jobs=flow_pb2.NEW_JOBS_QUEUE)
    run = await world.trigger(await world.put("job", **job), trigger="TRIGGER_FLOW", server="s2")
    assert (await world.outcome(run)).levels["work"] == (3, 3, 0)
    assert {start.server for start in world.starts} == {"s2"}
