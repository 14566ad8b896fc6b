from datetime import UTC, datetime, timedelta

import pytest

from tickwell.model.codec import from_plain, to_plain
from tickwell.model.errors import InvalidArgument
from tickwell.v1.app_pb2 import App
from tickwell.v1.job_pb2 import Job
from tickwell.v1.job_service_pb2 import JobStats
from tickwell.v1.run_pb2 import RUN_STATE_TIMED_OUT, Run

FULL = {
    "name": "a",
    "every": "1h30m",
    "start": "2027-01-01T00:00:00.250Z",
    "http": {"url": "https://example.com", "headers": {"A": "b"}},
    "params": {"device": 17, "ratio": 1.0, "big": 2**70, "list": [None, True, "é"]},
    "shards": [0, "a", None, {"b": 1}],
    "selection": "best_health",
    "catch_up": {"window": "0s", "older": "skip"},
    "priority": -3,
    "paused": False,
    "alerts": {"enabled": False, "on": ["no_agent"]},
}


def test_round_trip_keeps_every_value_and_its_type():
    job = from_plain(Job, FULL)
    assert repr(to_plain(job)["params"]) == repr(FULL["params"])
    assert to_plain(job) == FULL
    assert from_plain(Job, to_plain(job, defaults=True)) == job


def test_defaults_show_zeroes_and_nulls():
    stats = JobStats(today={"triggers": 2**40}, recent=[Run(state=RUN_STATE_TIMED_OUT)])
    plain = to_plain(stats, defaults=True)
    assert plain["today"] == {"triggers": 2**40, "successes": 0, "failures": 0}
    assert plain["yesterday"] is None
    run = plain["recent"][0]
    assert (run["state"], run["result"], run["reason"], run["levels"]) == ("timed_out", None, "", [])
    assert to_plain(Job(), defaults=True)["paused"] is False
    assert to_plain(App(), defaults=True)["auto_scale"] is True


def test_what_the_server_adds_is_no_part_of_a_definition():
    assert from_plain(Job, {"name": "a", "sub_app": "x", "next_times": ["junk"]}) == Job(name="a")
    assert to_plain(Job(name="a", etag="1", sub_app="x"), definition=True) == {"name": "a"}


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (
            {"name": 17, "env": {"A": 1.5, "B": True, 3: None}},
            {"name": "17", "env": {"A": "1.5", "B": "true", "3": ""}},
        ),
        (
            {"servers": "a, b", "alerts": {"on": "Timeout"}},
            {"servers": ["a", "b"], "alerts": {"on": ["timeout"]}},
        ),
        ({"retries": "3", "priority": -2.0, "paused": "Yes"}, {"retries": 3, "priority": -2, "paused": True}),
        ({"every": timedelta(seconds=90), "timeout": 2}, {"every": "1m30s", "timeout": "2s"}),
        ({"selection": "Round-Robin", "cron": None}, {"selection": "round_robin"}),
        ({"shards": range(2), "params": 0}, {"shards": [0, 1], "params": 0}),
        ({"at": datetime(2027, 1, 1, tzinfo=UTC)}, {"at": "2027-01-01T00:00:00Z"}),
        ({"at": datetime(2027, 1, 1)}, {"at": "2026-12-31T15:00:00Z"}),
        ({"end": "2027-01-01"}, {"end": "2027-01-01T14:59:59.999Z"}),
        ({"at": "2027-01-01", "timezone": "UTC"}, {"at": "2027-01-01T00:00:00Z", "timezone": "UTC"}),
    ],
)
def test_coercions(given, read):
    assert to_plain(from_plain(Job, given, zone="Asia/Tokyo")) == read


@pytest.mark.parametrize(
    ("given", "field", "words"),
    [
        ({"retrys": 1}, "retrys", "'retries'"),
        ({"http": {"heders": {}}}, "http.heders", "'headers'"),
        ({"http": "https://example.com"}, "http", "url"),
        ({"alerts": {"on": ["failure", "timout"]}}, "alerts.on[1]", "'timeout'"),
        ({"env": {"A": ["b"]}}, "env.A", "text"),
        ({"catch_up": {"window": "soon"}}, "catch_up.window", "90s"),
        ({"every": True}, "every", "duration"),
        ({"retries": -1}, "retries", "from 0"),
        ({"retries": "1.000"}, "retries", "whole"),
        ({"retries": 1.5}, "retries", "whole"),
        ({"paused": "perhaps"}, "paused", "true or false"),
        ({"shards": 4}, "shards", "list"),
        ({"params": {"a": float("nan")}}, "params", "finite"),
        ({"params": {"a": {1}}}, "params", "set"),
        ({"shell": "\ud800"}, "shell", "Unicode"),
        ({"env": {"A": "\ud800"}}, "env", "Unicode"),
        ({"at": 1800000000}, "at", "time"),
        ({"at": "2027-01-01", "timezone": "Europe/Berln"}, "timezone", "Berlin"),
    ],
)
def test_refusals_name_the_field(given, field, words):
    with pytest.raises(InvalidArgument) as refusal:
        from_plain(Job, given)
    assert refusal.value.field == field
    assert words in refusal.value.message
