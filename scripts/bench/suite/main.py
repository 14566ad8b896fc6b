"""Runs workloads on Tickwell and its peers. Each result is printed, and appended to the results file.

  steady    jobs at a fixed rate, with their phases spread evenly; see --kind and --then
  ladder    steady at each of --rates in turn, until one is not held
  idle      the CPU of a cluster with nothing due
  herd      jobs that are all due at once
  create    creating jobs by apply, in batches and by concurrent single calls
  trigger   from trigger to result, through the SDK
  cli       `tickwell job get`, start-up included
  actions   isolated, shell and HTTP runs, each against a bare loop of the same calls
  grid      no-op tasks of one run, beside a job that is due each second
  calls     lists, search, stats, export, backup, deletion and console pages
  peers     ladder, herd and create on every peer, or on those named by --system
  chart     draws the results file

Tickwell runs as separate processes on a real etcd, with tokens and history. Lateness is measured in the
handler. A rate is held if 99.9% of its runs start, none twice, with p99 lateness under a second.
"""

import argparse
import contextlib
import importlib
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from harness.process import ROOT
from suite import report

PEERS = ["apscheduler", "apscheduler-sqlite", "celery", "quartz"]
SHARED = ["ladder", "herd", "create"]
# Each workload is the function of its name in a module. It takes options and a folder, and yields results.
MODULES = {
    "steady": "steady",
    "ladder": "steady",
    "idle": "steady",
    "herd": "herd",
    "create": "create",
    "trigger": "latency",
    "cli": "latency",
    "actions": "actions",
    "grid": "grid",
    "calls": "calls",
}
DEFAULT = ["steady", "idle", "herd", "create", "trigger", "cli", "actions", "grid", "calls"]


class Options(argparse.Namespace):
    def size(self, default):
        return max(1, round((self.jobs or default) * self.scale))

    def jobs_for(self, every):
        return max(1, round(self.rate * every * self.scale)) if self.rate else self.size(100_000)


def some_of(*allowed):
    def parse(text):
        if unknown := [word for word in text.split(",") if word not in allowed]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(allowed)}")
        return text.split(",")

    return {"type": parse, "metavar": ",".join(allowed)}


def parse():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"default: {' '.join(DEFAULT)}")
    add("--system", **some_of("tickwell", *PEERS), help="default: tickwell")
    add("--jobs", type=int, help="jobs, or a grid's tasks; each workload has a default")
    add("--scale", type=float, default=1, help="multiplies jobs and rates")
    add("--seconds", type=float, help="how long to measure")
    add("--every", type=int, help="steady: the period in seconds (5; 10 on the ladder; 60 for cron)")
    add("--rate", type=int, help="steady: runs a second, in place of --jobs")
    add("--rates", type=lambda text: [int(rate) for rate in text.split(",")], help="ladder: runs a second")
    add("--kind", choices=["every", "cron", "second_delay"], default="every", help="steady: the schedule")
    add("--apps", type=int, default=1, help="steady, herd: how many apps the jobs are dealt among")
    add("--plain", action="store_true", help="a plain (threaded) handler in place of an async one")
    add("--spares", type=int, default=0, help="spare schedulers from the start; --then adds one if needed")
    add("--then", **some_of("create", "move", "freeze", "kill", "cold"), default=[], help="steady: go on to")
    add("--lead", type=float, help="seconds allowed for loading, before the first job is due")
    add("--only", **some_of("every", "cron", "crons", "isolated", "shell", "http"), help="herd, actions")
    add("--store", choices=["etcd", "embedded"], default="etcd", help="embedded is `tickwell up`")
    add("--history", choices=["sqlite", "postgresql"], default="sqlite")
    add("--results", type=Path, default=Path(tempfile.gettempdir()) / "tickwell-bench.jsonl")
    add("--keep", type=Path, metavar="DIR", help="leave logs, records and data there")
    add("--chart", type=Path, default=ROOT / "docs" / "performance.svg", metavar="FILE")
    options = parser.parse_intermixed_args(namespace=Options())
    for workload in options.workloads:
        if workload not in [*MODULES, "peers", "chart"]:
            parser.error(f"there is no workload {workload!r}")
    if options.store == "embedded" and (options.spares or {*options.then} - {"create"}):
        parser.error("spares and failover need --store etcd")
    if options.kind == "cron" and 60 % (options.every or 60):
        parser.error("for cron, --every must divide 60")
    options.sitting = list(sitting(options))
    for system, workload in options.sitting:
        if system != "tickwell" and workload not in ["steady", *SHARED]:
            parser.error(f"peers run steady, {', '.join(SHARED)}; {workload} is for tickwell")
    return options


def sitting(options):
    for workload in options.workloads or DEFAULT:
        if workload == "peers":
            yield from ((system, each) for system in options.system or PEERS for each in SHARED)
        elif workload != "chart":
            yield from ((system, workload) for system in options.system or ["tickwell"])


def folder_for(options, name):
    if not options.keep:
        return tempfile.TemporaryDirectory(prefix="tickwell-bench-")
    options.keep.mkdir(parents=True, exist_ok=True)
    folder = tempfile.mkdtemp(prefix=f"{name}-{time.strftime('%H%M%S')}-", dir=options.keep.resolve())
    report.say(f"logs in {folder}")
    return contextlib.nullcontext(folder)


def main():
    options, failed = parse(), False
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that `timeout` leaves no server behind
    for system, workload in options.sitting:
        module = importlib.import_module(
            f"suite.{MODULES[workload] if system == 'tickwell' else 'peers.drive'}"
        )
        options.peer, began = system, time.monotonic()
        try:
            with folder_for(options, f"{system}-{workload}") as folder:
                for result in getattr(module, workload)(options, Path(folder)):
                    report.publish({"system": system, "workload": workload} | result, options)
        except Exception:
            traceback.print_exc()
            failed = True
        report.say(f"{system} {workload} took {time.monotonic() - began:.0f} s")
    if "chart" in options.workloads:
        importlib.import_module("suite.chart").draw(options.results, options.chart)
    report.say(f"results in {options.results}")
    return failed
