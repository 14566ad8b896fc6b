import asyncio
import re
import sqlite3
import sys
from contextlib import asynccontextmanager, closing

import pytest

from harness import Process
from tickwell.model.errors import FailedPrecondition
from tickwell.store import versions
from tickwell.store.base import Compacted, Delete, Put, StoreFull
from tickwell.store.disk import FORMAT
from tickwell.store.open import StoreOptions, open_store

WRITER = """
import asyncio, itertools, pathlib, sys
from tickwell.store.base import Put
from tickwell.store.open import StoreOptions, open_store

async def main():
    store = await open_store(StoreOptions(path=pathlib.Path(sys.argv[1])))
    await store.txn({}, [Put("leased", b"earlier")])
    await store.txn({}, [Put("leased", b"", await store.grant(60))])
    for n in itertools.count():
        outcome = await store.txn({}, [Put("a", b"%d" % n), Put("b", b"%d" % n)])
        print(f"wrote {n} at {outcome.revision}.", flush=True)

asyncio.run(main())
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@asynccontextmanager
async def opened(path, **options):
    store = await open_store(StoreOptions(path=path, **options))
    try:
        yield store
    finally:
        await store.close()


async def test_acknowledged_writes_survive_a_kill_and_leased_keys_do_not(path):
    with Process("writer", [sys.executable, "-c", WRITER, path], path.with_name("writer.log")) as writer:
        writer.wait_for("wrote 30 ")
        with pytest.raises(FailedPrecondition, match="in use by another process"):
            await open_store(StoreOptions(path=path))
        writer.kill()
        number, revision = map(int, re.findall(r"wrote (\d+) at (\d+)\.", writer.log())[-1])
    async with opened(path) as store:
        page = await store.range("a", "z")
        a, b = page.items
        assert int(a.value) == int(b.value) >= number
        assert page.revision > a.revision >= revision
    assert path.stat().st_mode & 0o077 == 0


async def test_a_write_whose_caller_is_cancelled_reaches_memory_and_disk_alike(path):
    async with opened(path) as store:
        writing = asyncio.create_task(store.txn({}, [Put("a", b"v")]))
        await asyncio.sleep(0)
        writing.cancel()
        assert not (await store.txn({"a": 0})).succeeded
    async with opened(path) as store:
        assert (await store.range("a")).items


async def test_a_full_store_refuses_puts_and_a_deletion_shrinks_the_file(path):
    async with opened(path, quota=5_000_000) as store:
        for n in range(4):
            await store.txn({}, [Put(f"k/{n}", bytes(1_000_000))])
        with pytest.raises(StoreFull, match="delete jobs"):
            await store.txn({}, [Put("k/4", bytes(1_000_000))])
        assert (await store.usage()).full
        assert not await store.reclaim()
        await store.txn({}, [Delete("k/", "k0")])
        assert await store.reclaim()
        await store.txn({}, [Put("small", b"")])
    assert path.stat().st_size < 100_000
    async with opened(path) as store:
        assert [item.key for item in (await store.range("a", "z")).items] == ["small"]


async def test_a_newer_or_damaged_file_is_refused_and_left_alone(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    for content, remedy in (
        (path.read_bytes(), "upgrade Tickwell"),
        (b"no database" * 100, "restore a backup"),
    ):
        path.write_bytes(content)
        with pytest.raises(FailedPrecondition, match=remedy):
            await open_store(StoreOptions(path=path))
        assert path.read_bytes() == content


def test_the_past_is_bounded_even_if_nothing_compacts():
    contents, value = versions.Versions([], 1), bytes(1024 * 1024)
    for _ in range(300):
        contents.apply(contents.plan([Put("a", value)]))
    assert (
        versions.KEPT_REVISIONS <= contents.revision - contents.compacted <= versions.PAST_BYTES // len(value)
    )
    with pytest.raises(Compacted):
        contents.since("a", 2)
