"""Agents that start, stop, die, fall silent or live inside an application."""

import asyncio
import signal
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import psutil
import pytest

from harness import eventually, free_port
from tickwell import Agent, AlreadyExists, Unauthenticated, Unavailable
from tickwell.agent import warden
from tickwell.agent.children import Warden
from tickwell.internal.v1 import dispatch_pb2, dispatch_pb2_grpc

from .test_commands import gone


def embedded(site, name, *handlers, **options):
    options = {"token": site.cluster.token, "apps": [name]} | options
    return Agent(site.cluster.address, name=name, handlers=handlers, **options)


def where(ctx):
    return ctx.server


def test_killing_an_agent_leaves_no_children(site, tmp_path):
    agent = site.agent("killed")
    site.start("killed", handler="spin", params={"pid": str(tmp_path / "pid")})
    command = site.start("killed", shell="(trap '' TERM; echo started; sleep 60) & wait")
    eventually(lambda: (tmp_path / "pid").exists() and site.log(command))
    children = psutil.Process(agent.pid).children(recursive=True)
    assert len(children) >= 4
    agent.kill()
    eventually(lambda: all(gone(child.pid) for child in children))


def test_sigterm_lets_running_tasks_end_and_takes_no_more(site, tmp_path):
    agent = site.agent("leaving", "--metrics", address := f"127.0.0.1:{free_port()}")
    running = site.start("leaving", handler="block_plain", params={"until": str(tmp_path / "go")})
    eventually(lambda: site.log(running))
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}/metrics"
    ) as page:
        [line] = [line for line in page if line.startswith(b"tickwell_agent_running{")]
    assert line.endswith(b" 1.0\n")
    agent.signal(signal.SIGTERM)
    agent.wait_for("waiting up to 60 s for 1 running tasks")
    late = site.start("leaving", shell="true")
    (tmp_path / "go").touch()
    assert agent.wait() == 0
    assert (running.wait(30).state, late.get().state) == ("succeeded", "queued")


def test_tasks_that_outlast_the_grace_are_stopped_and_lost(site, tmp_path):
    agent = site.agent("hasty", "--grace", "100ms")
    command = site.start("hasty", shell="echo $$; exec sleep 60")
    isolated = site.start("hasty", handler="spin", params={"pid": str(tmp_path / "pid")})
    worker = eventually((tmp_path / "pid").read_text, ignore=FileNotFoundError)
    shell = eventually(lambda: site.log(command))
    agent.signal(signal.SIGTERM)
    assert agent.wait() == 0
    assert command.wait(30).state == isolated.wait(30).state == "lost"
    assert gone(shell) and gone(worker)


def test_refusals_are_clear(site):
    with pytest.raises(AlreadyExists, match="s1"):
        embedded(site, "s1").start()
    with pytest.raises(Unauthenticated):
        embedded(site, "stranger", token="tw_wrong").start()
    with pytest.raises(Unavailable, match="cannot reach the broker at"):
        Agent(f"127.0.0.1:{free_port()}", token="any", name="alone", handlers=[], connect_timeout=0.1).start()


def test_an_agent_passes_over_a_broker_that_is_down(site):
    brokers = [f"127.0.0.1:{free_port()}", site.cluster.address]
    with Agent(brokers, token=site.cluster.token, name="second", apps=["second"], handlers=[where]):
        assert site.run("second", handler="where").result == "second"


def test_agents_share_a_process(site):
    names = [f"many-{number}" for number in range(5)]
    agents = [embedded(site, name, where, apps=["many"]) for name in names]

    def run_on_all():
        # A start waits only a moment for the holder, which may not have heard of every agent yet.
        run = site.run("many", handler="where", distribution="all")
        return len(run.tasks) == len(names) and run

    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        stack.callback(lambda: list(map(Agent.stop, agents)))
        list(threads.map(Agent.start, agents))
        run = eventually(run_on_all)
        list(threads.map(Agent.stop, agents))
    assert sorted(task.result for task in run.tasks) == names


async def test_an_async_application_runs_handlers_on_its_own_loop(site):
    ours = asyncio.get_running_loop()

    async def same_loop(ctx):
        return asyncio.get_running_loop() is ours

    async with embedded(site, "hosted", same_loop):
        assert (await asyncio.to_thread(site.run, "hosted", handler="same_loop")).result is True


def test_the_warden_vouches_for_an_agent_that_is_alive_but_silent():
    heard = []

    class Listener(dispatch_pb2_grpc.DispatchServiceServicer):
        def Vouch(self, request, context):
            heard.append(
                (request.name, request.incarnation, dict(context.invocation_metadata())["authorization"])
            )
            return dispatch_pb2.VouchResponse()

    server, ours = grpc.server(ThreadPoolExecutor(1)), Warden()
    dispatch_pb2_grpc.add_DispatchServiceServicer_to_server(Listener(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    try:
        began = time.monotonic()
        ours.beat(warden.Beat("busy", "abc", "secret", [address], None, None, False))
        assert eventually(lambda: heard)[0] == ("busy", "abc", "Bearer secret")
        assert time.monotonic() - began > warden.SILENT_SECONDS
    finally:
        ours.leave("abc")
        server.stop(0)
