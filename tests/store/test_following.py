"""Mirrors and the journal's reader, on both stores."""

import asyncio
import random
from contextlib import aclosing

from tickwell.internal.v1.journal_pb2 import Entry, Notice, Part
from tickwell.store import keys
from tickwell.store.base import MAX_OPS, Delete, Put
from tickwell.store.journal import PART_BYTES, follow, parts
from tickwell.store.mirror import PAGE_BYTES, Mirror, pages


async def write(store, ops, each=MAX_OPS):
    for start in range(0, len(ops), each):
        outcome = await store.txn({}, ops[start : start + each])
    return outcome.revision


async def append(store, position, encoded):
    await write(store, [Put(keys.journal(position + n), part) for n, part in enumerate(encoded)], each=1)


def entry(time, size=0):
    return parts(Entry(time=time, notices=[Notice(message="x" * size)]).SerializeToString())


async def take(records):
    record = await asyncio.wait_for(anext(records), 20)
    return record.entry.time, record.first, record.position, record.gap


async def test_pages_give_each_key_once_as_of_one_revision(store):
    rng = random.Random(3)
    names = sorted({"k/" + "".join(rng.choices("ab/0é", k=rng.randrange(9))) for _ in range(1500)})
    revision = await write(store, [Put(key, b"") for key in ("k", "k0", *names)])
    seen = []
    async for page in pages(store, "k/", most=40):
        assert page.revision == revision
        seen += [item.key for item in page.items]
        await store.txn({}, [Delete(rng.choice(names)), Put(f"k/é{len(seen)}new", b"")])
    assert seen == names


async def test_pages_of_large_values_hold_fewer_keys(store):
    await write(store, [Put(f"k/{n * 7919 % 1000:03}", bytes(100_000)) for n in range(150)], each=10)
    sizes = [sum(len(item.value) for item in page.items) async for page in pages(store, "k/")]
    assert sum(sizes) == 150 * 100_000
    assert max(sizes) <= PAGE_BYTES


async def test_a_mirror_follows_changes_and_a_new_listing_drops_what_has_gone(store):
    await write(store, [Put(f"k/{n:04}", b"") for n in range(2000)])
    copy = Mirror(store, "k/")
    running = asyncio.create_task(copy.run())
    await copy.ready()
    assert len(copy.items) == 2000
    await copy.reached(await write(store, [Delete("k/0000", "k/1000")]))
    assert len(copy.items) == 1000

    running.cancel()
    revision = await write(store, [Delete("k/1000", "k/1500")])
    running = asyncio.create_task(copy.run())
    await copy.reached(revision)
    assert len(copy.items) == 500
    running.cancel()


async def test_the_journal_is_read_whole_from_a_position_and_then_followed(store):
    await append(store, 1, entry(10) + entry(20) + entry(30, 2 * PART_BYTES))
    async with aclosing(follow(store, 1)) as records:
        assert await take(records) == (20, 2, 2, False)
        assert await take(records) == (30, 3, 5, False)
        await append(store, 6, entry(40, PART_BYTES) + parts(b""))
        assert await take(records) == (40, 6, 7, False)
        assert await take(records) == (0, 8, 8, False)


async def test_an_entry_that_a_deposed_holder_left_unfinished_is_no_gap(store):
    await append(store, 1, [Part(index=0, data=b"un").SerializeToString(), *entry(20)])
    async with aclosing(follow(store, 0)) as records:
        assert await take(records) == (20, 2, 2, False)


async def test_truncated_and_unreadable_entries_are_a_gap(store):
    await append(store, 1, entry(10) + entry(20, PART_BYTES) + entry(30) + entry(40) + [b"\xff"] + entry(60))
    await store.txn({}, [Delete(keys.journal(0), keys.journal(3))])
    async with aclosing(follow(store, 0)) as records:
        assert [await take(records) for _ in range(3)] == [
            (30, 4, 4, True),
            (40, 5, 5, False),
            (60, 7, 7, True),
        ]


async def test_the_journal_is_followed_through_a_compaction(store):
    await append(store, 1, entry(10))
    async with aclosing(follow(store, 0)) as records:
        assert await take(records) == (10, 1, 1, False)
        await append(store, 2, entry(20) + entry(30))
        await store.compact((await store.range(keys.HEAD)).revision)
        assert [await take(records) for _ in range(2)] == [(20, 2, 2, False), (30, 3, 3, False)]
