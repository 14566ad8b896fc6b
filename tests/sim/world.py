"""The simulated cluster, with as much of a broker as the schedulers can tell."""

import asyncio
import functools
import inspect
import random
import time
from collections import Counter
from dataclasses import dataclass
from unittest.mock import patch

from sim import virtual
from sim.network import Keys
from sim.nodes import Agent, Scheduler
from tickwell.broker.edits.jobs import revise
from tickwell.broker.edits.shared import revise_calendar
from tickwell.internal.v1 import control_pb2, journal_pb2, stored_pb2
from tickwell.model.codec import from_plain
from tickwell.model.errors import Unavailable
from tickwell.model.runs import RunId
from tickwell.model.validate import check_job
from tickwell.rpc.access import Caller
from tickwell.scheduler import desk, journal
from tickwell.store import keys
from tickwell.store.base import Delete, Put
from tickwell.store.journal import Joiner
from tickwell.v1 import app_pb2, calendar_pb2, job_pb2, run_pb2, token_pb2


@dataclass
class Record:
    run: RunId
    state: str
    server: str
    started: int
    duration: int
    detail: journal_pb2.FinishedDetail
    committed: float

    @property
    def count(self):
        return self.detail.count or 1

    @property
    def reason(self):
        return self.detail.reason

    @property
    def levels(self):
        return {level.name: (level.total, level.succeeded, level.failed) for level in self.detail.levels}


