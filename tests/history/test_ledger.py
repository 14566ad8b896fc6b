"""The columns and the counting, against naive versions."""

import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from history.rig import Ended, entry_of
from tickwell.broker.history import ledger as cell
from tickwell.broker.history import packing, rows
from tickwell.broker.history.ledger import Ledger
from tickwell.model import runs, times

ZONES = ["UTC", "Asia/Kathmandu", "America/Havana", "Pacific/Kiritimati", "Australia/Lord_Howe"]
EPOCH = datetime(1970, 1, 1).toordinal()
STATES = [runs.SUCCEEDED] * 3 + [*runs.FAILURES, runs.SKIPPED, runs.MISSED, runs.CANCELLED]


def rows_of(ended, position):
    return rows.from_entries([entry_of(ended)], [position], {"s1": 1})


@pytest.mark.parametrize("span", [0, 255, 256, 65535, 65536, 2**32 - 1, 2**32, 2**63 - 1])
def test_a_column_survives_packing_at_the_edge_of_each_width(span):
    table = np.array([[0, span, 0], [-span, 0, 0], [-span, span, 7]])
    unpacked, end = packing.unpack(packing.pack(table) + b"more")
    assert (unpacked.tolist(), end) == (table.tolist(), len(packing.pack(table)))


@pytest.mark.parametrize("seed", range(5))
def test_counts_and_streaks_agree_with_a_tally_across_midnights_and_a_reload(seed):
    rng, now = random.Random(seed), times.parse_time("2027-03-12T00:00:00Z")
    zone_of = {uid: rng.choice(ZONES) for uid in (1, 2, 255, 256, 70_000, 3_000_000)}
    ledger, tally, streaks, batches, stored = Ledger(zone_of.get), Counter(), Counter(), [], []
    for position in range(1, 60):
        ended, turns = [], []
        for _ in range(rng.randrange(1, 12)):
            now += rng.randrange(1, 40 * times.MINUTE_MS)
            uid, state, duration = rng.choice(list(zone_of)), rng.choice(STATES), rng.randrange(times.HOUR_MS)
            count = rng.randrange(1, 9) if state == runs.MISSED else 1
            ended.append(Ended(uid, now - duration, state, duration=duration, detail={"count": count}))
            date = datetime.fromtimestamp(now / 1000, ZoneInfo(zone_of[uid])).toordinal() - EPOCH
            outcome = 0 if state == runs.SUCCEEDED else 1 if state in runs.FAILURES else 2
            tally.update({(uid, date, outcome): count, (uid, None, outcome): count})
            if outcome == 1:
                streaks[uid] += 1
                turns.append((ended[-1].id, True, streaks[uid], tally[uid, None, 0] > 0))
            elif outcome == 0 and streaks[uid]:
                turns.append((ended[-1].id, False, streaks.pop(uid), True))
        rng.shuffle(ended)
        batches.append(batch := rows_of(ended, position))
        assert [(batch.run_id(row), *rest) for row, *rest in ledger.count(batch)] == turns
        if position in (20, 40):
            stored += [(page, position, ledger.dump(page)) for page in ledger.dirty_pages()[position // 40 :]]

    reloaded = Ledger(zone_of.get)
    for page in stored:
        reloaded.load(*page)
    reloaded.count(rows.decode(rows.join(batches).encode()))
    for each in (ledger, reloaded):
        for uid, zone in zone_of.items():
            today = cell.date_at(zone, now)
            for date in (None, today, today - 1):
                assert each.counts(uid, date) == [tally[uid, date, outcome] for outcome in range(3)]
            assert each.read(np.array([uid]), cell.STREAK) == streaks[uid]


def test_a_clock_that_was_ten_years_ahead_does_not_strand_the_days():
    ledger, now = Ledger(lambda _: "UTC"), times.parse_time("2027-01-02T12:00:00Z")
    for position, days in enumerate([3650, 3651, 0], 1):
        ledger.count(rows_of([Ended(1, now + days * times.DAY_MS)], position))
    assert ledger.counts(1, cell.date_at("UTC", now)) == [1, 0, 0]


@pytest.mark.parametrize("hours", [0, 24], ids=["even date", "odd date"])
@pytest.mark.parametrize(
    ("saved", "yesterday", "today"), [(9, 2, 3), (6, 2, 3), (4, 2, 1), (2, 1, 0), (0, 0, 0)]
)
def test_a_restore_takes_from_the_days_what_it_takes_from_the_total(hours, saved, yesterday, today):
    now = times.parse_time("2027-01-02T12:00:00Z") + hours * times.HOUR_MS
    ledger, date = Ledger(lambda _: "UTC"), cell.date_at("UTC", now)
    ended = [Ended(1, now - ago * times.DAY_MS, seq=n) for n, ago in enumerate([2, 1, 1, 0, 0, 0])]
    ledger.count(rows_of([*ended, Ended(1, now, runs.FAILED)], 1))
    ledger.restart(np.array([1]), np.array([[saved, 1, 0]]))
    counts = [ledger.counts(1, each) for each in (None, date - 1, date)]
    assert counts == [[saved, 1, 0], [yesterday, 0, 0], [today, 1, 0]]


def test_memory_and_storage_follow_the_jobs_that_remain_however_scattered():
    ledger, kept = Ledger(lambda _: "UTC"), list(range(1, 30_000, 300))
    for uid in kept:
        ledger.count(rows_of([Ended(uid + n, 1) for n in range(300)], uid))
        ledger.forget(np.arange(uid + 1, uid + 300))
    assert ledger.uids().tolist() == kept
    assert [ledger.counts(uid) for uid in kept] == [[1, 0, 0]] * 100
    assert len(ledger.cells) < 1000
    assert sum(len(ledger.dump(page) or b"") for page in ledger.dirty_pages()) < 100 * 200
    ledger.forget(ledger.uids())
    assert {ledger.dump(page) for page in ledger.dirty_pages()} == {None}
