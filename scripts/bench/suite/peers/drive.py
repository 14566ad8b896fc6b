"""Runs a peer on a plan.

A peer's program reads `plan.txt`, with a job on each line: when it is first due and its period, in ms, and
perhaps a cron expression. It prints `loaded SECONDS`, and its handlers keep a record as Tickwell's do. Not
every peer tells a handler when it was due, so a job's nth run is held against its nth occurrence.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness import Process, free_port, program
from harness.process import ROOT
from suite.herd import KINDS, QUIET, in_time
from suite.plan import DAY, Plan, sleep_until, soon
from suite.record import Record, audit, audit_herd, is_held
from suite.report import say
from suite.steady import climb
from suite.usage import Usage

HERE = Path(__file__).parent
ENVIRONMENT = ROOT / ".tools" / "bench-peers"
JARS = [Path("/usr/share/java", f"{name}.jar") for name in ("quartz2", "slf4j-api", "slf4j-nop")]


class Sizes(NamedTuple):
    """Chosen so that a peer's sitting takes about two minutes."""

    rates: list[int]
    jobs: int  # for herd and create
    loads: dict[str, int]  # jobs a second that loading is sure to reach, for each kind that the peer has


SIZES = {
    "apscheduler": Sizes(
        [10_000, 20_000, 30_000, 40_000], 100_000, {"every": 20_000, "cron": 15_000, "crons": 4_000}
    ),
    "apscheduler-sqlite": Sizes(
        [2_500, 5_000, 7_500], 20_000, {"every": 4_000, "cron": 3_000, "crons": 2_000}
    ),
    "celery": Sizes([600, 1_000, 1_500], 10_000, {"every": 2_000}),  # its cron has no seconds
    "quartz": Sizes(
        [50_000, 75_000, 100_000, 150_000], 100_000, {"every": 80_000, "cron": 20_000, "crons": 10_000}
    ),
}
STARTING = {"quartz": 5}  # seconds, with its warm-up


def steady(options, folder):
    every = options.every or 5
    yield from _steady(options, folder, options.jobs_for(every), every, options.seconds or 30)


def ladder(options, folder):
    yield from climb(options, folder, SIZES[options.peer].rates, _steady)


def herd(options, folder):
    sizes = SIZES[options.peer]
    jobs = options.size(sizes.jobs)
    for kind in sizes.loads:
        if kind in (options.only or KINDS):
            yield in_time(partial(_herd, options.peer, jobs, kind), _lead(options, jobs, kind), folder / kind)


def create(options, folder):
    _prepare(options.peer)
    jobs = options.size(SIZES[options.peer].jobs)
    with _loaded(options.peer, Plan(jobs, DAY * 1000, soon(DAY)), folder) as (_, seconds):
        yield {"way": "single", "created": jobs, "seconds": seconds, "per_s": jobs / seconds}


def _lead(options, jobs, kind):
    _prepare(options.peer)
    return options.lead or STARTING.get(options.peer, 2) + QUIET + jobs / SIZES[options.peer].loads[kind]


def _steady(options, folder, jobs, every, seconds):
    def attempt(lead, folder):
        began, plan = time.time(), Plan(jobs, every * 1000, soon(lead))
        until = plan.first + round(seconds * 1000)
        with _loaded(options.peer, plan, folder) as (pids, loading):
            if time.time() > plan.first / 1000 - QUIET:
                return time.time() - began
            sleep_until(plan.first / 1000)
            costs = Usage(pids).follow(until / 1000).summary()
            time.sleep(2)  # a run that is later still counts as missing
        found = audit(plan, _rows(plan, folder), plan.first, until)
        shape = {"jobs": jobs, "every_s": every, "kind": "every", "seconds": seconds, "rate": jobs / every}
        return shape | found | {"held": is_held(found), "load_s": loading} | costs

    yield in_time(attempt, _lead(options, jobs, "every"), folder)


def _herd(peer, jobs, kind, lead, folder):
    began, plan = time.time(), Plan(jobs, DAY * 1000, soon(lead), kind, herd=True)
    with _loaded(peer, plan, folder) as (_, loading):
        if time.time() > plan.first / 1000 - QUIET:
            return time.time() - began
        sleep_until(plan.first / 1000)
        Record(folder).await_count(jobs, 180)
    return {"jobs": jobs, "kind": kind} | audit_herd(plan, _rows(plan, folder)) | {"load_s": loading}


def _rows(plan, folder):
    rows = Record(folder).rows()
    rows = rows[np.lexsort((rows["started"], rows["job"]))]
    jobs = rows["job"].astype(np.int64)
    nth = np.arange(len(rows)) - np.searchsorted(jobs, jobs)
    # A run that comes well before its turn is a second one of the occurrence before.
    nth = np.minimum(nth, (rows["started"] * 1000 + 100 - plan.first - plan.phase(jobs)) // plan.every)
    rows["due"] = plan.first + plan.phase(jobs) + nth * plan.every
    return rows


@contextmanager
def _loaded(peer, plan, folder):
    """Gives the pids by name, and the seconds that creating the jobs took."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "plan.txt").open("w") as file:
        for number in range(plan.jobs):
            cron = "" if plan.kind == "every" else plan.herd_cron(number)
            file.write(f"{plan.first + plan.phase(number)} {plan.every} {cron}\n")
    env = os.environ | {"PYTHONPATH": str(HERE), "REDIS_PORT": str(port := free_port())}
    python, pids = ENVIRONMENT / "bin" / "python", {}
    with ExitStack() as stack:

        def start(name, *command):
            process = Process(name, command, folder / f"{name}.log", cwd=folder, env=env)
            pids[name] = stack.enter_context(process).pid
            return process

        if peer == "quartz":
            path = os.pathsep.join(map(str, [ENVIRONMENT / "classes", *JARS]))
            main = start(
                peer, program("java"), "-Xms6g", "-Xmx6g", "-XX:+UseParallelGC", "-cp", path, "OnQuartz"
            )
        elif peer == "celery":
            flags = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--appendonly", "yes"]
            start("redis", program("redis-server"), *flags).wait_for("Ready to accept")
            worker = start("worker", python, HERE / "on_celery.py", "worker")
            main = start("beat", python, HERE / "on_celery.py", "beat")
            worker.wait_for("ready")
        else:
            main = start(peer, python, HERE / "on_apscheduler.py", peer)
        yield pids, float(main.wait_for(r"loaded (\S+)\n", 600)[1])


@cache
def _prepare(peer):
    if peer == "quartz":
        if not all(jar.exists() for jar in JARS):
            raise RuntimeError("Quartz needs Debian's libquartz2-java and a JDK")
        path, classes = os.pathsep.join(map(str, JARS)), ENVIRONMENT / "classes"
        subprocess.run([program("javac"), "-cp", path, "-d", classes, HERE / "OnQuartz.java"], check=True)
        return
    wanted, stamp = HERE / "requirements.txt", ENVIRONMENT / "installed"
    if not stamp.exists() or stamp.read_text() != wanted.read_text():
        say(f"installing the peers' packages into {ENVIRONMENT}")
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        subprocess.run([ENVIRONMENT / "bin" / "python", "-m", "pip", "install", "-qr", wanted], check=True)
        stamp.write_text(wanted.read_text())
