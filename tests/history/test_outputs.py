"""Outputs, the audit record and activations."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from harness import async_eventually
from history.rig import ADMIN, Ended, running
from tickwell.broker.history import audit, history, retention
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model import limits, runs
from tickwell.model.errors import InvalidArgument, NotFound, PermissionDenied
from tickwell.model.times import now_ms, to_timestamp
from tickwell.rpc.access import Caller, current_caller
from tickwell.v1.flow_pb2 import Activation
from tickwell.v1.run_service_pb2 import ReadLogsRequest
from tickwell.v1.token_pb2 import ROLE_AGENT

TENANT = Caller("tenant", ROLE_AGENT, frozenset({"a"}))


def output(run, **fields):
    return Output(
        uid=run.uid, at=run.at, seq=run.seq, **{"attempt": 1, "task_attempt": 1, "last": True} | fields
    )


async def test_results_and_logs_are_read_once_however_often_they_were_sent(stage, address, monkeypatch):
    monkeypatch.setattr(retention, "SEGMENT_ROWS", 1)
    uid = await stage.job("a/j")
    run = Ended(uid, now_ms(), has_output=True)
    pieces = [output(run, piece=n, log=b"%d\0\xff" % n, last=False) for n in range(70)]
    async with running(stage, address) as rig:
        for sent in (pieces[:40], pieces[:40], pieces, [], [], []):
            await rig.history.put_outputs("s1", sent, ADMIN)
            await rig.finish(Ended(uid, 1, seq=stage.position))
        await rig.finish(run)
        waiting = asyncio.create_task(rig.get(run.id))
        await asyncio.wait([waiting], timeout=0.05)
        await rig.history.put_outputs("s1", [output(run, piece=70, log=b"end", result='"é\\u0000"')], ADMIN)
        assert (await waiting).result == (await rig.listed())[0].result == '"é\\u0000"'
        current_caller.set(ADMIN)
        chunks = [chunk async for chunk in rig.runs.ReadLogs(ReadLogsRequest(id=str(run.id)), None)]
        assert [chunk.data for chunk in chunks] == [piece.log for piece in pieces] + [b"end"]
        assert {(chunk.server, chunk.attempt) for chunk in chunks} == {("s1", 1)}


async def test_tasks_get_the_outputs_of_their_last_attempts(stage, address):
    tasks = [
        {"number": 0, "state": runs.SUCCEEDED, "attempt": 2},
        {"number": 1, "state": runs.FAILED, "attempt": 1},
        {"number": 2, "state": runs.SUCCEEDED, "attempt": 1},
    ]
    detail = {"attempt": 2, "tasks": tasks, "result_task": 2}
    run = Ended(await stage.job("a/j"), now_ms(), runs.FAILED, has_output=True, detail=detail)
    outputs = [
        output(run, task=2, result="0"),
        output(run, attempt=2, task=0, error="the first try"),
        output(run, attempt=2, task=1, item='"eu"', error="boom"),
        output(run, attempt=2, task=2, result="42"),
    ]
    async with running(stage, address) as rig:
        await rig.history.put_outputs("s1", outputs, ADMIN)
        await rig.finish(run)
        found = await rig.get(run.id)
        assert (found.result, found.error) == ("42", "boom")
        assert [(t.item, t.result, t.error) for t in found.tasks] == [
            ("", "", ""),
            ('"eu"', "", "boom"),
            ("", "42", ""),
        ]
        assert not (await rig.listed())[0].tasks


@pytest.mark.parametrize("age", [0, 600_000], ids=["just ended", "ended while no broker was up"])
async def test_a_run_waits_for_the_outputs_of_all_its_tasks(stage, sqlite_url, age):
    tasks = [{"number": n, "state": runs.SUCCEEDED, "attempt": 1} for n in range(3)]
    run = Ended(await stage.job("a/j"), now_ms() - age, detail={"tasks": tasks, "with_output": [0, 2]})
    async with running(stage, sqlite_url) as rig:
        await rig.history.put_outputs("s1", [output(run, task=0, result="0")], ADMIN)
        await rig.finish(run)
        waiting = asyncio.create_task(rig.get(run.id))
        await asyncio.wait([waiting], timeout=0.1)
        await rig.history.put_outputs("s2", [output(run, task=2, result="2")], ADMIN)
        found = await waiting
        assert [(task.result, task.reason) for task in found.tasks] == [("0", ""), ("", ""), ("2", "")]
        assert not found.reason


async def test_a_run_says_so_when_an_output_never_came(stage, sqlite_url, monkeypatch):
    monkeypatch.setattr(history, "_OUTPUT_SECONDS", 0.01)
    uid, tasks = await stage.job("a/j"), [{"number": n, "state": runs.SUCCEEDED} for n in range(2)]
    single = Ended(uid, now_ms(), has_output=True)
    fan = Ended(uid, now_ms(), seq=1, detail={"tasks": tasks, "with_output": [1]})
    failed = Ended(uid, now_ms(), runs.FAILED, seq=2, has_output=True, detail={"reason": "exit code 1"})
    async with running(stage, sqlite_url) as rig:
        await rig.finish(single, fan, failed)
        assert (await rig.get(failed.id)).reason.startswith("exit code 1; some output is missing")
        assert "output is missing" in (await rig.get(single.id)).reason
        assert ["output is missing" in task.reason for task in (await rig.get(fan.id)).tasks] == [False, True]


async def test_an_output_that_retention_has_dropped_is_not_waited_for(stage, sqlite_url, monkeypatch):
    monkeypatch.setattr(history, "_OUTPUT_SECONDS", 600)
    monkeypatch.setattr(history, "_OUTPUT_LATE_MS", 600_000)
    run = Ended(await stage.job("a/j"), now_ms() - 10_000, has_output=True)
    async with running(stage, sqlite_url, retention_ms=1) as rig:

        async def dropped():
            return not await rig.listed()

        await rig.finish(run)
        await async_eventually(dropped)
        assert (await asyncio.wait_for(rig.get(run.id), 60)).reason == runs.NO_OUTPUT


async def test_large_results_shorten_a_page_and_fit_one_answer(stage, sqlite_url):
    uid, now, result = await stage.job("a/j"), now_ms(), "1" * limits.RESULT_BYTES
    ended = [Ended(uid, now + n, has_output=True) for n in range(5)]
    fan = Ended(uid, now - 1, detail={"tasks": [{"number": n, "state": runs.SUCCEEDED} for n in range(3)]})
    outputs = [output(run, result=result) for run in ended] + [
        output(fan, task=n, result=result) for n in range(3)
    ]
    async with running(stage, sqlite_url) as rig:
        await rig.history.put_outputs("s1", outputs, ADMIN)
        await rig.finish(*ended, fan)
        assert len((await rig.page()).runs) == 2
        assert [len(run.result) for run in await rig.listed()] == [len(result)] * 5 + [0]
        assert [bool(run.result) for run in (await rig.stats("a/j")).recent] == [True] * 2 + [False] * 4
        tasks = (await rig.get(fan.id)).tasks
        assert [(bool(task.result), "too large" in task.reason) for task in tasks] == [(True, False)] * 2 + [
            (False, True)
        ]


async def test_a_token_limited_to_an_app_reads_and_writes_no_other(stage, sqlite_url):
    own, other, deleted = (Ended(uid, now_ms()) for uid in await stage.jobs(["a/j", "b/j", "b/deleted"]))
    async with running(stage, sqlite_url) as rig:
        await stage.delete("b/deleted")
        await rig.finish(own, other, deleted)
        await rig.history.put_outputs("s1", [output(own), output(Ended(2**63 - 1, 1))], TENANT)
        assert [run.job for run in await rig.listed(TENANT)] == ["a/j"]
        assert [run.job for run in await rig.listed(app="b")] == ["b/deleted", "b/j"]
        for refused in (
            rig.history.put_outputs("s1", [output(own), output(other)], TENANT),
            rig.history.put_outputs("s1", [output(deleted)], TENANT),
            rig.get(other.id, TENANT),
            rig.get(deleted.id, TENANT),
            rig.page(TENANT, app="b"),
            rig.page(TENANT, job="b/absent"),
            rig.raised(TENANT, job="b/j"),
        ):
            with pytest.raises(PermissionDenied):
                await refused
        with pytest.raises(PermissionDenied, match=f"covers the app of run {other.id}$"):
            await rig.get(other.id, TENANT)


async def test_bad_requests_name_their_field(stage, address):
    await stage.job("a/j")
    async with running(stage, address) as rig:
        for field, refused in [
            ("id", rig.get("nonsense")),
            ("page_token", rig.page(page_token="bm9uc2Vuc2U=")),
            ("page_token", rig.raised(page_token="bm9uc2Vuc2U=")),
            ("states", rig.page(states=[77])),
            ("app", rig.page(app="a b")),
            ("app", rig.page(app="b", job="a/j")),
            ("job", rig.page(job="a/absent")),
            ("outputs", rig.history.put_outputs("s1", [output(Ended(1, 1, seq=2**63))], ADMIN)),
            ("server", rig.history.put_outputs("s\0", [output(Ended(1, 1))], ADMIN)),
        ]:
            with pytest.raises((InvalidArgument, NotFound)) as refusal:
                await refused
            assert refusal.value.field == field
        assert not await rig.problems()


async def test_a_database_that_hangs_holds_up_no_call_and_loses_no_event(stage, sqlite_url, monkeypatch):
    monkeypatch.setattr(audit, "_PATIENCE_SECONDS", 0.05)

    async def targets():
        return [event.target for event in (await rig.history.audit.page(0, "")).events]

    async def stored():
        return await targets() == ["b", "a"]

    async with running(stage, sqlite_url) as rig:
        with closing(sqlite3.connect(rig.history.database.sql.path, timeout=60)) as lock:
            lock.execute("BEGIN IMMEDIATE")
            for target in "ab":
                await rig.history.audit.record("root", "PauseJob", target)
            assert await targets() == []
        await async_eventually(stored)


async def test_events_dropped_over_a_long_outage_are_counted_in_one(stage, sqlite_url, monkeypatch):
    monkeypatch.setattr(limits, "AUDIT_EVENTS", 3)
    monkeypatch.setattr(audit, "_RETRY_SECONDS", 0.001)
    async with running(stage, sqlite_url) as rig:

        async def targets():
            return [event.target for event in (await rig.history.audit.page(0, "")).events]

        rig.history.database.foreign = True
        for target in "abcdefg":
            await rig.history.audit.record("root", "PauseJob", target)
            await asyncio.sleep(0.01)
        rig.history.database.foreign = False
        assert await async_eventually(targets) == ["4", "c", "b"]


async def test_the_audit_record_and_activations_keep_their_newest(stage, address, monkeypatch):
    monkeypatch.setattr(limits, "AUDIT_EVENTS", 3)
    monkeypatch.setattr(limits, "ACTIVATIONS", 2)
    async with running(stage, address) as rig:
        history = rig.history
        await asyncio.gather(*(history.audit.record("root", "PauseJob", f"a/j{n}") for n in range(4)))
        first = await history.audit.page(2, "")
        rest = await history.audit.page(0, first.next_page_token)
        assert [(event.actor, event.action, event.target) for event in [*first.events, *rest.events]] == [
            ("tickwell", "DroppedEvents", "1"),
            ("root", "PauseJob", "a/j2"),
            ("root", "PauseJob", "a/j1"),
        ]

        begun = [Activation(server="s1", started_at=to_timestamp(n)) for n in (1, 2, 3)]
        ended = Activation(server="s1", started_at=to_timestamp(3), ended_at=to_timestamp(4))
        for activation in (*begun, ended, begun[-1]):
            await history.record_activation("guard", activation)
        assert await history.activations("guard") == [ended, begun[1]]
