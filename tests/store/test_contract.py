"""What both stores promise."""

import asyncio
import random
from contextlib import aclosing

import pytest

from harness import async_eventually
from tickwell.internal.v1.stored_pb2 import Cluster
from tickwell.model.errors import FailedPrecondition, InvalidArgument, LimitExceeded, Unavailable
from tickwell.store import keys
from tickwell.store.base import (
    MAX_COMPARES,
    MAX_OPS,
    MAX_REQUEST_BYTES,
    Compacted,
    Delete,
    Item,
    LeaseGone,
    Put,
)
from tickwell.store.cluster import FORMAT, await_new_generation, join
from tickwell.store.lease import Lease


async def put(store, key, value=b"v", lease=0):
    return (await store.txn({}, [Put(key, value, lease)])).revision


async def watched(store, prefix, after, count):
    batches = []
    async with asyncio.timeout(20), aclosing(store.watch(prefix, after)) as changes:
        async for batch in changes:
            batches.append(batch)
            if sum(map(len, batches)) >= count:
                break
    return batches


async def test_a_range_is_ordered_bounded_and_limited(store):
    written = await store.txn({}, [Put(key, b"") for key in ("b/2", "a", "b/1", "b/é", "c")])
    page = await store.range("b/", keys.end_of("b/"), limit=2)
    assert page == (
        [Item("b/1", b"", written.revision), Item("b/2", b"", written.revision)],
        written.revision,
        True,
    )
    assert not (await store.range("b/", keys.end_of("b/"), limit=3)).more
    assert [item.key for item in (await store.range("a", "c")).items] == ["a", "b/1", "b/2", "b/é"]
    assert (await store.range("b/")).items == []


async def test_a_failed_compare_writes_nothing_and_reports_the_compared_keys(store):
    revision = await put(store, "a", b"old")
    outcome = await store.txn({"a": 0, "absent": 0}, [Put("b", b"")])
    assert outcome == (False, revision, {"a": Item("a", b"old", revision)})
    assert await store.txn({"a": revision, "b": 0}, [Put("b", b"")]) == (True, revision + 1, {})


async def test_a_transaction_that_changes_nothing_makes_no_revision(store):
    revision = await put(store, "a")
    assert (await store.txn({"a": revision})).revision == revision
    assert (await store.txn({}, [Delete("absent"), Delete("x", "y")])).revision == revision


async def test_one_of_many_racing_writers_wins(store):
    outcomes = await asyncio.gather(*(store.txn({"a": 0}, [Put("a", b"%d" % n)]) for n in range(20)))
    [winner] = [n for n, outcome in enumerate(outcomes) if outcome.succeeded]
    assert (await store.range("a")).items[0].value == b"%d" % winner


async def test_limits_hold_just_past_their_edges(store):
    ops = [Put(f"k{n}", b"") for n in range(MAX_OPS + 1)]
    absent = {f"c{n}": 0 for n in range(MAX_COMPARES)}
    assert (await store.txn(absent, ops[:-1])).succeeded
    with pytest.raises(LimitExceeded):
        await store.txn({}, ops)
    with pytest.raises(LimitExceeded):
        await store.txn(absent | {"more": 0})
    assert await put(store, "large", bytes(MAX_REQUEST_BYTES - 1024))
    for size in (MAX_REQUEST_BYTES + 1, 2 * MAX_REQUEST_BYTES):
        with pytest.raises(LimitExceeded):
            await put(store, "large", bytes(size))


@pytest.mark.parametrize("other", [Put("b", b""), Delete("b"), Delete("a", "c")])
async def test_a_key_cannot_be_written_twice_in_one_transaction(store, other):
    with pytest.raises(InvalidArgument):
        await store.txn({}, [other, Put("b", b"")])


