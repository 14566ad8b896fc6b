"""A broker's life: a second one, a kill, a stop, and a store that is away or full."""

import asyncio

import grpc

from broker.parts import Api, job, refused
from harness import Cluster, Etcd, async_eventually, eventually
from tickwell.broker import leader
from tickwell.broker.leader import Leadership
from tickwell.broker.status import store_problems
from tickwell.rpc.tasks import cancel
from tickwell.store import keys
from tickwell.store.base import Usage


async def test_one_broker_leads_and_its_duties_move_with_the_lead(etcd_store):
    brokers, on_duty = [Leadership(etcd_store, "postgresql") for _ in range(2)], []

    async def live(broker):
        async def duty():
            on_duty.append(broker)
            try:
                await asyncio.Future()
            finally:
                on_duty.remove(broker)

        await asyncio.gather(broker.run(), broker.while_leading(duty))

    lives = {broker: asyncio.create_task(live(broker)) for broker in brokers}
    try:
        await async_eventually(lambda: on_duty and brokers[0].count == 2)
        (first,) = on_duty
        await etcd_store.revoke(first.lease)
        await async_eventually(lambda: on_duty == [each for each in brokers if each is not first])
        await cancel({lives[on_duty[0]]})
        await async_eventually(lambda: on_duty == [first])
    finally:
        await cancel(set(lives.values()))


async def test_a_second_broker_on_sqlite_is_refused(etcd_store, monkeypatch):
    monkeypatch.setattr(leader, "_RIVAL_SECONDS", 0.1)
    first = Leadership(etcd_store, "sqlite")
    life = asyncio.create_task(first.run())
    try:
        await first.admitted.wait()
        with refused("SECOND_BROKER") as seen:
            await Leadership(etcd_store, "sqlite").run()
        assert "postgresql://" in seen.error.message and not life.done()
    finally:
        await cancel({life})


def test_status_warns_before_the_store_is_full():
    def reasons(in_use, full=False):
        return [problem.reason for problem in store_problems("etcd", Usage(100, in_use, 100, full))]

    assert (reasons(80), reasons(81), reasons(5, True)) == ([], ["STORE_NEARLY_FULL"], ["STORE_FULL"])


def test_a_broker_outlives_a_kill_a_full_store_and_an_outage(tmp_path):
    etcd = Etcd(tmp_path / "etcd", flags=["--quota-backend-bytes", str(3 * 1024 * 1024)])
    with etcd, Cluster(tmp_path / "cluster", etcd) as cluster:
        api = Api(cluster.start(schedulers=0, agents=0))
        assert api.problems() == {"NO_SCHEDULER", "NO_AGENT"}
        api.PutJob(job=job("a/x"))
        broker = cluster.brokers[0]
        broker.kill()
        broker.start()
        eventually(lambda: api.names() == ["a/x"], ignore=grpc.RpcError)

        # With no scheduler, nothing compacts the old values away.
        with refused("STORE_FULL"):
            for number in range(1000):
                api.PutJob(job=job("a/x", params=[number, "x" * 60_000]))
        eventually(lambda: api.PutJob(job=job("a/y")), ignore=grpc.RpcError)

        etcd.members[0].freeze()
        try:
            status = api.GetStatus()
        finally:
            etcd.members[0].thaw()
        assert status.jobs == 2 and "STORE_UNAVAILABLE" in [problem.reason for problem in status.problems]

        assert broker.stop() == 0 and "Traceback" not in broker.log()
        assert not cluster.with_store(lambda store: store.range(keys.LEADING_BROKER)).items
