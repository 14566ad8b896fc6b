"""When runs open: phases, edits, catch-up and clock steps. Real schedulers, on virtual time."""

from asyncio import sleep
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from sim.world import simulated
from tickwell.model import limits
from tickwell.store import keys
from tickwell.store.base import Put

YEAR = 365 * 86_400


def gaps(times):
    return {later - earlier for earlier, later in pairwise(times)}


def iso(ms):
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat()


async def outage(world, seconds):
    name = world.crash_holder()
    await sleep(seconds)
    world.scheduler(name)


@simulated
async def test_an_interval_keeps_its_phase_through_restarts_and_unrelated_edits(world):
    await world.start()
    uid = await world.put("job", every="10s")
    for priority in range(1, 12):
        await sleep(3)
        await outage(world, 1)
        await world.put("job", every="10s", priority=priority)
    assert gaps([start.run.at for start in world.starts_of(uid)]) == {10_000}
    assert len(world.starts_of(uid)) == 4


@pytest.mark.parametrize("params", [{}, {"fail": 9}])
@simulated
async def test_second_delay_counts_from_the_end_of_any_outcome(world, params):
    await world.start()
    uid = await world.put("job", second_delay="1s", params={"ms": 500, **params})
    await sleep(10)
    assert all(1500 <= gap <= 1510 for gap in gaps([start.wall for start in world.starts_of(uid)]))
    assert len(world.starts_of(uid)) == 7


@simulated
async def test_a_delay_chain_outlives_its_agent(world):
    await world.start()
    uid = await world.put("job", second_delay="1s", params={"ms": 2000})
    await sleep(1)
    world.agents["s1"].kill()
    world.agent("s1")
    await sleep(4)
    assert [record.state for record in world.records_of(uid)] == ["lost", "succeeded"]


@simulated
async def test_moving_a_daily_job_to_an_hour_that_has_passed_fires_nothing_today(world):
    await world.start()  # at 08:00
    uid = await world.put("job", cron="0 5 * * *")
    await sleep(60)
    await world.put("job", cron="0 8 * * *")
    await outage(world, 1)
    await sleep(5)
    assert not world.records_of(uid)


@pytest.mark.parametrize("offset", [2000, -60_000_000])
@simulated
async def test_a_one_off_fires_once_and_stays_finished(world, offset):
    await world.start()
    at = iso(world.now + offset)
    uid = await world.put("job", at=at)
    await sleep(4)
    await world.put("job", at=at, paused=True)
    await world.put("job", at=at, paused=False)
    await outage(world, 1)
    await sleep(4)
    assert [record.state for record in world.records_of(uid)] == ["succeeded"]


@simulated
async def test_paused_time_is_not_missed_time(world):
    await world.start()
    uid = await world.put("job", every="1s")
    await sleep(2.5)
    await world.put("job", every="1s", paused=True)
    await sleep(100)
    await world.put("job", every="1s", paused=False)
    await sleep(2)
    assert [record.state for record in world.records_of(uid)] == ["succeeded"] * 4


@simulated
async def test_an_outage_within_the_window_is_made_up_in_order_whatever_overlap_says(world):
    await world.start()
    uid = await world.put("job", every="1s", params={"ms": 600})
    await sleep(2.8)
    await outage(world, 20)
    await sleep(40)
    assert {record.state for record in world.records_of(uid)} == {"succeeded"}
    assert gaps([start.run.at for start in world.starts_of(uid)]) == {1000}
    assert world.starts[-1].wall - world.starts[-1].run.at < 20


@pytest.mark.parametrize(("older", "missed", "made_up"), [("once", 19, 11), ("skip", 20, 10)])
@simulated
async def test_occurrences_older_than_the_window_are_one_missed_record(world, older, missed, made_up):
    await world.start()
    uid = await world.put("job", every="1s", catch_up={"window": "10s", "older": older})
    await sleep(0.3)
    await outage(world, 30)
    await sleep(0.5)
    first, *rest = world.records_of(uid)
    assert (first.state, first.count) == ("missed", missed)
    assert "catch_up.window" in first.reason
    assert [record.state for record in rest] == ["succeeded"] * made_up


@simulated
async def test_a_catch_up_that_cannot_end_gives_way_to_overlap_after_one_more_window(world):
    await world.start()
    uid = await world.put("job", every="1s", params={"ms": 1900}, catch_up={"window": "5s"})
    await outage(world, 4)
    await sleep(40)
    records = world.records_of(uid)
    assert [record.state for record in records[:10]] == ["succeeded"] * 9 + ["skipped"]
    assert world.starts[-1].wall - world.starts[-1].run.at < 1000