async def test_random_writes_agree_with_a_dict_at_every_revision_and_in_a_watch(store):
    rng, names = random.Random(7), [f"k/{n:02}" for n in range(20)]
    start = await put(store, "other")
    state, states, changes = {}, {}, []
    for _ in range(80):
        low, high, written = sorted(rng.sample(names, 3))
        ops = rng.choice([[Delete(low)], [Delete(low, high)], [Put(low, b""), Put(high, b"")]])
        ops.append(Put(written, rng.randbytes(4)))
        revision = (await store.txn({}, ops)).revision
        for op in ops:
            if isinstance(op, Put):
                changes.append(Item(op.key, op.value, revision))
                state[op.key] = changes[-1]
            else:
                for key in sorted(key for key in state if key == op.key or op.key < key < op.end):
                    changes.append(Item(key, None, revision))
                    del state[key]
        states[revision] = sorted(state.values())
    for revision, items in states.items():
        assert await store.range("k/", "k0", limit=5, revision=revision) == (
            items[:5],
            revision,
            len(items) > 5,
        )
    assert [item for batch in await watched(store, "k/", start, len(changes)) for item in batch] == changes


async def test_a_watch_past_4_mb_splits_no_revision(store):
    start = await put(store, "other")
    for n in range(6):
        await store.txn({}, [Put(f"k/{n}/{part}", bytes(300_000)) for part in range(4)])
    batches = await watched(store, "k/", start, 24)
    assert sum(map(len, batches)) == 24
    assert all(len(batch) % 4 == 0 for batch in batches)


async def test_compacted_and_future_revisions_are_refused(store):
    first, second = await put(store, "a"), await put(store, "a")
    await store.compact(second)
    await store.compact(first)
    assert (await store.range("a", revision=second)).items
    for revision in (first, second + 1000):
        with pytest.raises(Compacted):
            await store.range("a", revision=revision)
        with pytest.raises(Compacted):
            await watched(store, "a", revision, 1)


async def test_revoking_a_lease_deletes_the_keys_that_are_still_under_it(store):
    lease = await store.grant(60)
    await put(store, "k/leased", lease=lease)
    await put(store, "k/freed", lease=lease)
    revision = await put(store, "k/freed")
    assert await store.renew(lease)
    await store.revoke(lease)
    await store.revoke(lease)
    assert await watched(store, "k/", revision, 1) == [[Item("k/leased", None, revision + 1)]]
    assert not await store.renew(lease)
    with pytest.raises(LeaseGone):
        await put(store, "k/late", lease=lease)


async def test_a_lease_expires_unless_it_is_kept_and_its_keeper_learns_of_its_loss(store):
    async with Lease(store, 2) as kept, Lease(store, 2) as revoked:
        await put(store, "kept", lease=kept.id)
        revision = await put(store, "neglected", lease=await store.grant(2))
        await store.revoke(revoked.id)
        assert (await watched(store, "neglected", revision, 1))[0][0].value is None
        await async_eventually(revoked.lost.is_set)
        assert (await store.range("kept")).items
        assert not kept.lost.is_set()
    assert not (await store.range("kept")).items


async def test_usage_of_a_store_with_room(store):
    await put(store, "a")
    usage = await store.usage()
    assert 0 < usage.in_use <= usage.size < usage.quota == 2 * 1024**3
    assert not usage.full
    assert await store.reclaim()


async def test_closing_ends_watches_and_calls_as_unavailable(store):
    watch = store.watch("a", await put(store, "a") - 1)
    await anext(watch)
    waiting = asyncio.ensure_future(anext(watch))
    await store.close()
    for call in (waiting, store.range("a"), put(store, "a")):
        with pytest.raises(Unavailable):
            await call


async def test_services_that_start_together_join_one_cluster(store):
    first, *others = await asyncio.gather(*(join(store) for _ in range(4)))
    assert first.generation and first.secret
    assert all(other == first for other in others)


async def test_a_newer_format_is_refused(store):
    await put(store, keys.CLUSTER, Cluster(format=FORMAT + 1).SerializeToString())
    with pytest.raises(FailedPrecondition, match="upgrade Tickwell"):
        await join(store)


@pytest.mark.parametrize("change", [Cluster(restoring=True), Cluster(generation="next")])
async def test_a_restore_ends_the_generation(store, change):
    cluster = await join(store)
    waiting = asyncio.create_task(await_new_generation(store, cluster.generation))
    await put(store, keys.CLUSTER, cluster.SerializeToString())
    assert not (await asyncio.wait([waiting], timeout=0.05))[0]
    cluster.MergeFrom(change)
    await put(store, keys.CLUSTER, cluster.SerializeToString())
    await asyncio.wait_for(waiting, 20)
