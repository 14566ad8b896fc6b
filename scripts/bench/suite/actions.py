"""Isolated, shell and HTTP runs at full tilt, each against a bare loop of the same calls."""

import asyncio
import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import aiohttp
import uvloop

from harness import Process, eventually, free_port
from suite.plan import job_name, sleep_until, soon
from suite.stage import Stage, timed

KINDS = ["isolated", "shell", "http"]
POOL = 128  # an agent's


def actions(options, folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}/"
    site = Process(
        "site", [sys.executable, Path(__file__).with_name("website.py"), port], folder / "site.log"
    )
    kinds = {
        "isolated": ({"handler": "nothing_isolated"}, _bare_isolated, 20_000),
        "shell": ({"shell": "true"}, _bare_shell, 4_000),
        "http": ({"http": {"url": url}}, lambda count: uvloop.run(_bare_http(url, count)), 20_000),
    }
    with site:
        site.wait_for("ready")
        for kind in options.only or KINDS:
            if kind not in kinds:
                continue
            action, bare_loop, default = kinds[kind]
            count = options.size(default)
            bare = count / bare_loop(count)
            with Stage(options, folder / kind) as stage:
                _burst(stage, "warm-up", action, min(count, 1000))
                seconds, failed = _burst(stage, kind, action, count)
            rate = count / seconds
            yield {"kind": kind, "runs": count, "failed": failed, "per_s": rate, "bare_per_s": bare} | {
                "share_of_bare": rate / bare
            }


def _burst(stage, app, action, count):
    """Returns the seconds from when all were due until the last had ended, and how many did not succeed."""
    client, due = stage.client, soon(0.5 + count / 8000) / 1000
    at = datetime.fromtimestamp(due, UTC)
    client.jobs.put_many({"app": app, "name": job_name(n), "at": at} | action for n in range(count))
    assert time.time() < due, "loading overran; is the machine quiet?"
    sleep_until(due)

    def ended():
        time.sleep(0.3)
        status = client.status()
        if status.running or status.queued:
            return None
        runs = client.runs.list(app=app).all()
        return len(runs) == count and all(run.finished_at for run in runs) and runs

    runs = eventually(ended, 300, what=f"{count} runs to end")
    return max(run.finished_at for run in runs).timestamp() - due, sum(r.state != "succeeded" for r in runs)


def _bare_isolated(count):
    """The standard library's pool of warm processes, a call at a time."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(bool, range(100)))
        return timed(lambda: list(pool.map(bool, range(count))))


def _bare_shell(count):
    def call(_):
        subprocess.run("true", shell=True, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    with ThreadPoolExecutor() as pool:
        return timed(lambda: list(pool.map(call, range(count))))


async def _bare_http(url, count):
    calls = iter(range(count))
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def caller():
            for _ in calls:
                async with session.get(url) as response:
                    await response.read()

        began = time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(POOL)))
        return time.perf_counter() - began
