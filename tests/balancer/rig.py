"""A cluster whose handlers keep their own record, for the tests here and for scripts/bench/rolling.py."""

import json
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness import eventually
from tickwell.model.times import format_time

HANDLERS = Path(__file__).with_name("handlers.py")
PRESSED = 'gauge("pressure") > 0'


class Start(NamedTuple):
    job: str
    run_id: str
    at: int
    server: str
    item: object
    time: float
    log_level: int


class Audit(NamedTuple):
    missing: int
    doubled: int
    mishaps: list  # the runs that history shows to have ended in any other way than success
    lateness: list[float]


class Rig:
    def __init__(self, cluster, history, servers=3):
        """Two brokers, and servers s1, s2 and so on, whose priority rises with their number."""
        self.cluster = cluster
        self.names = [f"s{number + 1}" for number in range(servers)]
        starting = [cluster.broker("--history", history, wait=False) for _ in range(2)]
        starting += [
            cluster.scheduler(name, "--priority", rank, wait=False) for rank, name in enumerate(self.names)
        ]
        self.token = cluster.token
        for service in starting:
            service.ready()
        for agent in [self.add_agent(name, wait=False) for name in self.names]:
            agent.ready()
        cluster.settle()
        self.client = cluster.client()

    def add_agent(self, name, wait=True):
        flags = ["--module", HANDLERS, "--label", f"rack={'odd' if int(name[-1]) % 2 else 'even'}"]
        return self.cluster.agent(name, *flags, wait=wait, env={"RIG_SERVER": name})

    def starts(self, job=None):
        rows = (
            Start(*json.loads(line))
            for path in self.cluster.folder.glob("record-*.jsonl")
            for line in path.read_text().split("\n")[:-1]
        )
        return sorted((row for row in rows if job in (None, row.job)), key=lambda row: row.time)

    def await_starts(self, job, count):
        return eventually(
            lambda: len(starts := self.starts(job)) >= count and starts, what=f"{count} starts of {job}"
        )

    def press(self, *names):
        """Raises the gauge `pressure` on exactly these servers, and waits until they have reported it."""
        for path in self.cluster.folder.glob("gauge-*"):
            if path.name.removeprefix("gauge-") not in names:
                path.unlink()
        for name in names:
            (self.cluster.folder / f"gauge-{name}").touch()

        def reported():
            gauges = {server.name: server.gauges.get("pressure") for server in self.client.servers.list()}
            return all(gauges.get(name) == (name in names) for name in self.names)

        eventually(reported, what=f"pressure on {names}")

    def await_gate(self, server):
        """Returns once the scheduler turns new runs away from that server."""
        self.client.jobs.put("probe", handler="note", servers=[server], overlap="allow")

        def turned_away():
            run = self.client.jobs.run("probe")
            return eventually(lambda: (seen := run.get()).state == "succeeded" or seen.reason) is not True

        eventually(turned_away, what=f"the gate of {server}")
        self.client.jobs.delete("probe")

    def release(self, job):
        (self.cluster.folder / f"release-{job.replace('/', '-')}").touch()

    def holder(self):
        return self.client.status().scheduler

    def roll(self):
        """Restarts every service, in three rollouts at once: one at a time of each kind."""
        cluster, holder = self.cluster, self.holder()
        names = sorted(self.names, key=lambda name: name != holder)

        def restart(services):
            for service in services:
                code = service.stop()
                assert code == 0, f"{service.kind} {service.name} ended with {code}"
                service.start()

        kinds = [cluster.brokers, map(cluster.schedulers.get, names), map(cluster.agents.get, names)]
        with ThreadPoolExecutor(len(kinds)) as threads:
            list(threads.map(restart, kinds))
        cluster.settle()

    def load(self, app, jobs, every_ms):
        """Jobs of every kind of one-task placement, spread evenly over their period."""
        first = time.time() * 1000 + 1000
        kinds = [{}, {"distribution": "one"}, {"distribution": "one", "selection": "hash"}]
        self.client.jobs.put_many(
            {
                "app": app,
                "name": f"j{number}",
                "handler": "note",
                "every": f"{every_ms}ms",
                "start": format_time(int(first + every_ms * number / jobs)),
                **kinds[number % len(kinds)],
            }
            for number in range(jobs)
        )

    def audit(self, app, jobs, every_ms):
        """Waits for the occurrences that are due by now, and for history, and then counts what went wrong."""
        until = int(time.time() * 1000)

        def caught_up():
            recent = self.client.runs.list(app=app, state="succeeded", limit=1)
            return any(run.scheduled_at.timestamp() * 1000 > until + every_ms for run in recent)

        eventually(caught_up, 60, what="history to catch up")
        seen, lateness = defaultdict(Counter), []
        for start in self.starts():
            if start.job.startswith(f"{app}/") and start.at < until:
                seen[start.job][start.at] += 1
                lateness.append(start.time - start.at / 1000)
        missing = jobs - len(seen)
        for counts in seen.values():
            missing += sum(at not in counts for at in range(min(counts), until, every_ms))
        doubled = sum(count - 1 for counts in seen.values() for count in counts.values())
        states = ["failed", "timed_out", "cancelled", "lost", "skipped", "missed"]
        mishaps = list(self.client.runs.list(app=app, state=states, limit=10_000))
        return Audit(missing, doubled, mishaps, sorted(lateness))