@pytest.mark.parametrize("edit", [{"every": "1h"}, {"second_delay": "1h"}])
@simulated
async def test_what_fell_due_before_an_edit_in_an_outage_still_gets_its_outcome(world, edit):
    await world.start()
    uid = await world.put("job", every="1s")
    world.crash_holder()
    await sleep(3.5)
    await world.put("job", **edit)
    world.scheduler("s1")
    await sleep(3)
    assert [record.state for record in world.records_of(uid)] == ["succeeded"] * 3


@simulated
async def test_a_clock_stepped_back_repeats_nothing(world):
    await world.start()
    uid = await world.put("job", every="1s")
    await sleep(5.5)
    world.clock.offset -= 20
    await outage(world, 1)
    await sleep(25)
    assert gaps([start.run.at for start in world.starts_of(uid)]) == {1000}
    assert len(world.starts_of(uid)) == 11


@simulated
async def test_a_clock_stepped_ten_years_ahead_and_back_strands_nothing(world):
    await world.start()
    uid = await world.put("job", every="1s")
    await sleep(2.5)
    world.clock.offset += 10 * YEAR
    await sleep(5)
    assert max(record.count for record in world.records_of(uid)) > 10 * YEAR - 100
    assert len(world.starts) < 80
    await outage(world, 1)
    await sleep(2)
    world.clock.offset -= 10 * YEAR
    before = len(world.starts)
    await sleep(5)
    assert 4 <= len(world.starts) - before <= 6
    world.clock.offset += 10 * YEAR
    await sleep(5)
    assert len({start.run for start in world.starts}) == len(world.starts)


@simulated
async def test_a_record_that_cannot_be_read_delays_no_other_job(world, caplog):
    await world.start()
    with caplog.at_level("CRITICAL", "tickwell.scheduler.catalog"):
        await world.define(Put(keys.JOBS + "default/bad", b"\xff\xff"))
    uid = await world.put("job", every="1s")
    await sleep(2.5)
    assert len(world.records_of(uid)) == 2
    assert [problem.reason for problem in await world.problems()] == ["UNREADABLE_DEFINITION"]


@simulated
async def test_a_backfill_runs_in_order_and_lets_the_schedule_through(world):
    await world.start()
    uid = await world.put("job", every="1s", params={"ms": 300})
    instants = [1_000_000 + 1000 * n for n in range(10)]
    await world.trigger(uid, trigger="TRIGGER_BACKFILL", instants=instants)
    await sleep(1)
    await outage(world, 0.1)
    await sleep(6)
    assert [start.run.at for start in world.starts if start.run.seq] == instants
    assert {record.state for record in world.records_of(uid)} == {"succeeded"}


@simulated
async def test_a_job_takes_only_so_many_waiting_runs(world, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_RUNS", 5)
    await world.start()
    uid = await world.put("job", params={"ms": 9000})
    await world.trigger(uid)
    await world.trigger(uid, trigger="TRIGGER_BACKFILL", instants=range(1, 6))
    with pytest.raises(Exception, match="over 5 waiting runs"):
        await world.trigger(uid, trigger="TRIGGER_BACKFILL", instants=[7])


@simulated
async def test_a_calendar_that_closes_today_in_an_outage_spares_what_was_due_before(world):
    await world.start()
    await world.put_calendar("days", exclude=["2027-12-24"])
    uid = await world.put("job", every="1s", calendar="days")
    world.crash_holder()
    await sleep(5.5)
    await world.put_calendar("days", exclude=["2027-01-15"])
    world.scheduler("s1")
    await sleep(5)
    assert [record.state for record in world.records_of(uid)] == ["succeeded"] * 5


@simulated
async def test_what_ran_while_the_clock_was_ahead_does_not_run_again(world):
    await world.start()
    uid = await world.put("job", every="1h")
    for step in (5400, -5400, 3590):
        world.clock.offset += step
        await sleep(5)
    assert [record.state for record in world.records_of(uid)] == ["succeeded", "skipped"]


@pytest.mark.parametrize("policy", [{"every": "5s", "overlap": "queue"}, {"start_deadline": "10s"}])
@simulated
async def test_a_long_backfill_neither_fills_the_queue_nor_misses_the_deadline(world, policy):
    await world.start()
    uid = await world.put("job", params={"ms": 200}, **policy)
    await world.trigger(uid, trigger="TRIGGER_BACKFILL", instants=range(1, 151))
    await sleep(40)
    assert len(world.records_of(uid)) >= 150
    assert {record.state for record in world.records_of(uid)} == {"succeeded"}


@simulated
async def test_the_delay_after_a_lost_run_counts_from_when_it_was_given_up(world):
    await world.start(agents=("a", "b"))
    uid = await world.put("job", second_delay="10s", params={"ms": 100_000})
    await sleep(20)
    world.agents["a"].kill()
    await sleep(30)
    assert round(world.starts_of(uid)[1].began - world.records_of(uid)[0].committed) == 10
