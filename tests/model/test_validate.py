import pytest

from tickwell.model import limits, validate
from tickwell.model.codec import from_plain
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import split_job
from tickwell.model.schedule import compile_schedule
from tickwell.model.times import parse_time
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.app_pb2 import App
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job

CHECKS = {
    App: validate.check_app,
    Calendar: validate.check_calendar,
    Channel: validate.check_channel,
    Flow: validate.check_flow,
}


def job_of(**fields):
    action = {} if fields.keys() & {"shell", "script", "http"} else {"handler": "h"}
    return from_plain(Job, {"name": "a"} | action | fields)


def field_refused(check, *arguments):
    with pytest.raises(InvalidArgument) as refusal:
        check(*arguments)
    return refusal.value.field


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    ("field", "edge", "past"),
    [
        ("name", "n" * limits.NAME_LENGTH, "n" * (limits.NAME_LENGTH + 1)),
        ("every", "100ms", "99ms"),
        ("second_delay", "100ms", "99ms"),
        ("at", "2199-12-31T23:59:59Z", "2200-01-01T00:00:00Z"),
        ("instances", limits.FAN_TASKS, limits.FAN_TASKS + 1),
        ("shards", range(limits.FAN_TASKS), range(limits.FAN_TASKS + 1)),
        ("max_concurrency", limits.MAX_CONCURRENCY, limits.MAX_CONCURRENCY + 1),
        ("retries", limits.RETRIES, limits.RETRIES + 1),
        ("task_retries", limits.RETRIES, limits.RETRIES + 1),
        ("params", nested(limits.JSON_DEPTH), nested(limits.JSON_DEPTH + 1)),
        ("description", "d" * (limits.JOB_BYTES - 10), "d" * (limits.JOB_BYTES - 9)),
    ],
    ids=lambda value: str(value)[:12],
)
def test_limits(field, edge, past):
    validate.check_job(job_of(**{field: edge}))
    assert field_refused(validate.check_job, job_of(**{field: past})) == field


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": None}, "name"),
        ({"name": "a\n"}, "name"),
        ({"app": "a/b"}, "app"),
        ({"handler": None}, "handler"),
        ({"handler": "echo hi"}, "handler"),
        ({"handler": "h", "shell": "true"}, "shell"),
        ({"cron": "@daily", "every": "1s"}, "every"),
        ({"every": 0}, "every"),
        ({"timezone": "Mars/Olympus"}, "timezone"),
        ({"start": "2027-01-01"}, "start"),
        ({"every": 1, "start": "2027-01-02", "end": "2027-01-01"}, "end"),
        ({"at": "2027-01-01", "start": "2027-01-02"}, "at"),
        ({"shell": " "}, "shell"),
        ({"shell": "echo \0"}, "shell"),
        ({"cwd": "\0"}, "cwd"),
        ({"script": {"source": "x"}}, "script.interpreter"),
        ({"script": {"interpreter": "sh '", "source": "x"}}, "script.interpreter"),
        ({"script": {"interpreter": "sh"}}, "script.source"),
        ({"http": {}}, "http.url"),
        ({"http": {"url": "file:///tmp/a"}}, "http.url"),
        ({"http": {"url": "http://host:99999"}}, "http.url"),
        ({"http": {"url": "http://[::1"}}, "http.url"),
        ({"http": {"url": "http://host", "method": "FETCH"}}, "http.method"),
        ({"http": {"url": "http://host", "headers": {"A B": "c"}}}, "http.headers"),
        ({"http": {"url": "http://host", "headers": {"A": "b\r\nC: d"}}}, "http.headers.A"),
        ({"env": {"A=B": "c"}}, "env"),
        ({"env": {"A": "${secret:../other/key}"}}, "env.A"),
        ({"env": {"A": "${secret:open"}}, "env.A"),
        ({"tags": {"": "a"}}, "tags"),
        ({"instances": 2, "shards": [1]}, "shards"),
        ({"instances": 2, "distribution": "all"}, "distribution"),
        ({"distribution": "shards"}, "shards"),
        ({"instances": 3, "servers": ["a", "b"]}, "instances"),
        ({"servers": ["a", "a"]}, "servers[1]"),
        ({"distribution": "grid", "shell": "true"}, "distribution"),
        ({"alerts": {"on": ["flow"]}}, "alerts.on[0]"),
        ({"alerts": {"notify": ["a b"]}}, "alerts.notify[0]"),
    ],
)
def test_bad_jobs(fields, field):
    assert field_refused(validate.check_job, job_of(**fields)) == field


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"params": "{'a': 1}"}, "params"),
        ({"params": "NaN"}, "params"),
        ({"shards": ["1", "one"]}, "shards[1]"),
        ({"timeout": {"seconds": -1}}, "timeout"),
        ({"jitter": {"nanos": -5}}, "jitter"),
        ({"retry_delay": {"seconds": 2**62}}, "retry_delay"),
        ({"catch_up": {"window": {"seconds": -1}}}, "catch_up.window"),
        ({"at": {"seconds": 1_800_000_000_000}}, "at"),
        ({"overlap": 99}, "overlap"),
    ],
)
def test_bad_jobs_that_only_grpc_can_send(fields, field):
    assert field_refused(validate.check_job, Job(name="a", handler="h", **fields)) == field


