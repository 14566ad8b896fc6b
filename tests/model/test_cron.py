import json
from pathlib import Path

import pytest

from tickwell.model import limits
from tickwell.model.describe import describe_cron
from tickwell.model.errors import InvalidArgument
from tickwell.model.schedule import cron_schedule
from tickwell.model.times import format_time, parse_time

RECORDED = json.loads((Path(__file__).parent / "cron-cases.json").read_text())


def upcoming(expression, zone="UTC", after="2027-01-01T00:00:00Z", count=3):
    return [format_time(due) for due in cron_schedule(expression, zone).upcoming(parse_time(after), count)]


@pytest.mark.parametrize("case", RECORDED, ids=lambda case: case["kind"])
def test_recorded_case(case):
    if case.get("error"):
        with pytest.raises(InvalidArgument):
            cron_schedule(case["expr"], case["tz"])
    else:
        assert upcoming(case["expr"], case["tz"], case["after"]) == case["next"]


@pytest.mark.parametrize(
    ("expression", "days"),
    [
        ("0 0 9 L-3 * ?", "2027-01-28 2027-02-25 2027-03-28"),
        ("0 0 9 L-30 * ?", "2027-01-01 2027-03-01 2027-05-01"),
        ("0 0 9 L-1W * ?", "2027-01-29 2027-02-26 2027-03-30"),
        ("0 0 9 15W 5,8 ?", "2027-05-14 2027-08-16 2028-05-15"),
        ("0 0 9 31W 4,5 ?", "2027-05-31 2028-05-31 2029-05-31"),
        ("0 0 9 15,L * ?", "2027-01-15 2027-01-31 2027-02-15"),
        ("0 0 9 ? * FRIL", "2027-01-29 2027-02-26 2027-03-26"),
        ("0 0 9 ? * 1#1", "2027-01-03 2027-02-07 2027-03-07"),
        ("0 0 9 ? 2 MON#5", "2044-02-29 2072-02-29 2112-02-29"),
        ("0 0 9 ? * SAT-MON", "2027-01-02 2027-01-03 2027-01-04"),
        ("0 0 9 ? * 6-3/2", "2027-01-01 2027-01-03 2027-01-05"),
        ("0 0 9 ? * 2/3", "2027-01-04 2027-01-07 2027-01-11"),
        ("0 0 9 31-1 * ?", "2027-01-01 2027-01-31 2027-02-01"),
        ("0 0 9 1 dec-feb ?", "2027-01-01 2027-02-01 2027-12-01"),
        ("0 0 9 1 1 ? 2030/50", "2030-01-01 2080-01-01 2130-01-01"),
        ("0 0 9 * * MON", "2027-01-04 2027-01-11 2027-01-18"),
        ("0 0 9 * * 2 *", "2027-01-04 2027-01-11 2027-01-18"),
        ("0 9 * * sat-sun", "2027-01-02 2027-01-03 2027-01-09"),
        ("0 9 L * *", "2027-01-31 2027-02-28 2027-03-31"),
        ("0 9 * * 1#1", "2027-01-04 2027-02-01 2027-03-01"),
        ("0 9 29 2 */7", "2032-02-29 2060-02-29 2088-02-29"),
    ],
)
def test_days(expression, days):
    assert [time[:10] for time in upcoming(expression)] == days.split()


@pytest.mark.parametrize("expression", ["20 6 * * 0", "20 6 * * 7", "0 20 6 ? * 1", " 20\t6 * * Sunday "])
def test_sunday_has_many_spellings(expression):
    assert upcoming(expression, count=1) == ["2027-01-03T06:20:00Z"]


def test_quartz_counts_a_step_from_zero_as_a_wildcard():
    for expression in ("0 0 0/1 * * ?", "0 0 * * * ?"):
        hours = [time[11:13] for time in upcoming(expression, "Europe/Berlin", "2027-10-30T23:30:00Z")]
        assert hours == ["00", "01", "02"]


def test_a_last_match_is_repeated_when_the_clock_goes_back_over_it():
    assert upcoming("0 */30 0 7 11 ? 2027", "America/Havana", "2027-11-07T04:40:00Z") == [
        "2027-11-07T05:00:00Z",
        "2027-11-07T05:30:00Z",
    ]


@pytest.mark.parametrize(
    ("expression", "remedy"),
    [
        ("*/90 * * * *", "every: 90m"),
        ("0 22-2 * * *", "22-23,0-2"),
        ("0 0 31 2 *", "write L"),
        ("0 0 9 29 2 ? 2027", "never fire"),
        ("0 0 9 * * 1", "ambiguous"),
        ("0 0 9 * * 1-5", "ambiguous"),
        ("0 0 9 13 * FRI", "? for the other"),
        ("0 0 9 ? * ?", "only one"),
        ("0 12 * * ? *", "seconds first"),
        ("0 9 * * ?", "seconds first"),
        ("0 0 9 1 1 ? 2030-2028", "2028-2030"),
        ("@dayly", "'@daily'"),
        ("@reboot", "start-up"),
        ("@every 5m", "`every`"),
        ("", "five"),
        ("1,,2 * * * *", "0 to 59"),
        ("\N{SUPERSCRIPT TWO} * * * *", "0 to 59"),
        ("0 0 * * L", "sun to sat"),
        ("0" * (limits.CRON_LENGTH - 7) + " * * * *", "characters long"),
    ],
)
def test_refusals_name_a_remedy(expression, remedy):
    with pytest.raises(InvalidArgument) as refusal:
        cron_schedule(expression, "UTC")
    assert refusal.value.field == "cron"
    assert remedy in refusal.value.message


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("* * * * *", "Every minute"),
        ("* * * * * ?", "Every second"),
        ("@hourly", "Every hour"),
        ("30 18 * * 1-5", "At 18:30 on Monday to Friday"),
        ("*/10 9-17 * * *", "Every 10 minutes from 09:00 to 17:59"),
        ("*/35 * * * *", "At minutes 0 and 35 of every hour"),
        ("0 5 13 * 5", "At 05:00 on the 13th of the month and on Friday"),
        ("0 5 1-7 * */7", "At 05:00 on the 1st to 7th of the month if it is Sunday"),
        ("0 0 * 6-8 *", "At 00:00 every day in June to August"),
        ("5 0 6 6,12 *", "At 00:05 on the 6th of June and December"),
        ("0 0 9 L-2 * ?", "At 09:00 on the 3rd last day of the month"),
        ("0 30 17 ? * 6L 2028", "At 17:30 on the last Friday of the month, in 2028"),
    ],
)
def test_plain_words(expression, words):
    assert describe_cron(expression) == words
