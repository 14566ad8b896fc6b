"""One suite for both databases, from the journal to the answers."""

import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
from sqlalchemy import event, func, select

from harness import async_eventually
from history.rig import ADMIN, Ended, entry_of, running
from tickwell.broker.history import archive, retention, schema, segments
from tickwell.broker.history.archive import Archive, Deposed
from tickwell.broker.history.database import Database
from tickwell.broker.history.jobs import Jobs
from tickwell.broker.history.view import Views, read_state
from tickwell.internal.v1.journal_pb2 import Totals
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model import runs, times
from tickwell.model.errors import FailedPrecondition, InvalidArgument, NotFound
from tickwell.model.times import now_ms, to_timestamp
from tickwell.store import keys
from tickwell.store.base import Put
from tickwell.store.cluster import new_cluster
from tickwell.store.journal import Record
from tickwell.v1.run_pb2 import TRIGGER_BACKFILL, TRIGGER_RETRY

STATES = [runs.SUCCEEDED] * 5 + [*runs.FAILURES, runs.SKIPPED, runs.CANCELLED]


def triple(counts):
    return counts.triggers, counts.successes, counts.failures


def ids(found):
    return [str(run.id) for run in found]


async def rows_in(rig, table):
    return await rig.history.database.read(lambda conn: conn.scalar(select(func.count()).select_from(table)))


async def has_problems(rig, *reasons):
    return await rig.problems() == set(reasons)


async def new_generation(stage):
    cluster, stage.position = new_cluster(), 0
    await stage.truncate()
    await stage.store.txn({}, [Put(keys.CLUSTER, cluster.SerializeToString()), Put(keys.HEAD, b"")])
    return cluster.generation


async def test_every_list_agrees_with_a_naive_one_over_segments_and_a_restart(stage, address, monkeypatch):
    monkeypatch.setattr(retention, "SEGMENT_ROWS", 100)
    monkeypatch.setattr(segments, "BLOCK_ROWS", 16)
    monkeypatch.setattr(archive, "_LOOSE_BATCHES", 3)
    rng, now, ended = random.Random(1), now_ms(), []
    names = [f"{rng.choice('abc')}/j{n}" for n in range(12)]
    name_of = dict(zip(await stage.jobs(names), names, strict=True))
    for _ in range(2):
        async with running(stage, address) as rig:
            for _ in range(12):
                for seq in range(len(ended) + 1, len(ended) + 21):
                    # Many share an instant, and some are backfills of long ago.
                    at = now - rng.choice([0, 0, 0, times.DAY_MS * 400]) + seq // 30
                    detail = {"reason": f"r{seq % 7}"} if seq % 3 else None
                    lateness = now + seq - at
                    ended.append(
                        Ended(rng.choice(list(name_of)), at, rng.choice(STATES), seq, lateness, detail=detail)
                    )
                await rig.finish(*ended[-20:])
                assert (await rig.get(ended[-1].id)).state == ended[-1].state

    async with running(stage, address) as rig:
        assert await rows_in(rig, schema.segments) == 4
        newest = sorted(ended, key=lambda run: (run.at, run.uid, run.seq), reverse=True)
        for request, matches in [
            ({}, lambda run: True),
            ({"app": "b"}, lambda run: name_of[run.uid].startswith("b/")),
            ({"job": names[3]}, lambda run: run.uid == 4),
            ({"states": runs.FAILURES}, lambda run: run.state in runs.FAILURES),
            ({"since": to_timestamp(now + 5)}, lambda run: run.at >= now + 5),
        ]:
            found = await rig.listed(page_size=37, **request)
            assert [(run.id, run.job, run.state, run.reason) for run in found] == [
                (str(run.id), name_of[run.uid], run.state, (run.detail or {}).get("reason", ""))
                for run in filter(matches, newest)
            ]
        for run in rng.sample(ended, 10):
            found = await rig.get(run.id)
            assert (found.id, found.server, found.finished_at) == (
                str(run.id),
                "s1",
                to_timestamp(now + run.seq),
            )
        for uid, name in list(name_of.items())[:4]:
            own, stats = [run for run in ended if run.uid == uid], await rig.stats(name)
            states = [run.state for run in own]
            assert triple(stats.total) == (
                len(own),
                states.count(runs.SUCCEEDED),
                sum(s in runs.FAILURES for s in states),
            )
            assert ids(stats.recent) == ids(own[:-11:-1])
        assert await rig.recent_states(*names) == {
            uid: [run.state for run in ended if run.uid == uid][:-11:-1] for uid in name_of
        }
        assert "no scheduler holds the role" in (await rig.page()).warnings[0]

        async def published():
            return [item.value for item in (await stage.store.range(keys.ARCHIVED)).items] == [b"24"]

        await async_eventually(published)


