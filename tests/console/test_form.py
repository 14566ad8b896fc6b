"""The job form's texts, and the console's other pure parts."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickwell.console import guards, links, wording
from tickwell.console.charts import Series, line_chart
from tickwell.console.job_fields import FIELDS
from tickwell.console.job_form import path_at_fault, read_edit, texts_of
from tickwell.console.sessions import Sessions
from tickwell.model import limits
from tickwell.model.codec import from_plain, is_map, is_output_only, to_plain
from tickwell.model.times import now_ms
from tickwell.v1.job_pb2 import Job

ZONE = "Europe/Berlin"
COMMON = {
    "app": "shop",
    "name": "all",
    "description": " two\nlines ",
    "timezone": ZONE,
    "start": "2031-10-26T00:30:00Z",  # both in the hour that Berlin has twice
    "end": "2031-10-26T01:30:00.250Z",
    "calendar": "trading",
    "jitter": "1m30s",
    "params": {"big": 2**70, "text": "007", "nothing": None},
    "env": {"A": "x=y", "EMPTY": ""},
    "cwd": "/srv/my app",
    "tags": {"note": " padded\n"},
    "distribution": "shards",
    "instances": 3,
    "shards": ["eu", 1, None],
    "selection": "hash",
    "servers": ["b", "a"],
    "labels": {"gpu": "yes"},
    "prepare": "before",
    "reduce": "after",
    "tolerate_failures": True,
    "max_parallel": 4,
    "overlap": "queue",
    "max_concurrency": 2,
    "catch_up": {"window": "5m", "older": "skip"},
    "start_deadline": "1h",
    "retries": 3,
    "retry_delay": "0s",
    "task_retries": 1,
    "timeout": "500ms",
    "priority": -5,
    "paused": True,
    "alerts": {"enabled": False, "notify": ["oncall"], "on": ["failure", "recovery"]},
}
JOBS = [
    COMMON | {"cron": "30 18 * * *", "handler": "switch"},
    COMMON | {"every": "5s", "shell": "\necho a \\\n  b\n"},
    COMMON | {"second_delay": "2s", "script": {"interpreter": "bash -e", "source": "true\n"}},
    COMMON
    | {
        "at": "2031-01-01T00:00:00Z",
        "http": {"url": "http://h/", "method": "PUT", "headers": {"A": "b"}, "body": " "},
    },
]


def posted(job, **changes):
    """What a browser sends from the edit form of `job`."""
    texts = texts_of(job, ZONE)
    form = texts | {name.replace("__", "."): text for name, text in changes.items()}
    return {name: text.replace("\n", "\r\n") for name, text in form.items()} | {"was": json.dumps(texts)}


def test_the_form_has_every_field_of_a_job():
    paths = set()
    for field in Job.DESCRIPTOR.fields:
        nested = field.message_type and field.message_type.file is Job.DESCRIPTOR.file and not is_map(field)
        if not is_output_only(field) and field.name != "etag":
            paths |= (
                {f"{field.name}.{each.name}" for each in field.message_type.fields}
                if nested
                else {field.name}
            )
    assert set(FIELDS) == paths
    assert {path for job in JOBS for path, text in texts_of(job, ZONE).items() if text} >= paths


@pytest.mark.parametrize("job", JOBS)
def test_typing_a_jobs_texts_into_a_new_form_gives_that_job(job):
    job = to_plain(from_plain(Job, job))
    if "http" in job:
        job["http"]["body"] = " x "
    edit = read_edit({}, ZONE, posted(job), fresh=True)
    assert not edit.errors
    assert from_plain(Job, edit.job) == from_plain(Job, job)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(JOBS), st.text(), st.dictionaries(st.text(), st.text(), min_size=1, max_size=3))
def test_an_edit_leaves_every_other_field_exactly_as_it_was(job, text, mapping):
    job = job | {"description": text + "\r\0", "env": mapping, "params": {text: mapping}, "alerts": {}}
    edit = read_edit(job, ZONE, posted(job, retries="9"), fresh=False)
    assert (edit.job, edit.changed, edit.errors) == (job | {"retries": "9"}, ["retries"], {})


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.dictionaries(st.text("a={ \n\r\0"), st.text('a=" \n\r\0'), min_size=1, max_size=3))
def test_any_mapping_survives_its_text(mapping):
    assert read_edit({}, ZONE, posted({"env": mapping}), fresh=True).job["env"] == mapping


def test_another_kind_of_schedule_or_action_clears_the_old_one():
    edit = read_edit(JOBS[3], ZONE, posted(JOBS[3], schedule="", action="shell", shell="date"), fresh=False)
    assert edit.job == COMMON | {"shell": "date"}
    assert set(edit.changed) == {"at", "http", "shell"}


def test_a_concurrent_change_is_kept_or_else_reported():
    form = posted(JOBS[0], retries="9", http__url="ignored, as it is hidden")
    edit = read_edit(JOBS[0] | {"priority": 7}, ZONE, form, fresh=False)
    assert (edit.job["priority"], edit.changed, edit.errors) == (7, ["retries"], {})

    theirs = JOBS[0] | {"retries": 4}
    edit = read_edit(theirs, ZONE, form, fresh=False)
    assert "someone set retries to '4'" in edit.errors["retries"]
    again = read_edit(theirs, ZONE, edit.texts | {"was": json.dumps(edit.was)}, fresh=False)
    assert (again.job["retries"], again.errors) == ("9", {})


def test_a_concurrent_change_of_kind_is_kept_or_else_reported():
    theirs = COMMON | {"every": "5s", "handler": "switch"}
    edit = read_edit(theirs, ZONE, posted(JOBS[0], retries="9"), fresh=False)
    assert (edit.job, edit.errors) == (theirs | {"retries": "9"}, {})
    assert read_edit(theirs, ZONE, posted(JOBS[0], cron="@daily"), fresh=False).errors


def test_every_slip_of_form_is_reported_at_once():
    slips = {
        "cron": " ",
        "params": "{a: 1}",
        "env": "A=1\nA=2",
        "tags": "x",
        "timeout": "soon",
        "retries": "-1",
        "shards": "3",
    }
    edit = read_edit(JOBS[0], ZONE, posted(JOBS[0], **slips), fresh=False)
    assert set(edit.errors) == set(slips)
    assert slips.items() <= edit.texts.items()


@pytest.mark.parametrize(
    ("field", "path"),
    [
        ("job.cron", "cron"),
        ("env.HOME", "env"),
        ("alerts.notify[0]", "alerts.notify"),
        ("http", "http.url"),
        ("etag", ""),
        ("", ""),
    ],
)
def test_an_errors_field_is_found_in_the_form(field, path):
    assert path_at_fault(field) == path


def test_sessions_expire_and_are_bounded(monkeypatch):
    sessions = Sessions()
    idle, used = sessions.open("a", 0), sessions.open("b", 0)
    assert sessions.find(used.key, limits.CONSOLE_SESSION_MS) is used
    assert sessions.find(idle.key, limits.CONSOLE_SESSION_MS + 1) is None

    now = limits.CONSOLE_SESSION_MS
    many = [sessions.open("c", now) for _ in range(limits.CONSOLE_SESSIONS_PER_TOKEN + 1)]
    assert [each for each in (used, *many) if not sessions.find(each.key, now)] == many[:1]

    monkeypatch.setattr(limits, "CONSOLE_SESSIONS", len(many))
    sessions.open("d", now)
    assert sessions.find(used.key, now) is None


def test_a_link_works_once_and_expires():
    first, second = (links.sign_in_link("0.0.0.0:80", "secret") for _ in range(2))
    assert first.startswith("http://localhost:80/link/") and "secret" not in first
    assert [links.redeem(first.rpartition("/")[2], now_ms()) for _ in range(2)] == ["secret", None]
    assert links.redeem(second.rpartition("/")[2], now_ms() + limits.CONSOLE_LINK_MS) is None


@pytest.mark.parametrize(
    "target", ["//other.test", "/\\other.test", "https://other.test", "/\t/other.test", "/a\r\nb: c", ""]
)
def test_a_redirect_never_leaves_the_site(target):
    assert guards.local_path(target) == "/"


def test_values_read_well():
    spans = [wording.span(ms) for ms in (0, 2.54, 999.6, 61_000, 3_600_000, 90_061_000)]
    assert spans == ["0 ms", "2.5 ms", "1 s", "1 min 1 s", "1 h", "1 d 1 h"]
    assert [wording.compact(n) for n in (0, 0.2, 999.9, 20_000, 1.5e6)] == ["0", "0.2", "1k", "20k", "1.5M"]
    assert wording.share(99_999, 100_000) == "99.9%"


def test_a_chart_has_a_round_axis_and_passes_over_missing_values():
    times = [datetime.fromtimestamp(second, UTC) for second in (0, 5, 10)]
    chart = line_chart(
        "", times, [Series("", "", [0, 150, None])], wording.compact, span=timedelta(seconds=10)
    )
    assert chart.ticks == ["200", "100", "0"]
    assert (chart.lines[0].stroke, chart.lines[0].latest) == ("M0 100.0L300 25.0h0", "150")
