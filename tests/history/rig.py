"""A broker's history and alerts in this process, on a real store whose journal is written by hand."""

import asyncio
import contextlib
from typing import NamedTuple

from harness import async_eventually
from tickwell.broker.alerts import Alerts
from tickwell.broker.api.alerts import AlertServicer
from tickwell.broker.api.runs import RunServicer
from tickwell.broker.catalog import Catalog
from tickwell.broker.context import Broker
from tickwell.broker.history import History
from tickwell.broker.holder import Holder
from tickwell.broker.leader import Leadership, cancel
from tickwell.broker.options import BrokerOptions
from tickwell.internal.v1.journal_pb2 import Entry, Head
from tickwell.internal.v1.stored_pb2 import StoredJob, Version
from tickwell.model import runs
from tickwell.model.codec import from_plain
from tickwell.model.times import now_ms
from tickwell.rpc.access import Caller, current_caller
from tickwell.store import journal, keys
from tickwell.store.base import MAX_OPS, Delete, Put
from tickwell.store.cluster import join
from tickwell.store.mirror import mirror
from tickwell.v1.alert_pb2 import Channel, ListAlertsRequest
from tickwell.v1.job_pb2 import Job
from tickwell.v1.run_service_pb2 import GetRunRequest, ListRunsRequest
from tickwell.v1.token_pb2 import ROLE_ADMIN

ADMIN = Caller("root", ROLE_ADMIN)


class Ended(NamedTuple):
    """A finished run. `detail` holds the fields of its FinishedDetail."""

    uid: int
    at: int
    state: int = runs.SUCCEEDED
    seq: int = 0
    lateness: int = 0
    duration: int = 0
    has_output: bool = False
    detail: dict | None = None

    @property
    def id(self):
        return runs.RunId(self.uid, self.at, self.seq)


def entry_of(ended, server="s1", **fields):
    entry = Entry(time=now_ms(), **fields)
    entry.agents.add(name=server)
    for name in ("uid", "at", "seq", "state", "lateness", "duration", "has_output"):
        getattr(entry.finished, name).extend(getattr(run, name) for run in ended)
    entry.finished.agent.extend([1] * len(ended))
    for row, run in enumerate(ended):
        if run.detail:
            entry.finished.details.add(row=row, **run.detail)
    return entry


class Stage:
    """Plays the parts of the scheduler and of whoever defines jobs."""

    def __init__(self, store):
        self.store, self.position, self.next_uid = store, 0, 1

    async def define(self, changes):
        changes = list(changes)
        for start in range(0, len(changes), MAX_OPS - 1):
            version = Put(keys.VERSION, Version(next_uid=self.next_uid).SerializeToString())
            await self.store.txn({}, [*changes[start : start + MAX_OPS - 1], version])

    async def jobs(self, names, uid=0, **fields):
        """Defines jobs by APP/NAME under consecutive uids, new ones by default, and returns those."""
        first, puts = uid or self.next_uid, []
        stored = StoredJob(job=from_plain(Job, {"handler": "work", **fields}), sub_app=1)
        for stored.uid, key in enumerate(names, first):
            stored.job.app, stored.job.name = key.split("/")
            puts.append(Put(keys.JOBS + key, stored.SerializeToString()))
        self.next_uid = max(self.next_uid, first + len(puts))
        await self.define(puts)
        return range(first, first + len(puts))

    async def job(self, key, uid=0, **fields):
        return (await self.jobs([key], uid, **fields))[0]

    async def delete(self, key):
        await self.define([Delete(keys.JOBS + key)])

    async def channel(self, name, url):
        await self.define([Put(keys.CHANNELS + name, Channel(name=name, url=url).SerializeToString())])

    async def commit(self, entry):
        for part in journal.parts(entry.SerializeToString()):
            self.position += 1
            head = Head(position=self.position, whole=self.position).SerializeToString()
            await self.store.txn({}, [Put(keys.journal(self.position), part), Put(keys.HEAD, head)])
        return self.position

    async def finish(self, *ended, **fields):
        return await self.commit(entry_of(ended, **fields))

    async def truncate(self):
        await self.store.txn({}, [Delete(keys.JOURNAL, keys.end_of(keys.JOURNAL))])


class Rig:
    def __init__(self, broker, stage):
        self.broker, self.history, self.stage = broker, broker.history, stage
        self.runs, self.alerts = RunServicer(broker), AlertServicer(broker)

    async def finish(self, *ended, **fields):
        """Returns once the runs are archived."""
        await self.broker.catalog.fresh()
        assert await self.history.reach(await self.stage.finish(*ended, **fields))

    async def stats(self, key):
        await self.broker.catalog.fresh()
        return await self.history.stats(self.broker.catalog.job(key))

    async def recent_states(self, *keys):
        await self.broker.catalog.fresh()
        return await self.history.recent_states([self.broker.catalog.job(key) for key in keys])

    async def get(self, run, caller=ADMIN):
        current_caller.set(caller)
        return await self.runs.GetRun(GetRunRequest(id=str(run)), None)

    async def page(self, caller=ADMIN, **request):
        current_caller.set(caller)
        return await self.runs.ListRuns(ListRunsRequest(**request), None)

    async def listed(self, caller=ADMIN, **request):
        """The runs of every page."""
        found = [(page := await self.page(caller, **request))]
        while page.next_page_token:
            found.append(page := await self.page(caller, page_token=page.next_page_token, **request))
        return [run for page in found for run in page.runs]

    async def raised(self, caller=ADMIN, **request):
        current_caller.set(caller)
        return await self.alerts.ListAlerts(ListAlertsRequest(**request), None)

    async def problems(self):
        return {problem.reason for problem in (await self.history.report((), False)).problems}


@contextlib.asynccontextmanager
async def running(stage, address, **options):
    store, options = stage.store, BrokerOptions(history=address, **options)
    cluster, catalog = await join(store), Catalog(store)
    holder = Holder(store, cluster, catalog, options.tls)
    leadership = Leadership(store, options.history_kind)
    broker = Broker(options, store, cluster, catalog, None, holder, leadership, None)
    async with contextlib.AsyncExitStack() as stack:

        def start(*parts):
            stack.push_async_callback(cancel, {asyncio.create_task(part) for part in parts})

        start(mirror(store, keys.DEFINITIONS, catalog), holder.run(), leadership.run())
        await catalog.ready()
        broker.history = History(broker)
        broker.alerts = Alerts(broker)
        stack.push_async_callback(broker.history.close)
        await broker.history.open()
        start(broker.history.run(), broker.alerts.run())
        await async_eventually(lambda: broker.history.progress.archiving, 120)
        assert await broker.history.reach(stage.position)
        yield Rig(broker, stage)