async def test_days_are_those_of_the_job_s_zone_and_follow_a_change_of_it(stage, sqlite_url):
    def hours_ago(hours, state=runs.SUCCEEDED):
        return Ended(uid, now - hours * times.HOUR_MS, state)

    # Two zones in which it is past 6 and past 9 o'clock. Their names have the sign reversed.
    now, hour = now_ms(), datetime.now(UTC).hour
    early, late = (f"Etc/GMT{12 - (local - hour + 12) % 24:+d}" for local in (6, 9))
    uid = await stage.job("a/j", timezone=early)
    async with running(stage, sqlite_url) as rig:
        await rig.finish(hours_ago(40), hours_ago(8, runs.LOST), hours_ago(1, runs.SKIPPED), hours_ago(0))
        stats = await rig.stats("a/j")
        assert [*map(triple, (stats.today, stats.yesterday, stats.total))] == [
            (2, 1, 0),
            (1, 0, 1),
            (4, 2, 1),
        ]
        assert [(each.name, each.total, each.succeeded) for each in stats.recent[0].levels] == [
            ("work", 1, 1)
        ]

        await stage.job("a/j", uid, timezone=late)
        await rig.finish(hours_ago(8)._replace(seq=1))
        stats = await rig.stats("a/j")
        assert [*map(triple, (stats.today, stats.yesterday))] == [(4, 2, 1), (0, 0, 0)]


async def test_a_deposed_archiver_writes_nothing(stage, address):
    uid = await stage.job("a/j")
    async with running(stage, address) as rig:
        await rig.broker.leadership.stand_down()
        database, jobs, generation = (
            rig.history.database,
            Jobs(rig.broker.catalog),
            rig.broker.cluster.generation,
        )
        await database.archive(lambda: None)  # the broker's own archiver may still be in its last transaction
        old, new = (Archive(database, Views(), jobs, generation) for _ in range(2))
        batch = [Record(1, 1, entry_of([Ended(uid, now_ms())]))]
        with pytest.raises(Deposed):
            old.append(batch, now_ms())
        new.append(batch, now_ms())
        with pytest.raises(Deposed):
            Archive(database, Views(), jobs, "a generation that a restore replaced")
        assert (await rig.stats("a/j")).total.triggers == len(await rig.listed()) == 1


async def test_an_archiver_frozen_in_a_transaction_does_not_block_the_next(stage, schema_url):
    uid = await stage.job("a/j")
    async with running(stage, schema_url) as rig:
        frozen = rig.history.database.sql.engine.connect()
        frozen.execute(schema.state.update().values(position=99))
    await stage.finish(Ended(uid, now_ms()))
    async with running(stage, schema_url) as rig:
        assert len(await rig.listed()) == 1
    frozen.invalidate()


async def test_retention_by_age_leaves_the_records_and_forgets_deleted_jobs(stage, address):
    (kept, gone), now = await stage.jobs(["a/kept", "a/gone"]), now_ms()
    levels = [{"name": "page", "total": 200, "succeeded": 199, "failed": 1}]
    ended = [Ended(kept, now + n, runs.FAILED, detail={"levels": levels}) for n in range(15)]
    async with running(stage, address) as rig:
        await rig.finish(*ended[:12], Ended(gone, now))
        await stage.delete("a/gone")
    async with running(stage, address) as rig:
        assert (await rig.get(Ended(gone, now).id)).job == "a/gone"
    async with running(stage, address, retention_ms=100) as rig:

        async def emptied():
            return not await rig.listed() and await rows_in(rig, schema.names) == 1

        await async_eventually(emptied)
        await rig.finish(*ended[12:])
        stats = await rig.stats("a/kept")
    async with running(stage, address) as rig:
        assert await rig.stats("a/kept") == stats
        assert (triple(stats.total), stats.consecutive_failures) == ((15, 0, 15), 15)
        assert ids(stats.recent) == ids(ended[:-11:-1])
        assert stats.recent[-1].levels[0].succeeded == 199
        assert await rig.recent_states("a/kept") == {kept: [runs.FAILED] * 10}
        assert await rig.recent_states() == {}
        assert (await rig.get(ended[5].id)).state == runs.FAILED
        for dropped in (ended[0], Ended(gone, now)):
            with pytest.raises(NotFound):
                await rig.history.when_archived(dropped.id, 0)
        assert list((await rig.history.export_totals()).uid) == [kept]


