"""What connected agents and flows cost the broker.

    .venv/bin/python scripts/bench/fleet.py [--agents 200] [--flows 50] [--seconds 30]

The agents are real ones, embedded in a few processes. Every flow judges every server. One in ten goes on and
off by a gauge, on each server about once a minute, so that activations are stored and recorded as well.
"""

import argparse
import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from harness import Cluster, Etcd, Process, eventually
from tickwell import Agent, gauge

AGENTS_PER_PROCESS = 50
QUIET = [
    "cpu > 100 and running > {n}",
    "avg(cpu, {n}) > 100 or avg(memory, 60) > 100",
    "disk > 100 or health < 1",
    'is_running("bench/watched") and queued > {n}',
    'in_calendar("never") and uptime > {n}',
    'avg(gauge("second"), {n}) > 60',
    "running / pool_size > 1 and agent_cpu > 50",
    "load < 0 or agent_memory > 100",
    "not connected",
]


async def host(first, count):
    async with contextlib.AsyncExitStack() as stack:
        for number in range(first, first + count):
            await stack.enter_async_context(Agent(name=f"a{number}", pool_size=2))
        while True:
            gauge("second", (time.time() + first / 10) % 60)
            await asyncio.sleep(0.5)


def define(client, flows):
    client.jobs.put("watched", app="bench", handler="none")
    client.calendars.put("never", include=["2001-01-01"])
    for number in range(flows):
        if number % 10:
            when = QUIET[number % 10 - 1].format(n=number + 10)
            client.flows.put(f"quiet-{number}", when=when, for_="10s", then={"new_jobs": "queue"})
        else:
            when = f'{number % 50} < gauge("second") < {number % 50 + 10}'
            client.flows.put(f"busy-{number}", when=when, then={"pool_size": 1})


def measure(options, folder):
    with Etcd(folder / "etcd") as etcd, Cluster(folder, etcd) as cluster, contextlib.ExitStack() as stack:
        client = cluster.start(agents=0).client()
        define(client, options.flows)
        env = cluster.env | {"TICKWELL_BROKER": cluster.address, "TICKWELL_TOKEN": cluster.token}
        for first in range(0, options.agents, AGENTS_PER_PROCESS):
            count = min(AGENTS_PER_PROCESS, options.agents - first)
            command = [sys.executable, __file__, "--host", first, count]
            stack.enter_context(Process("agents", command, folder / f"agents-{first}.log", env=env))

        def reporting():
            return sum(server.health > 0 for server in client.servers.list())

        eventually(lambda: reporting() == options.agents, 180, what="every agent to report")
        broker, member = psutil.Process(cluster.brokers[0].pid), etcd.members[0]
        began, used, revision = time.monotonic(), sum(broker.cpu_times()[:2]), member.status().header.revision
        time.sleep(options.seconds)
        elapsed = time.monotonic() - began
        print(
            f"broker CPU: {(sum(broker.cpu_times()[:2]) - used) / elapsed:.3f} of a core over {elapsed:.0f} s"
        )
        print(f"broker memory: {broker.memory_info().rss / 1e6:.0f} MB")
        print(f"etcd writes: {(member.status().header.revision - revision) / elapsed:.1f} a second")
        active = sum(len(flow.status) for flow in client.flows.list())
        print(f"{reporting()} agents reporting, {options.flows} flows, {active} activations in force")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--agents", type=int, default=200)
    parser.add_argument("--flows", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--host", type=int, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.host:
        asyncio.run(host(*arguments.host))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            measure(arguments, Path(scratch))
