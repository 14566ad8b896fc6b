from tickwell.broker.alerts import channels, rules
from tickwell.model import runs
from tickwell.v1 import job_pb2 as kinds
from tickwell.v1.alert_pb2 import Alert


def alert(job, kind=kinds.ALERT_KIND_FAILURE, channel="oncall"):
    app = job.partition("/")[0]
    return Alert(job=job, app=app, kind=kind, count=1, channels=[channel], message=f"{job} failed")


def test_a_streak_alerts_on_its_first_failure_and_after_a_success_on_its_eleventh():
    def raised(has_succeeded):
        return {n: kind for n in range(1, 40) if (kind := rules.streak_kind(True, n, has_succeeded))}

    assert raised(True) == {1: kinds.ALERT_KIND_FAILURE, 11: kinds.ALERT_KIND_CONSECUTIVE_FAILURES}
    assert raised(False) == {1: kinds.ALERT_KIND_FAILURE}


def test_a_timeout_and_the_failure_that_it_is_read_differently():
    told = [
        rules.describe(kind, "a/j", runs.TIMED_OUT, 1, "timed out after 1s")
        for kind in (kinds.ALERT_KIND_TIMEOUT, kinds.ALERT_KIND_FAILURE)
    ]
    assert told == ["a/j timed out after 1s", "a/j failed: timed out after 1s"]


def test_a_burst_is_one_alert_and_then_a_digest_a_minute_until_a_quiet_one():
    bursts = rules.Bursts({})
    assert [bool(bursts.offer(alert(f"a/{n}"), 0)) for n in range(4)] == [True, False, False, False]
    assert bursts.close(59_999) == []
    (digest,) = bursts.close(60_000)
    assert (digest.count, digest.job) == (3, "a/1")
    assert digest.message == "3 more failure alerts in app a; the first: a/1 failed"
    assert bursts.offer(alert("a/9"), 60_001) is None
    assert bursts.close(120_000) == [alert("a/9")]
    assert bursts.close(180_000) == []
    assert bursts.offer(alert("a/9"), 180_001)


def test_other_apps_kinds_and_channels_are_other_bursts():
    bursts = rules.Bursts({})
    others = [alert("a/1"), alert("b/1"), alert("a/1", kinds.ALERT_KIND_TIMEOUT), alert("a/2", channel="ops")]
    assert all(bursts.offer(each, 0) for each in others)


def test_a_clock_set_back_does_not_hold_a_digest():
    bursts = rules.Bursts({})
    for job in ("a/1", "a/2"):
        bursts.offer(alert(job), 10**9)
    assert bursts.close(5) == [alert("a/2")]


def test_a_backlog_becomes_one_summary_sooner_if_it_is_late():
    assert [rules.goes_singly(n, 0, False, 0) for n in (10, 11)] == [True, False]
    assert [rules.goes_singly(n, 0, True, 0) for n in (3, 4)] == [True, False]
    assert not rules.goes_singly(4, 0, False, 30_001)


def test_a_service_s_words_lose_every_part_of_the_url():
    url = "mailto://ann:p%40ss-word@mail.example.com?token=T0K3N"
    masked = channels.mask("ann could not log in to mail.example.com with p@ss-word\n(t0k3n)", url)
    assert masked == "*** could not log in to *** with ***@*** (***)"