async def test_names_of_apps_and_servers_go_with_the_last_run_that_needs_them(stage, address):
    async def names():
        return set(await rig.history.database.read(lambda c: c.scalars(select(schema.labels.c.name)).all()))

    (kept, gone), now = await stage.jobs(["a/j", "customer/j"]), now_ms()
    for n in range(13):
        await stage.finish(Ended(kept, now + n), server=f"pod-{n}")
    await stage.finish(Ended(gone, now), server="customer-pod")
    async with running(stage, address, retention_ms=100) as rig:
        await stage.delete("customer/j")
        recent = [f"pod-{n}" for n in range(12, 2, -1)]

        async def trimmed():
            return await names() == {"a", *recent}

        await async_eventually(trimmed)
        assert [run.server for run in (await rig.stats("a/j")).recent] == recent
    async with running(stage, address) as rig:
        await rig.finish(Ended(await stage.job("customer/j"), now), server="pod-0")
        assert [(run.job, run.server) for run in await rig.listed(app="customer")] == [
            ("customer/j", "pod-0")
        ]
        assert [run.server for run in (await rig.stats("a/j")).recent] == recent


async def test_apps_stay_apart_after_millions_of_names(stage, sqlite_url, monkeypatch):
    monkeypatch.setattr(retention, "SEGMENT_ROWS", 1)
    at, jobs = (now_ms() // 5000 - 4) * 5000, {}
    for app, last_label in {"a": 10, "b": 10 + 2**22, "c": 10 + 2**40}.items():
        async with running(stage, sqlite_url) as rig:
            await rig.finish()
        with closing(sqlite3.connect(rig.history.database.sql.path)) as database, database:
            database.execute(f"UPDATE {schema.state.name} SET labels = ?", [last_label])
        jobs[app] = await stage.job(f"{app}/j")
    async with running(stage, sqlite_url) as rig:
        await rig.finish(*(Ended(uid, at + n) for uid in jobs.values() for n in range(uid)))
        await rig.finish()
        for app, uid in jobs.items():

            async def rates(app=app):
                series = (await rig.history.report([app], True)).series
                return [point.runs_per_second for point in series if point.runs_per_second]

            assert [run.job for run in await rig.listed(app=app)] == [f"{app}/j"] * uid
            assert await rig.recent_states(f"{app}/j") == {uid: [runs.SUCCEEDED] * uid}
            assert await async_eventually(rates) == pytest.approx([uid / 5])


async def test_retention_by_size_frees_the_disk(stage, address, tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "SEGMENT_ROWS", 1)
    uid, now, rng = await stage.job("a/j"), now_ms(), random.Random(1)

    async def on_disk():
        if address.startswith("sqlite"):
            return (tmp_path / "history.db").stat().st_size
        return await rig.history.database.read(
            lambda conn: conn.scalar(select(func.pg_database_size(func.current_database())))
        )

    async with running(stage, address) as rig:
        for n in range(6):
            await rig.finish(Ended(uid, now + n))
            await rig.history.put_outputs(
                "s1", [Output(uid=uid, at=now + n, log=rng.randbytes(10**6))], ADMIN
            )
    async with running(stage, address) as rig:
        full = await on_disk()
    async with running(stage, address, history_bytes=3_000_000) as rig:

        async def freed():
            return len(await rig.listed()) == 2 and await on_disk() < full - 3_000_000

        await async_eventually(freed)
        assert ids(await rig.listed()) == [str(Ended(uid, now + n).id) for n in (5, 4)]
        assert len((await rig.stats("a/j")).recent) == 6
        assert await rig.recent_states("a/j") == {uid: [runs.SUCCEEDED] * 6}


async def test_a_gap_is_shown_and_totals_are_mended_on_top_of_a_restore(stage, address):
    uid, now = await stage.job("a/j"), now_ms()
    async with running(stage, address) as rig:
        await rig.finish(Ended(uid, now), Ended(uid, now + 1, runs.FAILED))
        saved = await rig.history.export_totals()
        await rig.finish(Ended(uid, now + 2))
        await rig.broker.leadership.stand_down()
        await rig.history.import_totals(await new_generation(stage), saved)
    async with running(stage, address) as rig:
        assert triple((await rig.stats("a/j")).total) == (2, 1, 1)
        await rig.finish(Ended(uid, now + 3))
        assert not await rig.problems()

    await stage.finish(Ended(uid, now + 4), Ended(uid, now + 5, runs.SKIPPED))
    await stage.truncate()
    totals = Totals(uid=[uid], successes=[3], failures=[0], others=[1])
    await stage.finish(Ended(uid, now + 6), totals=totals, sweep_done=True)
    await stage.finish(Ended(uid, now + 7))
    for _ in range(2):
        async with running(stage, address) as rig:
            assert triple((await rig.stats("a/j")).total) == (7, 5, 1)
            page = await rig.page()
            assert ids(page.runs) == [str(Ended(uid, now + n).id) for n in (7, 6, 3, 2, 1, 0)]
            assert "history lacks the runs that ended from" in page.warnings[-1]
            assert await rig.problems() == {"HISTORY_GAP"}


async def test_runs_are_not_shown_under_other_jobs_that_a_restore_gave_their_uids(stage, address):
    uid = await stage.job("a/old")
    async with running(stage, address) as rig:
        await rig.finish(Ended(uid, now_ms()))
        await rig.broker.leadership.stand_down()
        await stage.delete("a/old")
        await stage.job("b/new", uid)
        totals = Totals(uid=[uid], successes=[7], failures=[0], others=[0])
        await rig.history.import_totals(await new_generation(stage), totals)
    async with running(stage, address) as rig:
        stats = await rig.stats("b/new")
        assert (stats.total.successes, list(stats.recent), await rig.listed()) == (7, [], [])


async def test_a_journal_that_went_back_is_followed(stage, sqlite_url):
    uid, now = await stage.job("a/j"), now_ms()
    async with running(stage, sqlite_url) as rig:
        for n in range(3):
            await rig.finish(Ended(uid, now + n))
    await stage.truncate()
    stage.position = 0
    await stage.finish()
    async with running(stage, sqlite_url) as rig:
        await rig.finish(Ended(uid, now + 3))
        assert len(await rig.listed()) == 4


async def test_a_store_that_went_back_gives_no_known_uid_to_a_new_job(stage, sqlite_url):
    uid = await stage.job("a/j")
    async with running(stage, sqlite_url) as rig:
        await rig.finish(Ended(uid, now_ms()))
    stage.next_uid = uid
    await stage.delete("a/j")
    async with running(stage, sqlite_url) as rig:
        assert rig.broker.catalog.next_uid == uid + 1


async def test_a_takeover_that_was_cut_short_can_end_on_an_empty_database(stage, address):
    cluster = new_cluster()
    cluster.restoring = cluster.adopting = True
    await stage.store.txn({}, [Put(keys.CLUSTER, cluster.SerializeToString())])
    async with running(stage, address) as rig:
        assert await rig.history.legacy() is None


async def test_another_cluster_s_history_is_not_taken_for_this_one_s(stage, address, tmp_path):
    uid = await stage.job("a/j")
    async with running(stage, address) as rig:
        await rig.finish(Ended(uid, now_ms()))
    await new_generation(stage)
    if address.startswith("sqlite"):
        async with running(stage, address) as fresh:
            assert await fresh.listed() == []
        assert (tmp_path / f"history.db.{rig.broker.cluster.generation}").exists()
    else:
        await stage.store.txn({}, [Put(keys.ARCHIVED, b"0")])
        with pytest.raises(FailedPrecondition, match="history of another cluster"):
            await running(stage, address).__aenter__()


async def test_a_newer_format_is_refused(address):
    database = Database(address)
    await database.open("g", restoring=False)
    await database.write(lambda conn: conn.execute(schema.state.update().values(format=schema.FORMAT + 1)))
    with pytest.raises(FailedPrecondition, match="upgrade Tickwell"):
        await database.open("g", restoring=False)
    await database.close()


@pytest.mark.parametrize("text", ["", "history.db", "sqlite://", "sqlite://x.db", "mysql://ann:hunter2@db/x"])
def test_a_bad_address_is_refused_without_its_password(text):
    with pytest.raises(InvalidArgument, match="write sqlite:///PATH") as refusal:
        Database(text)
    assert "hunter2" not in str(refusal.value)


async def test_a_database_that_is_away_is_a_problem_until_it_is_back(stage, postgres, postgres_url):
    def allow(connections):
        name = postgres_url.rpartition("/")[2]
        with psycopg.connect(postgres.url(), autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS {connections}")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])

    uid = await stage.job("a/j")
    async with running(stage, postgres_url) as rig:
        allow(False)
        await stage.finish(Ended(uid, now_ms()))
        await async_eventually(lambda: has_problems(rig, "HISTORY_DOWN"))
        allow(True)
        assert await rig.history.reach(stage.position)
        assert (len(await rig.listed()), await rig.problems()) == (1, set())


async def test_a_full_disk_is_a_problem_until_there_is_room(stage, sqlite_url):
    uid, pages = await stage.job("a/j"), 1
    async with running(stage, sqlite_url) as rig:
        # SQLite answers this limit with the very error of a full disk.
        @event.listens_for(rig.history.database.sql.engine, "checkout")
        def limit(driver, *_):
            driver.execute(f"PRAGMA max_page_count={pages}")

        await stage.finish(Ended(uid, now_ms(), detail={"params": random.Random(1).randbytes(10**5).hex()}))
        await async_eventually(lambda: has_problems(rig, "HISTORY_FULL"))
        assert (await rig.history.database.read(read_state)).position == 0
        pages = 10**6
        assert await rig.history.reach(stage.position)
        assert ((await rig.stats("a/j")).total.triggers, await rig.problems()) == (1, set())


async def test_the_series_counts_each_app_apart(stage, address):
    (a, b), at = await stage.jobs(["a/j", "b/j"]), (now_ms() // 5000 - 4) * 5000
    async with running(stage, address) as rig:
        on_time = [Ended(a, at + n, lateness=10) for n in range(95)]
        await rig.finish(*on_time, *(Ended(b, at + n, runs.FAILED, lateness=1000) for n in range(5)))

        async def point(apps):
            series = (await rig.history.report(apps, True)).series
            assert len(series) == 180
            return next((each for each in series if each.runs_per_second), None)

        whole, of_b = await async_eventually(lambda: point(())), await point(["b", "unknown"])
    assert (whole.time, whole.runs_per_second, whole.failures_per_second) == (to_timestamp(at), 20, 1)
    assert (whole.lateness_p50_ms, whole.lateness_p99_ms) == pytest.approx((10, 1000), rel=0.06)
    assert (of_b.runs_per_second, of_b.failures_per_second) == (1, 1)


async def test_retries_and_backfills_count_as_runs_but_not_as_late(stage, sqlite_url):
    uid, at = await stage.job("a/j"), (now_ms() // 5000 - 4) * 5000
    details = [{"attempt": 2}, {"trigger": TRIGGER_BACKFILL}, {"trigger": TRIGGER_RETRY}]
    repeats = [Ended(uid, at - 60_000, seq=n, lateness=60_000, detail=d) for n, d in enumerate(details)]
    async with running(stage, sqlite_url) as rig:
        await rig.finish(*repeats, Ended(uid, at, lateness=10), Ended(uid, at + 1, lateness=10))

        async def points():
            return [each for each in (await rig.history.report((), True)).series if each.runs_per_second]

        (point,) = await async_eventually(points)
    assert (point.runs_per_second, point.lateness_p99_ms) == pytest.approx((1, 10), rel=0.06)
