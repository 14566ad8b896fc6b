import random
from datetime import date

import pytest

from tickwell.model.calendars import Days
from tickwell.model.codec import from_plain
from tickwell.model.describe import describe_schedule
from tickwell.model.errors import InvalidArgument
from tickwell.model.schedule import compile_schedule
from tickwell.model.times import DAY_MS, HOUR_MS, parse_time, to_datetime, zone
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.job_pb2 import Job

MONDAY = parse_time("2027-03-22T00:00:00Z")
WORKDAYS = Calendar(
    weekdays=["mon", "tue", "wed", "thu", "fri"], exclude=["2027-03-26"], include=["2027-03-28"]
)


def schedule_of(calendar=None, zone="UTC", key="default/a", **fields):
    job = from_plain(Job, fields, zone=zone)
    return compile_schedule(job, anchor=MONDAY, zone=zone, calendar=calendar, key=key)


def test_a_job_with_no_schedule_has_none():
    assert schedule_of(jitter="5s") is None


def test_every_counts_from_its_anchor_and_never_drifts():
    schedule = schedule_of(every="6h", zone="Europe/Berlin")
    assert schedule.next(0) == schedule.next(MONDAY) == MONDAY + 6 * HOUR_MS
    assert schedule.next(MONDAY + 30 * DAY_MS + 1234) == MONDAY + 30 * DAY_MS + 6 * HOUR_MS


def test_start_and_end_are_inclusive():
    for timing in ({"every": "1h"}, {"cron": "@hourly"}):
        schedule = schedule_of(start="2027-03-22T05:00:00", end="2027-03-22T07:00:00", **timing)
        assert schedule.upcoming(0, 9) == [MONDAY + hour * HOUR_MS for hour in (5, 6, 7)]


def test_at_has_one_instant():
    schedule = schedule_of(at="2027-03-22T00:00:00")
    assert schedule.once
    assert schedule.upcoming(0, 3) == [MONDAY]
    assert schedule.span(MONDAY, MONDAY + 1) == (0, 0)


def test_second_delay_follows_the_last_run_within_bounds():
    assert schedule_of(second_delay="5s").upcoming(0, 2) == [MONDAY, MONDAY + 5000]
    schedule = schedule_of(WORKDAYS, second_delay="5s", start="2027-03-23", end="2027-03-29")
    assert schedule.delay == 5000
    assert schedule.next(0) == MONDAY + DAY_MS
    assert schedule.next(MONDAY + 4 * DAY_MS - 1) == MONDAY + 6 * DAY_MS
    assert schedule.next(MONDAY + 8 * DAY_MS - 1) is None


def test_jitter_is_stable_for_a_job_and_spreads_many():
    def offsets(**timing):
        plain = schedule_of(**timing).next(0)
        return [schedule_of(key=f"a/{n}", jitter="10s", **timing).next(0) - plain for n in range(200)]

    spread = offsets(every="1m")
    assert {offset // 1000 for offset in spread} == set(range(10))
    assert spread == offsets(cron="0 9 * * *") == offsets(second_delay="5s") == offsets(at="2027-05-01")
    assert schedule_of(second_delay="5s", jitter="10s").next(MONDAY) == MONDAY + 5000


def test_equal_cron_schedules_are_one_object():
    assert schedule_of(cron="5 4 * * *", key="a/a") is schedule_of(cron="5 4 * * *", key="b/b")


def test_a_calendar_names_its_days():
    days = Days(WORKDAYS)
    assert [day for day in range(22, 30) if days.allows(date(2027, 3, day))] == [22, 23, 24, 25, 28, 29]
    assert not Days(Calendar(include=["2027-01-01"], exclude=["2027-01-01"])).allows(date(2027, 1, 1))


def test_a_calendar_that_never_meets_the_schedule_ends_it():
    nothing = Calendar(include=["2027-01-01"], exclude=["2027-01-01"])
    for calendar, timing in [
        (nothing, {"every": "1s"}),
        (nothing, {"second_delay": "1s"}),
        (Calendar(weekdays=["tue"]), {"every": "7d"}),
        (Calendar(weekdays=["tue"]), {"cron": "0 9 * * mon"}),
    ]:
        schedule = schedule_of(calendar, **timing)
        assert schedule.next(MONDAY) is None
        assert schedule.span(MONDAY, MONDAY + 400 * DAY_MS) == (0, 0)


def test_a_calendar_reaches_a_far_day():
    schedule = schedule_of(Calendar(include=["2150-06-01"]), cron="* * * * * ?")
    assert schedule.next(MONDAY) == parse_time("2150-06-01")


def test_ten_years_of_seconds_are_counted_without_visiting_them():
    until = MONDAY + 3654 * DAY_MS
    for timing in ({"every": "1s"}, {"cron": "* * * * * ?"}):
        assert schedule_of(zone="Europe/Berlin", **timing).span(MONDAY, until) == (3654 * 86400, until)
        assert schedule_of(Calendar(weekdays=["tue"]), **timing).span(MONDAY, until)[0] == 522 * 86400


def test_bounded_schedules_are_the_plain_ones_filtered():
    rng = random.Random(3)
    for _ in range(150):
        name = rng.choice(["UTC", "Europe/Berlin", "Asia/Beirut", "America/Nuuk", "Pacific/Kiritimati"])
        timing = rng.choice([{"every": "97m"}, {"cron": "0 * * * *"}, {"cron": "0,30 0,2,23 * * *"}])
        calendar = rng.choice([None, WORKDAYS, Calendar(weekdays=["sat"]), Calendar(include=["2027-03-28"])])
        start, end = sorted(MONDAY + rng.randrange(12 * 24) * HOUR_MS for _ in range(2))
        plain = schedule_of(zone=name, start=to_datetime(start), **timing)
        timing |= {"start": to_datetime(start), "jitter": rng.choice([None, "3h"])}
        offset = schedule_of(zone=name, **timing).next(0) - plain.next(0)
        expected = [
            due + offset
            for due in plain.upcoming(0, 300)
            if due + offset <= end
            and (calendar is None or Days(calendar).allows(to_datetime(due).astimezone(zone(name)).date()))
        ]
        schedule = schedule_of(calendar, name, end=to_datetime(end), **timing)
        assert schedule.upcoming(0, 300) == expected
        after, until = sorted(MONDAY + rng.randrange(13 * DAY_MS) for _ in range(2))
        inside = [due for due in expected if after < due <= until]
        assert schedule.span(after, until) == (len(inside), max(inside, default=0))


def test_a_stored_interval_of_zero_is_refused_when_compiled():
    with pytest.raises(InvalidArgument, match="every"):
        schedule_of(every=0)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "Only when triggered"),
        ({"every": "1h"}, "Every hour"),
        ({"every": 90, "jitter": "500ms"}, "Every 90 seconds, delayed by up to 500ms"),
        ({"second_delay": "5s", "end": "9999-12-31"}, "5 seconds after each run ends"),
        ({"at": "2027-06-01T10:00:00Z"}, "Once, at 2027-06-01 12:00 (Europe/Berlin)"),
        (
            {"cron": "@daily", "calendar": "trading", "start": "2027-01-01T00:00:30Z"},
            "At 00:00 every day, on the days of calendar trading, from 2027-01-01 01:00:30 (Europe/Berlin)",
        ),
    ],
)
def test_plain_words(fields, words):
    assert describe_schedule(from_plain(Job, fields), "Europe/Berlin") == words
