"""The rules that keep a run from starting twice, each as a short race. Real schedulers, on virtual time."""

import time
from asyncio import get_running_loop, sleep
from collections import deque

import pytest

from sim.network import Node, Remote
from sim.world import simulated
from tickwell.internal.v1 import journal_pb2
from tickwell.model import limits
from tickwell.model.errors import FailedPrecondition, Unavailable
from tickwell.scheduler import trimming
from tickwell.scheduler.journal import Deposed, Journal
from tickwell.scheduler.trimming import first_to_keep
from tickwell.store import keys
from tickwell.store.base import Delete, Put

TWO = ("s1", "s2")


def claim(world):
    return world.keys.txn({}, [Put(keys.ROLE, b"")]).revision


def head(world):
    return journal_pb2.Head.FromString(world.keys.items[keys.HEAD].value)


def stored_positions(world):
    return [keys.position_of(key) for key in world.keys.items if key.startswith(keys.JOURNAL)]


@simulated
async def test_a_deposed_holder_can_neither_commit_nor_truncate(world):
    journal = Journal(Remote(Node(world, "old"), world.keys), claim(world), None)
    await journal.append(journal_pb2.Entry(time=1), begins_sweep=False)
    claim(world)  # its successor has yet to write anything, so the head alone would not stop it
    with pytest.raises(Deposed):
        await journal.append(journal_pb2.Entry(time=2), begins_sweep=False)
    with pytest.raises(Deposed):
        await journal.fenced([Delete(keys.journal(1))])
    assert stored_positions(world) == [1]


@pytest.mark.parametrize("lands_after", [0, 0.5])
@simulated
async def test_a_commit_whose_outcome_was_unknown_lands_once(world, lands_after):
    class Flaky(Remote):
        async def txn(self, expect, ops=()):
            del Flaky.txn
            get_running_loop().call_later(lands_after, world.keys.txn, expect, ops)
            raise Unavailable("no answer")

    journal = Journal(Flaky(Node(world, "holder"), world.keys), claim(world), None)
    await journal.append(journal_pb2.Entry(time=1), begins_sweep=False)
    await journal.append(journal_pb2.Entry(time=2), begins_sweep=False)
    await sleep(1)
    assert (head(world).position, len(world.entries)) == (2, 2)


@simulated
async def test_assignments_sent_again_after_a_takeover_or_a_reconnect_start_once(world):
    await world.start(TWO)
    run = await world.trigger(await world.put("job", params={"ms": 5000}))
    await sleep(1)
    world.crash_holder()
    await sleep(1)
    world.agents["s1"].core.stream.cut()
    assert ((await world.outcome(run)).state, len(world.starts)) == ("succeeded", 1)


@simulated
async def test_a_new_holder_opens_nothing_until_its_definitions_have_reached_its_claim(world):
    await world.start(TWO)
    uid = await world.put("job", every="1s")
    spare = next(node for node in world.schedulers.values() if node is not world.holder)
    catalog, held = spare.desk.standby.catalog, []
    catalog.apply = held.append  # its watch of the definitions lags
    await world.put("job", every="1s", paused=True)
    world.crash_holder()
    await sleep(3)
    del catalog.apply
    for items in held:
        spare.desk.standby.apply(items)
    await world.live()
    await sleep(2)
    assert not world.records_of(uid)


@simulated
async def test_an_agent_that_was_given_up_starts_nothing_that_it_still_held(world):
    await world.start(agents=TWO)
    uid = await world.put("job", retries=1, retry_delay="100ms")
    world.agents["s1"].freeze(30)  # the dispatch reaches it, and waits
    record = await world.outcome(await world.trigger(uid))
    await sleep(30)
    assert [attempt.server for attempt in record.detail.earlier_attempts] == ["s1"]
    assert [(start.server, start.attempt) for start in world.starts] == [("s2", 2)]


@simulated
async def test_the_result_of_an_assignment_that_was_given_up_changes_nothing(world):
    await world.start(agents=TWO)
    run = await world.trigger(await world.put("job", retries=1, retry_delay="1s", params={"ms": 10_000}))
    await sleep(1)
    world.agents["s1"].stall(20)  # its result arrives while the second attempt runs
    record = await world.outcome(run)
    assert (record.server, record.detail.attempt) == ("s2", 2)
    assert world.agents["s1"].core.ledger.settled


