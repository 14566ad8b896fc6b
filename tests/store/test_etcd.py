"""What only etcd can do to us: lose members, demand credentials and fill up."""

import asyncio
import dataclasses

import pytest
from aetcd import rpc

from harness import Authority, Etcd, async_eventually, free_port
from tickwell.model.errors import FailedPrecondition, InvalidArgument, Unavailable
from tickwell.store import etcd as etcd_store
from tickwell.store.base import Put, StoreFull
from tickwell.store.lease import Lease
from tickwell.store.mirror import Mirror
from tickwell.store.open import StoreOptions, open_store

MIB = 1024 * 1024


@pytest.fixture
async def connect():
    stores = []

    async def opened(options):
        stores.append(await open_store(options))
        return stores[-1]

    yield opened
    for store in stores:
        await store.close()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(etcd_store, "OPEN_SECONDS", 0)


async def test_an_unreachable_etcd_is_one_clear_line(impatient):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=rf"^etcd does not answer \({url}: .*refused.*--etcd names it$"):
        await open_store(StoreOptions(etcd=[url]))


@pytest.mark.parametrize(
    "url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port", "127.0.0.1/v3", "a:b@127.0.0.1"]
)
async def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidArgument, match=r"^--etcd: "):
        await open_store(StoreOptions(etcd=[url]))


async def test_clusters_whose_prefixes_begin_alike_share_no_keys(quiet_etcd, connect):
    short, long = [await connect(quiet_etcd.options(prefix)) for prefix in ("/team", "/team2")]
    await long.txn({}, [Put("a", b"")])
    assert (await short.range("\0", "~")).items == []


async def test_calls_watches_and_leases_leave_a_frozen_and_then_a_dead_member(etcd_trio, connect):
    leader = etcd_trio.leader()
    first, second = (member for member in etcd_trio.members if member is not leader)
    options = etcd_trio.options(etcd=[first.url, second.url, leader.url])
    # The watcher makes no calls of its own, so no deadline tells it that its member is silent.
    watcher, keeper, writer = [await connect(options) for _ in range(3)]
    copy = Mirror(watcher, "k/")
    running = asyncio.create_task(copy.run())

    async def arrives(key):
        await async_eventually(lambda: writer.txn({}, [Put(key, b"")]))
        await async_eventually(lambda: key in copy.items)

    async with Lease(keeper, 4) as lease:
        await copy.ready()
        await arrives("k/before")
        first.freeze()
        await arrives("k/frozen")
        first.thaw()
        second.kill()
        await arrives("k/dead")
        assert await keeper.renew(lease.id)
        assert not lease.lost.is_set()
    running.cancel()


async def test_a_watch_ends_and_a_lease_is_given_up_when_the_quorum_is_lost(tmp_path, connect):
    with Etcd(tmp_path, members=2, flags=["--heartbeat-interval=30", "--election-timeout=300"]) as pair:
        store = await connect(pair.options(etcd=pair.urls[:1]))
        async with Lease(store, 2) as lease:
            watch = store.watch("a", (await store.txn({}, [Put("a", b"")])).revision - 1)
            await anext(watch)
            pair.members[1].kill()
            with pytest.raises(Unavailable):
                await asyncio.wait_for(anext(watch), 20)
            await async_eventually(lease.lost.is_set)


async def test_client_certificates(tmp_path, authority, connect, impatient):
    stranger = Authority(tmp_path / "stranger")
    with Etcd(tmp_path, tls=authority, flags=[f"--quota-backend-bytes={64 * MIB}"]) as server:
        store = await connect(server.options())
        assert (await store.txn({}, [Put("a", b"")])).succeeded
        assert (await store.usage()).quota == 64 * MIB
        for wrong in (
            {"etcd_cert": None, "etcd_key": None},
            {"etcd_cert": stranger.cert, "etcd_key": stranger.key},
            {"etcd_ca": stranger.ca},
        ):
            with pytest.raises(Unavailable):
                await open_store(server.options(**wrong))
        with pytest.raises(InvalidArgument, match="write https://"):
            await open_store(server.options(etcd=[f"http://{server.members[0].address}"]))


async def test_a_password_and_a_new_login_on_every_kind_of_call(tmp_path, connect):
    with Etcd(tmp_path, flags=["--bcrypt-cost=4"]) as server, server.members[0].channel() as channel:
        options = server.require_password(server.options())
        store, auth = await connect(options), rpc.AuthStub(channel)
        login = auth.Authenticate(rpc.AuthenticateRequest(name="root", password=options.etcd_password))
        revision = (await store.txn({}, [Put("a", b"")])).revision
        lease = await store.grant(60)

        async def compact():
            try:
                await store.compact(revision)
            except FailedPrecondition as error:  # Later releases know the user, but let only root compact.
                assert "(permission denied)" in str(error)

        for call in (
            lambda: store.range("a"),
            lambda: anext(store.watch("a", revision - 1)),
            lambda: store.txn({}, [Put("b", b"", lease)]),
            lambda: store.grant(60),
            lambda: store.renew(lease),
            lambda: store.revoke(lease),
            compact,
            store.usage,
        ):
            # Setting a password ends that user's logins, as their expiry would.
            change = rpc.AuthUserChangePasswordRequest(name=options.etcd_user, password=options.etcd_password)
            auth.UserChangePassword(change, metadata=[("token", login.token)])
            await call()
        assert [item.key for item in (await store.range("a", "z")).items] == ["a"]
        for wrong in (
            {"etcd_password": "wrong"},
            {"etcd_user": "", "etcd_password": ""},
            {"prefix": "/other"},
        ):
            with pytest.raises(FailedPrecondition, match="check --etcd-user"):
                await open_store(dataclasses.replace(options, **wrong))


async def test_a_full_etcd_says_so_and_is_reclaimed(tmp_path, connect):
    with Etcd(tmp_path, flags=[f"--quota-backend-bytes={8 * MIB}"]) as server:
        store = await connect(server.options())
        with pytest.raises(StoreFull, match="--quota-backend-bytes"):
            while True:
                await store.txn({}, [Put("a", bytes(MIB))])
        with pytest.raises(StoreFull):
            await store.grant(4)
        usage = await store.usage()
        assert usage.full and usage.quota == 8 * MIB
        assert await store.reclaim()
        assert not (await store.usage()).full
        assert await store.grant(4)
        assert (await (await connect(server.options(quota=123))).usage()).quota == 123


async def test_an_etcd_full_of_live_keys_is_reclaimed_once_they_are_deleted(tmp_path, connect):
    with Etcd(tmp_path, flags=[f"--quota-backend-bytes={8 * MIB}"]) as server:
        store = await connect(server.options("/full/"))
        # The first alarm may come while pages that it has freed make up part of the size.
        for attempt in range(8):
            with pytest.raises(StoreFull):
                for n in range(1000):
                    await store.txn({}, [Put(f"k/{attempt}-{n}", bytes(MIB))])
            if not await store.reclaim():
                break
        assert (await store.usage()).full
        server.delete("/full/k/")
        assert await store.reclaim()
        assert (await store.txn({}, [Put("a", b"")])).succeeded
