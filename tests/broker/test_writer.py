"""The writer on real stores: several brokers, lost answers, large batches."""

import asyncio
from functools import partial

import pytest

from broker.parts import ADMIN, core, job, refused
from tickwell.broker.edits import apps, jobs
from tickwell.internal.v1.stored_pb2 import Cluster
from tickwell.model import limits
from tickwell.model.errors import Unavailable
from tickwell.store import keys
from tickwell.store.base import Put
from tickwell.v1.app_pb2 import App


@pytest.fixture(params=["etcd", "embedded"])
def store(request):
    return request.getfixturevalue(f"{request.param}_store")


def create(broker, key):
    return broker.writer.write(lambda draft: jobs.create_job(draft, job(key), ADMIN, ""))


def put(draft, each):
    return jobs.put_job(draft, each, ADMIN)[1]


class Lossy:
    """A link to a real store that loses the answer to its next transaction, while `meanwhile` runs."""

    def __init__(self, store):
        self._store = store
        self.lands = True
        self.meanwhile = None

    def __getattr__(self, name):
        return getattr(self._store, name)

    async def txn(self, expect, ops=()):
        meanwhile, self.meanwhile = self.meanwhile, None
        if meanwhile is None:
            return await self._store.txn(expect, ops)
        if self.lands:
            await self._store.txn(expect, ops)
        await meanwhile()
        raise Unavailable("no answer")


async def test_two_brokers_give_out_each_uid_and_place_once(store):
    async with core(store) as one, core(store) as two:
        await one.writer.write(
            lambda d: apps.put_app(d, App(name="a", jobs_per_sub_app=50, max_jobs=390), ADMIN)
        )
        before = one.catalog.revision
        calls = [create(broker, f"a/j{number}") for number in range(400) for broker in (one, two)]
        results = await asyncio.gather(*calls, return_exceptions=True)
        made = [each for each in results if not isinstance(each, Exception)]
        assert {each.reason for each in results if isinstance(each, Exception)} == {"JOB_EXISTS", "APP_FULL"}
        assert sorted(each.uid for each in made) == list(range(1, 391))
        for broker in (one, two):
            await broker.catalog.fresh()
            assert sorted(map(len, broker.catalog.jobs.apps["a"].sub_apps.values())) == [40] + [50] * 7
        written = await store.range(keys.JOBS, keys.end_of(keys.JOBS))
        assert len({item.revision for item in written.items}) < 20 and one.catalog.revision > before


async def test_a_read_and_a_refusal_see_what_another_broker_acknowledged(store):
    async with core(store) as one, core(store) as two:
        for number in range(10):
            key = f"a/j{number}"
            await create(one, key)
            assert await two.writer.write(partial(jobs.delete_job, key=key)) == "delete"
            await one.catalog.fresh()
            assert one.catalog.job(key) is None


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("overtakers", [0, 3])
async def test_a_write_whose_answer_is_lost_happens_once(store, lands, overtakers):
    link = Lossy(store)
    async with core(link) as one, core(store) as two:

        async def others_write():
            for number in range(overtakers):
                await create(two, f"b/j{number}")

        await create(one, "a/first")
        link.lands, link.meanwhile = lands, others_write
        made = await create(one, "a/second")
        assert made.uid == (2 if lands else 2 + overtakers)
        await two.catalog.fresh()
        assert two.catalog.job("a/second") == made and two.catalog.job_count == 2 + overtakers


async def test_a_batch_is_cut_by_keys_and_by_bytes_and_lets_single_calls_pass(store):
    batch = [job(f"big/j{number}", params="x" * 60_000) for number in range(40)]
    batch += [job(f"app{number}/j") for number in range(300)]
    async with core(store) as broker:
        await create(broker, "a/first")
        written, single = await asyncio.gather(
            broker.writer.write_each(put, batch), create(broker, "a/single")
        )
        assert len(written) == 340 and single.uid < written[-1].uid
    async with core(store) as restarted:
        assert (restarted.catalog.job_count, len(restarted.catalog.apps)) == (342, 302)


async def test_a_restore_fences_the_writer(store):
    async with core(store) as broker:
        await create(broker, "a/before")
        for restoring, reason in ((True, "RESTORING"), (False, "RESTORED")):
            cluster = Cluster(format=1, generation="new", restoring=restoring)
            await store.txn({}, [Put(keys.CLUSTER, cluster.SerializeToString())])
            with refused(reason):
                await create(broker, "a/after")
        assert broker.catalog.job_count == 1


async def test_waiting_writes_are_bounded(embedded_store, monkeypatch):
    monkeypatch.setattr(limits, "PENDING_WRITES", 3)
    async with core(embedded_store) as broker:
        results = await asyncio.gather(*(create(broker, f"a/j{n}") for n in range(4)), return_exceptions=True)
    assert [getattr(each, "reason", "") for each in results] == ["", "", "", "TOO_MANY_WRITES"]
