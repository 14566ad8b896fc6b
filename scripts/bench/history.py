#!/usr/bin/env python3
"""Loads runs through a journal in etcd and the real archiver, then times the queries that users wait for.

    scripts/bench/history.py [--database postgresql] [--runs 10000000] [--jobs 100000] [--segments 168]

The queries are timed inside the broker's process, so gRPC's own time is not in them.
"""

import argparse
import contextlib
import gc
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import uvloop

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from harness import Etcd, Postgres
from history.rig import ADMIN, Stage, running
from tickwell.broker.history import retention
from tickwell.internal.v1.journal_pb2 import Entry
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model import runs
from tickwell.model.runs import RunId
from tickwell.model.times import now_ms
from tickwell.store.open import open_store

ENTRY_RUNS = 1500  # what 150,000 runs a second make of a commit every 10 ms
ENTRIES_A_COMMIT = 10
FAILING = 0.001
APPS = 10
TRIES = 20


def entries(count, jobs, rare):
    """Every job in turn, in a shuffled order, with a few failures. The rare job runs ten times in all."""
    rng = np.random.default_rng(1)
    order, start = rng.permutation(np.array(jobs)), now_ms() - count // 150
    for first in range(0, count, ENTRY_RUNS):
        numbers = np.arange(first, min(first + ENTRY_RUNS, count))
        uids = np.where(numbers % (count // 10) == 0, rare, order[numbers % len(order)])
        failed = rng.random(len(numbers)) < FAILING
        entry = Entry(time=start + int(numbers[-1]) // 150)
        entry.agents.add(name="s1")
        columns = {
            "uid": uids,
            "at": start + numbers // 150,
            "seq": np.zeros_like(uids),
            "state": np.where(failed, runs.FAILED, runs.SUCCEEDED),
            "agent": np.ones_like(uids),
            "lateness": rng.integers(0, 50, len(uids)),
            "duration": rng.integers(0, 5, len(uids)),
            "has_output": np.zeros(len(uids), bool),
        }
        for name, column in columns.items():
            getattr(entry.finished, name).extend(column.tolist())
        for row in np.flatnonzero(failed).tolist():
            entry.finished.details.add(row=row, reason="the handler raised ValueError")
        yield entry


def history_cpu(threads_before):
    """Seconds used by the threads that history has started."""
    threads = psutil.Process().threads()
    return sum(t.user_time + t.system_time for t in threads if t.id not in threads_before)


async def load(rig, count, jobs, rare, threads_before):
    samples, marks, done = [], {}, 0
    marks[0] = history_cpu(threads_before)
    for number, entry in enumerate(entries(count, jobs, rare), 1):
        await rig.stage.commit(entry)
        samples.append(RunId(entry.finished.uid[0], entry.finished.at[0]))
        done += len(entry.finished.uid)
        if done >= count // 2 and len(marks) == 1:
            marks[done] = history_cpu(threads_before)
        if number % (20 * ENTRIES_A_COMMIT) == 0:
            await rig.history.reach(rig.stage.position)
            await rig.stage.truncate()
            await rig.stage.store.compact((await rig.stage.store.range("head")).revision)
    assert await rig.history.reach(rig.stage.position)
    (_, start), (half, middle), end = *marks.items(), history_cpu(threads_before)
    size = (await rig.history.report((), False)).history_bytes
    print(f"archiver CPU a run: {(middle - start) / half * 1e6:.2f} us in the first half, ", end="")
    print(f"{(end - middle) / (count - half) * 1e6:.2f} us in the second")
    print(f"{size / count:.1f} bytes a run; {psutil.Process().memory_info().rss / 1e6:.0f} MB of memory")
    return samples


async def put_outputs(rig, jobs, count=100_000):
    at = now_ms()
    outputs = [
        Output(
            uid=random.choice(jobs), at=at + n // 20, attempt=1, task_attempt=1, last=True, result='{"n": 17}'
        )
        for n in range(count)
    ]
    start = time.process_time()
    for first in range(0, count, 1000):
        await rig.history.put_outputs("s1", outputs[first : first + 1000], ADMIN)
    print(f"broker CPU an output: {(time.process_time() - start) / count * 1e6:.1f} us")


async def time_queries(rig, jobs, samples):
    def any_job():
        return rig.broker.catalog.key_of(random.choice(jobs))

    async def second_page(**request):
        return await rig.page(page_token=(await rig.page(**request)).next_page_token, **request)

    queries = {
        "job stats": lambda: rig.stats(any_job()),
        "a rare job's stats": lambda: rig.stats("app0/rare"),
        "a job's latest page": lambda: rig.page(job=any_job()),
        "a rare job's latest page": lambda: rig.page(job="app0/rare"),
        "a run by id": lambda: rig.get(random.choice(samples)),
        "recent failures": lambda: rig.page(states=runs.FAILURES),
        "the cluster's latest page": lambda: rig.page(),
        "an app's latest two pages": lambda: second_page(app="app3"),
    }
    print(f"{'ms':28}{'median':>8}{'worst':>8}{'CPU':>8}")
    for name, query in queries.items():
        took, cpu = [], time.process_time()
        for _ in range(TRIES):
            start = time.perf_counter()
            await query()
            took.append((time.perf_counter() - start) * 1000)
        cpu = (time.process_time() - cpu) / TRIES * 1000
        print(f"{name:28}{statistics.median(took):8.1f}{max(took):8.1f}{cpu:8.1f}")


async def measure(options, etcd, address):
    stage = Stage(await open_store(etcd.options()))
    await stage.jobs(f"app{n * APPS // options.jobs}/job-{n}" for n in range(options.jobs // 2))
    rare = await stage.job("app0/rare")
    await stage.jobs(f"app{n * APPS // options.jobs}/job-{n}" for n in range(options.jobs // 2, options.jobs))
    jobs = [uid for uid in range(1, stage.next_uid) if uid != rare]
    threads_before = {thread.id for thread in psutil.Process().threads()}
    async with running(stage, address) as rig:
        gc.freeze()
        samples = await load(rig, options.runs, jobs, rare, threads_before)
        await put_outputs(rig, jobs)
        await time_queries(rig, jobs, samples)
    start = time.perf_counter()
    async with running(stage, address):
        print(f"a restart, with loading the jobs: {time.perf_counter() - start:.1f} s")
    await stage.store.close()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--database", choices=["sqlite", "postgresql"], default="sqlite")
    parser.add_argument("--runs", type=int, default=10_000_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--segments", type=int, help="seal this many, as 168 hours at a lower rate would")
    options = parser.parse_args()
    if options.segments:
        retention.SEGMENT_ROWS = options.runs // options.segments
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        etcd, address = stack.enter_context(Etcd(folder)), f"sqlite:///{folder / 'history.db'}"
        if options.database == "postgresql":
            address = stack.enter_context(Postgres(folder)).new_database()
        print(f"{options.runs:,} runs of {options.jobs:,} jobs on {options.database}")
        uvloop.run(measure(options, etcd, address))


if __name__ == "__main__":
    main()
