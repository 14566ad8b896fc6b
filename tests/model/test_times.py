import os
import subprocess
import sys
from datetime import timedelta

import pytest

from tickwell.model import limits, times
from tickwell.model.errors import InvalidArgument


@pytest.mark.parametrize(
    ("value", "ms"),
    [
        ("500ms", 500),
        ("1h30m", 5_400_000),
        (" 1h 30m ", 5_400_000),
        ("2 Days", 172_800_000),
        ("0.1", 100),
        ("1,5", 1500),
        ("9.0E+01", 90_000),
        (1.1, 1100),
        ("0:05:00", 300_000),
        (timedelta(minutes=1), 60_000),
        ("3660d", limits.DURATION_MS),
    ],
)
def test_durations(value, ms):
    assert times.parse_duration(value) == ms
    assert times.parse_duration(times.format_duration(ms)) == ms


@pytest.mark.parametrize(
    "value",
    [
        "",
        "s",
        "1,000",
        "5M",
        "5mm",
        "1h30",
        "1 5m",
        "1,5s",
        "5:00",
        "-1s",
        "0.0001",
        "3660d1ms",
        "nan",
        1e400,
    ],
)
def test_bad_durations(value):
    with pytest.raises(InvalidArgument) as refusal:
        times.parse_duration(value, "every")
    assert (refusal.value.field, refusal.value.reason) == ("every", "BAD_DURATION")


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-06-01T12:00:00.250z", "2027-06-01T12:00:00.250Z"),
        ("2027-06-01T12:00:00.5+05:45", "2027-06-01T06:15:00.500Z"),
        ("2027-06-01 12:00", "2027-06-01T10:00:00Z"),
        ("2027/6/1 9:05", "2027-06-01T07:05:00Z"),
        ("01.06.2027 12:00", "2027-06-01T10:00:00Z"),
        ("1 Jun 2027 12:00", "2027-06-01T10:00:00Z"),
        ("13/06/2027 12:00", "2027-06-13T10:00:00Z"),
        ("6/13/2027 12:30:00 AM", "2027-06-12T22:30:00Z"),
        ("6/13/2027 3:30 PM", "2027-06-13T13:30:00Z"),
        ("2027-03-28T02:30:00", "2027-03-28T01:00:00Z"),
        ("2027-10-31T02:30:00", "2027-10-31T00:30:00Z"),
    ],
)
def test_times(text, utc):
    assert times.format_time(times.parse_time(text, "Europe/Berlin")) == utc


@pytest.mark.parametrize(
    "text", ["", "soon", "01/02/2027", "2027-02-30", "46460.33", "1969-12-31", "1 Xyz 2027"]
)
def test_bad_times(text):
    with pytest.raises(InvalidArgument) as refusal:
        times.parse_time(text)
    assert refusal.value.reason == "BAD_TIME"


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("Europe/Berln", "'Europe/Berlin'"),
        ("tokyo", "'Asia/Tokyo'"),
        ("utc", "'UTC'"),
        ("GMT+2", "IANA"),
        ("../zones", "not a time zone"),
        ("localtime", "not a time zone"),
    ],
)
def test_bad_zones(name, remedy):
    with pytest.raises(InvalidArgument, match=remedy):
        times.zone(name)


def test_the_hosts_zone_and_zone_files_do_not_matter(tmp_path):
    (tmp_path / "Asia").mkdir()
    (tmp_path / "Asia/Tokyo").write_text("not a zone file")
    code = "from tickwell.model.times import *; print(parse_time('2027-01-01', 'Asia/Tokyo'))"
    env = os.environ | {"TZ": "America/Lima", "PYTHONTZPATH": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=env)
    assert int(printed) == times.parse_time("2026-12-31T15:00:00Z")