class World:
    def __init__(self, clock, seed):
        self.clock = clock
        self.chance = random.Random(seed)
        self.keys = Keys(self._archive)
        self.schedulers, self.agents = {}, {}
        self.starts, self.records, self.notices, self.entries = [], [], [], []
        self.jobs = {}  # by key: the StoredJob
        self.faults = Counter()
        self.unknown_commits = 0.0
        self.slow_hops = 0.0
        self.archiving = True
        self.crashes = []
        self._joiner = Joiner(0)
        self._next_uid = 1

    @property
    def now(self):
        return int(time.time() * 1000)

    def delay(self):
        return self.chance.uniform(0, 0.4) if self.chance.random() < self.slow_hops else 0.001

    def spawn(self, work):
        task = asyncio.create_task(work)
        task.add_done_callback(
            lambda t: t.cancelled() or not t.exception() or self.crashes.append(t.exception())
        )
        return task

    def scheduler(self, name):
        self.schedulers[name] = Scheduler(self, name)
        return self.schedulers[name]

    def agent(self, name, **options):
        self.agents[name] = Agent(self, name, **options)
        return self.agents[name]

    async def start(self, schedulers=("s1",), agents=("s1",), **options):
        for name in schedulers:
            self.scheduler(name)
        for name in agents:
            self.agent(name, **options)
        await asyncio.sleep(3)

    @property
    def holder(self):
        item = self.keys.items.get(keys.ROLE)
        if item is None:
            return None
        member = stored_pb2.Member.FromString(item.value)
        node = self.schedulers[member.name]
        return node if node.election.me.instance == member.instance else None

    def crash_holder(self):
        holder = self.holder
        holder.kill()
        self.keys.revoke(holder.election.me.lease)
        return holder.name

    def hand_over(self, name):
        request = stored_pb2.Handover(to=name, epoch=self.keys.items[keys.ROLE].revision)
        self.keys.txn({}, [Put(keys.HANDOVER, request.SerializeToString())])

    async def put(self, name, app="default", **fields):
        job = from_plain(job_pb2.Job, {"app": app, "name": name, "handler": "work", **fields})
        check_job(job)
        key, now = f"{app}/{name}", self.now
        if key in self.jobs:
            stored = revise(self.jobs[key], job, now) or self.jobs[key]
        else:
            times = dict.fromkeys(("created_at", "updated_at", "effective_at", "anchor"), now)
            stored = stored_pb2.StoredJob(uid=self._next_uid, job=job, sub_app=1, **times)
            self._next_uid += 1
        self.jobs[key] = stored
        await self.define(Put(keys.JOBS + key, stored.SerializeToString()))
        return stored.uid

    async def put_app(self, name, **fields):
        app = from_plain(app_pb2.App, {"name": name, **fields})
        await self.define(
            Put(keys.APPS + name, stored_pb2.StoredApp(app=app, timezone_at=self.now).SerializeToString())
        )

    async def put_calendar(self, name, **fields):
        key, calendar = keys.CALENDARS + name, from_plain(calendar_pb2.Calendar, {"name": name, **fields})
        old = (
            stored_pb2.StoredCalendar.FromString(self.keys.items[key].value)
            if key in self.keys.items
            else None
        )
        await self.define(Put(key, revise_calendar(old, calendar, self.now).SerializeToString()))

    async def delete(self, name):
        del self.jobs[f"default/{name}"]
        await self.define(Delete(f"{keys.JOBS}default/{name}"))

    async def define(self, op):
        version = stored_pb2.Version(next_uid=self._next_uid).SerializeToString()
        revision = self.keys.txn({}, [op, Put(keys.VERSION, version)]).revision
        while keys.ROLE in self.keys.items:
            holder = self.holder
            if holder and not holder.dead and holder.desk.standby.catalog.reached >= revision:
                return
            await asyncio.sleep(0.005 if holder and holder.stalled_until < time.monotonic() else 0.2)

    async def call(self, method, request):
        while True:
            if (holder := self.holder) and not holder.dead:
                try:
                    await holder.hop()
                    return await asyncio.wait_for(getattr(holder.desk, method)(request, None), 3)
                except (Unavailable, TimeoutError):
                    pass
            await asyncio.sleep(0.2)

    async def trigger(self, uid, **fields):
        fields.setdefault("request_id", str(self.chance.getrandbits(64)))
        fields.setdefault("trigger", run_pb2.TRIGGER_MANUAL)
        answer = await self.call("OpenRuns", control_pb2.OpenRunsRequest(uid=uid, **fields))
        return RunId(answer.keys[0].uid, answer.keys[0].at, answer.keys[0].seq)

    async def cancel(self, run):
        await self.call(
            "StopRun", control_pb2.StopRunRequest(run=run._asdict(), reason="cancelled by a test")
        )

    async def live(self, uid=0):
        return list(
            (await self.call("ListLiveRuns", control_pb2.ListLiveRunsRequest(uid=uid, limit=5000))).runs
        )

    async def problems(self):
        return (await self.call("Describe", control_pb2.DescribeRequest())).problems

    async def outcome(self, run, within=120):
        deadline = time.monotonic() + within
        while not (found := [record for record in self.records if record.run == run]):
            assert time.monotonic() < deadline, f"{run} is still open: {await self.live(run.uid)}"
            await asyncio.sleep(0.05)
        return found[0]

    async def run(self, name, **fields):
        return await self.outcome(await self.trigger(await self.put(name, **fields)))

    def records_of(self, uid):
        return sorted((record for record in self.records if record.run.uid == uid), key=lambda r: r.run)

    def starts_of(self, uid):
        return [start for start in self.starts if start.run.uid == uid]

    def _archive(self, item):
        if not item.key.startswith(keys.JOURNAL):
            return
        assert keys.position_of(item.key) == self._joiner.position + 1, "a journal position was written twice"
        if not (whole := self._joiner.add(item)):
            return
        entry, done = whole.entry, whole.entry.finished
        self.entries.append(item.value)
        self.notices += entry.notices
        details = {detail.row: detail for detail in done.details}
        for row, uid in enumerate(done.uid):
            self.records.append(
                Record(
                    RunId(uid, done.at[row], done.seq[row]),
                    run_pb2.RunState.Name(done.state[row]).removeprefix("RUN_STATE_").lower(),
                    entry.agents[done.agent[row] - 1].name if done.agent[row] else "",
                    done.at[row] + done.lateness[row],
                    done.duration[row],
                    details.get(row) or journal_pb2.FinishedDetail(),
                    time.monotonic(),
                )
            )
        if self.archiving:
            self.keys.items[keys.ARCHIVED] = item._replace(key=keys.ARCHIVED, value=b"%d" % whole.position)


def simulate(story, seed=0):
    """Runs `story(world)` in a fresh world, in which sweeps are frequent and entries span several parts."""

    async def main(clock):
        world = World(clock, seed)
        await asyncio.wait_for(story(world), 1000)
        for node in (*world.schedulers.values(), *world.agents.values()):
            node.dead = True
        if world.crashes:
            raise world.crashes[0]
        return world

    with (
        patch.object(desk, "caller", lambda: Caller("agent", token_pb2.ROLE_AGENT, frozenset())),
        patch.object(journal, "LEAST_SWEEP_GAP", 40_000),
        patch("tickwell.store.journal.PART_BYTES", 600),
    ):
        return virtual.run(main)


def simulated(story):
    """Makes a test of a story. Further arguments are pytest's."""

    @functools.wraps(story, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
    def test(**arguments):
        simulate(functools.partial(story, **arguments))

    signature = inspect.signature(story)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return test
