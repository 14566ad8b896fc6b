"""How many worker processes there are. They are real, and the test stands where the pool would."""

import asyncio
import os
from pathlib import Path

import pytest

from harness import async_eventually
from tickwell.agent import isolation
from tickwell.agent.children import Warden
from tickwell.agent.handlers import Handler
from tickwell.agent.task import DONE, TaskFailure
from tickwell.testing import context

from .test_commands import gone

HANDLERS = Path(__file__).with_name("agent_handlers.py")


@pytest.fixture
async def workers_of(monkeypatch):
    monkeypatch.setattr(isolation, "CORES", 1)
    monkeypatch.setattr("tickwell.agent.children.warden", warden := Warden())
    made = []

    def make(file):
        made.append(isolation.Workers([Handler("any", print, True, file.stem, str(file))], None))
        return made[0]

    yield make
    await made[0].close()
    warden.leave("")


async def pid_from(workers, **params):
    return int((await workers.run("own_pid", context(params=params))).value)


async def test_a_long_line_of_quick_tasks_calls_for_no_more_workers(workers_of, monkeypatch):
    # A busy machine must neither make a task slow nor bring on a review before any has ended.
    monkeypatch.setattr(isolation, "WAIT_SECONDS", 60)
    monkeypatch.setattr(isolation, "QUICK_SECONDS", 10)
    workers = workers_of(HANDLERS)
    tasks = [asyncio.create_task(pid_from(workers)) for _ in range(100)]
    await tasks[0]
    workers._review(workers._waiting[-1])
    assert not workers._starting
    assert len(set(await asyncio.gather(*tasks))) == 1


async def test_slow_tasks_get_a_worker_each_and_hold_up_no_quick_one(workers_of, tmp_path):
    workers = workers_of(HANDLERS)
    slow = [asyncio.create_task(pid_from(workers, folder=str(tmp_path))) for _ in range(2)]
    await async_eventually(lambda: len(os.listdir(tmp_path)) == 2)
    assert str(await pid_from(workers)) not in os.listdir(tmp_path)
    for task in slow:
        task.cancel()
        with pytest.raises(TaskFailure, match="killed by SIGTERM"):
            await task
    assert all(map(gone, os.listdir(tmp_path)))


async def test_a_task_stopped_while_it_waits_leaves_its_turn_to_the_next(workers_of):
    workers = workers_of(HANDLERS)
    stopped = asyncio.create_task(workers.run("own_pid", context()))
    following = asyncio.create_task(pid_from(workers))
    await asyncio.sleep(0)
    stopped.cancel()
    assert await stopped is DONE and await following


async def test_a_task_leaves_the_next_no_output_folder_or_alarm(workers_of, capsys):
    workers, pids = workers_of(HANDLERS), set()
    for how in ("close", "buffer", "detach", "reopen", "capture", "silence", "nothing"):
        pids.add((await workers.run("untidy", context(params={"how": how}))).value)
        assert capsys.readouterr().err == f"{how} {os.getcwd()} 0\n" + "held back\n" * (how == "buffer")
    assert len(pids) == 1


async def test_workers_that_cannot_start_fail_the_tasks_that_wait(workers_of, tmp_path):
    (tmp_path / "dying.py").write_text("import os; print('no library'); os._exit(1)")
    workers = workers_of(tmp_path / "dying.py")
    for failure in await asyncio.gather(pid_from(workers), pid_from(workers), return_exceptions=True):
        assert failure.error.endswith("could not import the handlers: no library\n")
