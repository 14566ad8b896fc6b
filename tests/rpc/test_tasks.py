import asyncio

import pytest

from tickwell.rpc import tasks
from tickwell.rpc.tasks import Parts, Stopped


async def fail():
    raise LookupError


async def test_a_part_that_fails_ends_the_wait_and_one_that_returns_does_not(caplog):
    parts = Parts(asyncio.Event())
    async with parts.running(asyncio.sleep(0)):
        assert await parts.watch(asyncio.sleep(0.01, "done")) == "done"
        async with parts.running(fail()):
            for _ in range(2):
                with pytest.raises(LookupError):
                    await parts.watch(wanted := asyncio.Future())
                assert wanted.cancelled()
    assert not caplog.text


async def test_parts_stop_in_the_opposite_order_each_in_its_own_way(monkeypatch, caplog):
    monkeypatch.setattr(tasks, "CLEANUP_SECONDS", 0.01)
    stop, told, ended = asyncio.Event(), asyncio.Event(), []

    async def part(name, clean_up, until=None):
        try:
            await (until or asyncio.Event()).wait()
        finally:
            await clean_up
            ended.append(name)

    parts = Parts(stop)
    async with (
        parts.running(part("faulty", fail())),
        parts.running(part("told", asyncio.sleep(0.05), told), stop=told),
        parts.running(part("stuck", asyncio.Future())),
        parts.running(part("patient", asyncio.sleep(0.1)), patient=True),
    ):
        stop.set()
        with pytest.raises(Stopped):
            await parts.watch(asyncio.Future())
    assert ended == ["patient", "told"]
    assert len(caplog.records) == 1 and "failed as it stopped" in caplog.text