@pytest.mark.parametrize(
    "url", ["${secret:hook}", "https://${secret:host}:${secret:port}/x?k=${secret:k.1}", "HTTP://[::1]:80"]
)
def test_secrets_may_stand_anywhere_in_a_url(url):
    assert validate.check_job(job_of(http={"url": url, "method": "post"})) is None


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"cron": "0 0 0 1 1 ? 2020"}, "cron"),
        ({"every": "1s", "end": "2026-01-01"}, "end"),
        ({"cron": "@yearly", "end": "2027-12-01"}, "end"),
        ({"cron": "0 9 * * sun", "calendar": "mondays"}, "calendar"),
    ],
)
def test_schedules_with_nothing_left(fields, field):
    job, now = job_of(**fields), parse_time("2027-06-01")
    calendar = Calendar(weekdays=["mon"]) if job.calendar else None
    validate.check_job(job)
    schedule = compile_schedule(job, anchor=now, zone="UTC", calendar=calendar, key="a/a")
    assert field_refused(validate.check_can_fire, job, schedule, now) == field


@pytest.mark.parametrize(
    ("kind", "fields", "field"),
    [
        (App, {"allow": ["shel"]}, "allow"),
        (App, {"distribution": "shards"}, "distribution"),
        (App, {"max_jobs": limits.JOBS + 1}, "max_jobs"),
        (Calendar, {"weekdays": ["mon", "funday"]}, "weekdays[1]"),
        (Calendar, {"exclude": ["24.12.2027"]}, "exclude[0]"),
        (Calendar, {"include": ["2027-01-01"], "exclude": ["2027-01-01"]}, "include"),
        (Channel, {"url": "hooks.example.com"}, "url"),
        (Flow, {"then": {"pool_size": 1}}, "when"),
        (Flow, {"when": "cpu > 1", "until": "cpo < 1", "then": {"pool_size": 1}}, "until"),
        (Flow, {"when": "cpu > 1"}, "then"),
        (Flow, {"when": "cpu > 1", "then": {"except_priority": 0}}, "then.except_priority"),
        (Flow, {"when": "cpu > 1", "then": {"log_level": "loud"}}, "then.log_level"),
        (Flow, {"when": "cpu > 1", "then": {"run_job": "a/b/c"}}, "then.run_job"),
        (Flow, {"when": "cpu > 1", "then": {"pool_size": limits.FLOW_POOL_SIZE + 1}}, "then.pool_size"),
    ],
)
def test_other_bad_definitions(kind, fields, field):
    assert field_refused(CHECKS[kind], from_plain(kind, {"name": "a"} | fields)) == field


def test_job_addresses():
    assert split_job("iot/lamp") == ("iot", "lamp")
    assert split_job("lamp") == ("default", "lamp")
    assert field_refused(split_job, "/lamp") == "job"
