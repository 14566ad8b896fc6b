"""A Tickwell cluster to measure."""

import time
from contextlib import ExitStack
from pathlib import Path

import orjson

from harness import Cluster, Etcd, Postgres, eventually
from suite.record import Record
from suite.report import say
from suite.usage import Usage
from tickwell.broker.backup.file import Decoder
from tickwell.internal.v1.stored_pb2 import Member
from tickwell.model.errors import TickwellError
from tickwell.store import keys

AGENT_FLAGS = ["--module", "suite.handlers", "--module", "suite.idlers", "--allow", "shell,http"]
PATIENCE = 600


class Stage:
    def __init__(self, options, folder):
        self.options, self.folder = options, folder
        self.record = Record(folder)
        self.etcd = self.postgres = None

    def __enter__(self):
        with ExitStack() as stack:
            flags = []
            if self.options.history == "postgresql":
                self.postgres = stack.enter_context(Postgres(self.folder))
                flags = ["--history", self.postgres.new_database()]
            if self.options.store == "etcd":
                self.etcd = stack.enter_context(Etcd(self.folder / "etcd"))
            env = {"PYTHONPATH": str(Path(__file__).parents[1])}
            self.cluster = cluster = stack.enter_context(Cluster(self.folder, self.etcd, env=env))
            if self.etcd:
                cluster.start(schedulers=1 + self.options.spares, broker_flags=flags, agent_flags=AGENT_FLAGS)
            else:
                cluster.up(*flags, *AGENT_FLAGS)
            self.client = cluster.client(timeout=PATIENCE)
            self.announce()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def handler(self):
        return "note_plain" if self.options.plain else "note"

    def pids(self):
        cluster = self.cluster
        named = {service.kind: service for service in [*cluster.brokers, *cluster.agents.values()]}
        named |= {f"scheduler-{name}": service for name, service in cluster.schedulers.items()}
        named |= {"etcd": self.etcd and self.etcd.members[0], "postgres": self.postgres}
        return {name: process.pid for name, process in named.items() if process and process.running}

    def announce(self):
        say("pids: " + " ".join(f"{name}={pid}" for name, pid in self.pids().items()))

    def usage(self):
        return Usage(self.pids(), self._gauges)

    def _gauges(self):
        gauges = {"etcd-file.mb": self.etcd.members[0].status().dbSize / 1e6} if self.etcd else {}
        try:
            status = self.client.with_options(timeout=3).status()
        except TickwellError:
            return gauges | {"unanswered": 1}
        return gauges | {
            "store-used.mb": status.store_bytes / 1e6,
            "history_bytes": status.history_bytes,
            "archive_lag_s": status.archive_lag_seconds,
            "queued": status.queued,
            "epoch": status.epoch,
        }

    def manifest(self, jobs):
        path = self.folder / "jobs.jsonl"
        with path.open("wb") as file:
            file.writelines(orjson.dumps(job) + b"\n" for job in jobs)
        return path

    def apply(self, jobs):
        """Returns the seconds that one `tickwell apply` took, start-up included."""
        path = self.manifest(jobs)
        return timed(lambda: self.cluster.cli("apply", "-f", path, timeout=PATIENCE))

    def await_spare(self):
        """Returns the holder and a spare that has loaded everything, starting one if need be."""
        cluster = self.cluster
        if sum(service.running for service in cluster.schedulers.values()) < 2:
            cluster.scheduler()
            self.announce()

        def ready():
            time.sleep(0.5)
            items = cluster.with_store(
                lambda store: store.range(keys.MEMBERS, keys.end_of(keys.MEMBERS))
            ).items
            names = {member.name for member in (Member.FromString(i.value) for i in items) if member.ready}
            holder = cluster.holder()
            spares = [cluster.schedulers[name] for name in names - {holder.name}]
            return next(((holder, spare) for spare in spares if spare.running), None)

        return eventually(ready, 180, what="a spare to be ready")

    def finish(self):
        """Stops the runs, and compares history's totals, as a backup has them, with the handlers' count."""
        if not self.etcd:
            self.cluster.brokers[0].stop(120)
            return {}
        self.cluster.agents["s1"].stop(120)
        for scheduler in self.cluster.schedulers.values():
            scheduler.kill()  # or it would go on opening runs for which there is no agent
        self.client.backup(path := self.folder / "backup")
        totals = [part.totals for part in Decoder().feed(path.read_bytes())]
        successes, runs = sum(sum(part.successes) for part in totals), self.record.count()
        failures = sum(sum(part.failures) for part in totals)
        return {
            "history": {
                "agrees": successes == runs,
                "succeeded": successes,
                "handled": runs,
                "failed": failures,
            }
        }


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began
