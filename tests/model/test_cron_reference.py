"""Cron against two slower judges: a clock watched minute by minute, and cronsim."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from cronsim import CronSim, CronSimError

from tickwell.model import times
from tickwell.model.describe import describe_cron
from tickwell.model.errors import InvalidArgument
from tickwell.model.schedule import cron_schedule

MINUTE = timedelta(minutes=1)
# Changes of half an hour, two hours and a whole day; at midnight, across it, and at a quarter to.
ODD_YEARS = [
    ("Europe/Berlin", 2027),
    ("Europe/Dublin", 2028),
    ("Australia/Lord_Howe", 2027),
    ("Antarctica/Troll", 2029),
    ("America/Santiago", 2028),
    ("America/Havana", 2027),
    ("America/Nuuk", 2027),
    ("America/St_Johns", 2006),
    ("Africa/Cairo", 2028),
    ("Africa/Casablanca", 2025),
    ("Pacific/Chatham", 2045),
    ("Pacific/Apia", 2011),
]


def wall(second, zone):
    return datetime.fromtimestamp(second, zone).replace(tzinfo=None)


def days_of_change(zone, year):
    first = int(datetime(year, 1, 1, tzinfo=UTC).timestamp())
    days = range(first, first + 366 * 86400, 86400)
    return [day for day in days if wall(day + 86400, zone) - wall(day, zone) != timedelta(days=1)]


def random_field(rng, size, likely):
    """A field's text and its values, made side by side so that no parser is shared."""
    kind, step = rng.randrange(5), rng.randint(2, size // 2)
    low, high = sorted(rng.sample(range(size), 2))
    if kind == 0:
        return "*", set(range(size))
    if kind == 1:
        return f"*/{step}", set(range(0, size, step))
    if kind == 2:
        return f"{low}-{high}", set(range(low, high + 1))
    values = set(rng.choices(likely, k=rng.randint(1, 3)))
    return ",".join(map(str, values)), values


def watch_the_clock(readings, minutes, hours, weekdays, fixed):
    def matches(time):
        return time.minute in minutes and time.hour in hours and time.isoweekday() % 7 in weekdays

    fired, furthest = [], readings[0][1]
    for second, reading in readings[1:]:
        due = not fixed and matches(reading)
        while fixed and furthest < reading:  # each time of day is due when the clock first gets to or past it
            furthest += MINUTE
            due = due or matches(furthest)
        if due:
            fired.append(second * 1000)
    return fired


@pytest.mark.parametrize(("name", "year"), ODD_YEARS)
def test_agrees_with_a_watched_clock_around_changes(name, year):
    rng, zone = random.Random(f"{name}{year}"), times.zone(name)
    changes = days_of_change(zone, year)
    assert changes
    for day in changes:
        readings = [(second, wall(second, zone)) for second in range(day - 86400, day + 2 * 86400, 60)]
        first, last = readings[0][0] * 1000, readings[-1][0] * 1000
        change = next(b[0] for a, b in pairwise(readings) if b[1] - a[1] != MINUTE) * 1000
        for _ in range(25):
            minute, minutes = random_field(rng, 60, [0, 0, 1, 15, 30, 45, 59])
            hour, hours = random_field(rng, 24, [23, 0, 1, 2, 3])
            weekday, weekdays = rng.choice(
                [("*", range(7)), ("*", range(7)), ("SUN", [0]), ("FRI,SAT", [5, 6])]
            )
            expression = rng.choice(["{} {} * * {}", "0 {} {} ? * {}"]).format(minute, hour, weekday)
            expected = watch_the_clock(readings, minutes, hours, weekdays, "*" not in minute + hour)
            schedule = cron_schedule(expression, name)
            assert [due for due in schedule.upcoming(first, len(expected) + 1) if due <= last] == expected
            for _ in range(8):
                after = change + rng.choice([-1, 0, rng.randint(-9_000_000, 9_000_000)])
                until = rng.choice([change, last, after + rng.randrange(9_000_000)])
                inside = [due for due in expected if after < due <= until]
                assert schedule.span(after, until) == (len(inside), max(inside, default=0)), expression
                assert not inside or schedule.next(after) == inside[0], expression


def test_agrees_with_cronsim_on_dates():
    rng, compared = random.Random(7), 0
    for _ in range(600):
        day = rng.choice(["*", "*/5", "1-7", "13", "29", "31", "10-28/9", "L", "LW", "1,15,30"])
        month = rng.choice(["*", "2", "*/5", "apr-jun", "2,11", "3/4"])
        weekday = rng.choice(["*", "*/2", "0", "7", "5-7", "mon,thu", "5L", "2#5", "1-5/2"])
        expression = f"{rng.randrange(60)} {rng.choice(['4', '*/11'])} {day} {month} {weekday}"
        after = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(10**8))
        try:
            expected = [times.parse_time(due) for due in islice(CronSim(expression, after), 4)]
        except CronSimError:
            expected = []
        if not expected:
            with pytest.raises(InvalidArgument, match="never fire"):
                cron_schedule(expression, "UTC")
            continue
        schedule, start = cron_schedule(expression, "UTC"), times.parse_time(after)
        assert schedule.upcoming(start, len(expected)) == expected, expression
        assert schedule.span(start, expected[-1] + 999) == (len(expected), expected[-1]), expression
        assert describe_cron(expression).startswith("At ")
        compared += 1
    assert compared > 500