@simulated
async def test_a_holder_that_is_cut_off_from_the_store_grants_no_permit_and_loses_no_agent(world):
    await world.start()
    run = await world.trigger(await world.put("job", params={"ms": 50_000}))
    world.keys.down_until = time.monotonic() + 40
    await sleep(15)
    assert world.agents["s1"].core.permit < time.monotonic() * 1000
    assert (await world.outcome(run)).state == "succeeded"


@simulated
async def test_the_journal_is_truncated_and_a_cold_start_needs_only_the_rest(world):
    await world.start()
    uid = await world.put("job", every="200ms")
    long = await world.trigger(await world.put("long", params={"ms": 60_000}))
    await sleep(30)
    assert min(stored_positions(world)) > head(world).position / 2
    world.crash_holder()
    world.scheduler("s1")
    assert (await world.outcome(long)).state == "succeeded"
    assert len({start.run for start in world.starts}) == len(world.starts)
    assert world.holder.desk.standby.catalog.jobs[uid].successes == len(world.records_of(uid))


@simulated
async def test_with_no_archiver_entries_stay_until_the_cap_and_then_go(world, monkeypatch):
    monkeypatch.setattr(limits, "JOURNAL_BYTES", 100_000)
    world.archiving = False
    await world.start()
    await world.put("job", every="200ms")
    await sleep(30)
    assert min(stored_positions(world)) == 1
    await sleep(60)
    assert 1 < min(stored_positions(world)) <= head(world).floor
    assert "JOURNAL_FILLING" in [problem.reason for problem in await world.problems()]


def test_the_cap_never_takes_what_is_not_checkpointed():
    marks = deque([(1, 0), (50, 500), (100, 1000)])
    assert first_to_keep(floor=30, archived=0, marks=marks, cap=10) == 30
    assert first_to_keep(floor=90, archived=0, marks=marks, cap=600) == 50
    assert first_to_keep(floor=90, archived=70, marks=marks, cap=5000) == 71


@pytest.mark.parametrize("away", [0, 5])
@simulated
async def test_a_frozen_earlier_incarnation_does_not_take_its_name_back_at_a_takeover(world, away):
    await world.start(TWO)
    world.agents["s1"].freeze(900)
    await sleep(20)
    world.agent("s1")
    run = await world.trigger(await world.put("job", params={"ms": 10_000}))
    await sleep(2)
    if away:  # so that the new holder sees only the earlier one
        world.agents["s1"].freeze(away)
        for stream in world.agents["s1"].streams.values():
            stream.drop()
        await sleep(0.1)
    world.crash_holder()
    assert (await world.outcome(run)).state == "succeeded"


@simulated
async def test_a_holder_that_is_cut_off_from_every_agent_gives_way_before_anything_is_lost(world):
    await world.start(TWO, TWO)
    uid = await world.put("job", every="1s")
    first = world.holder
    first.way_to_agents.stall(100)
    await sleep(30.5)
    assert world.holder is not first
    assert [record.state for record in world.records_of(uid)] == ["succeeded"] * 30


@simulated
async def test_one_agent_that_cannot_reach_the_holder_does_not_move_the_role(world):
    await world.start(TWO, TWO)
    first = world.holder
    world.agents["s1"].core.stream.up.send = lambda message: None
    await sleep(12)
    assert world.holder is first


@simulated
async def test_status_warns_while_the_store_refuses_to_be_compacted(world, monkeypatch):
    async def refuse(store, revision):
        raise FailedPrecondition("permission denied")

    await world.start()
    await world.put("job", every="1s")
    monkeypatch.setattr(trimming, "COMPACT_AFTER_REVISIONS", 1)
    with monkeypatch.context() as patched:
        patched.setattr(Remote, "compact", refuse)
        await sleep(40)
        assert [problem.reason for problem in await world.problems()] == ["CANNOT_COMPACT"]
    await sleep(40)
    assert not await world.problems()
