"""From the journal to a real webhook and a real mail server."""

import io
import itertools
import logging
import socket

import pytest

from harness import async_eventually
from history.rig import Ended, running
from tickwell.broker.alerts import rules
from tickwell.model import limits, runs
from tickwell.model.errors import NotFound
from tickwell.model.times import now_ms, to_timestamp
from tickwell.rpc.access import Caller
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.job_pb2 import ALERT_KIND_FLOW, ALERT_KIND_NO_AGENT
from tickwell.v1.token_pb2 import ROLE_VIEWER

_seq = itertools.count(1)


@pytest.fixture
def closed():
    """An address that refuses connections, and that nobody else can take."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def ending(uid, state, **detail):
    return Ended(uid, now_ms(), state, next(_seq), detail=detail)


def failures(uid, count):
    return [ending(uid, runs.FAILED, reason="exit code 3") for _ in range(count)]


async def delivered(rig):
    """The jobs and kinds of all alerts, oldest first, once every channel has them."""

    async def settled():
        page = await rig.raised()
        return all(alert.delivered for alert in page.alerts) and page

    return [(alert.job, rules.kind_name(alert.kind)) for alert in (await async_eventually(settled)).alerts][
        ::-1
    ]


async def test_the_first_and_the_eleventh_failure_reach_webhook_and_mail(stage, address, webhook, mailbox):
    await stage.channel("hook", webhook.url)
    await stage.channel("mail", mailbox.url)
    uid = await stage.job("a/j", alerts={"notify": ["hook", "mail"]})
    never = await stage.job("b/never", alerts={"notify": ["hook"]})
    off = await stage.job("c/off", alerts={"notify": ["hook"], "enabled": False})
    async with running(stage, address) as rig:
        await rig.finish(
            ending(uid, runs.SUCCEEDED), *failures(uid, 6), *failures(never, 12), *failures(off, 12)
        )
        await delivered(rig)
    await stage.finish(ending(uid, runs.SKIPPED), ending(uid, runs.CANCELLED), *failures(uid, 4))
    async with running(stage, address) as rig:
        expected = [("a/j", "failure"), ("b/never", "failure")]
        assert await delivered(rig) == expected
        await rig.finish(*failures(uid, 1))
        assert await delivered(rig) == (expected := [*expected, ("a/j", "consecutive_failures")])
        await rig.finish(*failures(uid, 20), ending(uid, runs.SUCCEEDED))
        assert await delivered(rig) == (expected := [*expected, ("a/j", "recovery")])
        scoped = await rig.raised(Caller("b", ROLE_VIEWER, frozenset({"b"})))
        assert [alert.job for alert in scoped.alerts] == ["b/never"]

    assert [(body["job"], body["kind"]) for body in webhook.taken] == expected
    assert {"id", "time", "delivered", "run_id"} <= webhook.taken[0].keys()
    assert [(mail["Subject"], mail.get_content().strip()) for mail in mailbox.taken] == [
        ("Tickwell failure: a/j", "a/j failed: exit code 3"),
        ("Tickwell consecutive failures: a/j", "a/j has failed 11 times in a row: exit code 3"),
        ("Tickwell recovery: a/j", "a/j succeeded after 31 failures"),
    ]


async def test_the_other_kinds_and_a_job_s_choice_of_them(stage, sqlite_url, webhook):
    await stage.channel("hook", webhook.url)
    uid = await stage.job("a/j", alerts={"notify": ["hook"], "on": ["timeout", "missed", "no_agent"]})
    notice = {
        "run": {"uid": uid, "at": 1},
        "kind": ALERT_KIND_NO_AGENT,
        "message": "no agent has handler work",
    }
    async with running(stage, sqlite_url) as rig:
        await rig.finish(ending(uid, runs.TIMED_OUT), ending(uid, runs.MISSED, count=1200), notices=[notice])
        await delivered(rig)
    assert [body["message"] for body in webhook.taken] == [
        "a/j: no agent has handler work",
        "a/j timed out",
        "a/j missed 1,200 occurrences",
    ]


async def test_twenty_thousand_failures_are_two_messages_across_a_restart(
    stage, sqlite_url, webhook, monkeypatch
):
    await stage.channel("hook", webhook.url)
    uids = await stage.jobs((f"a/j{n}" for n in range(20_000)), alerts={"notify": ["hook"]})
    async with running(stage, sqlite_url) as rig:
        await rig.finish(*(ending(uid, runs.FAILED) for uid in uids))
        assert len(await delivered(rig)) == 1
    monkeypatch.setattr(rules, "DIGEST_MS", 100)
    async with running(stage, sqlite_url):
        await async_eventually(lambda: len(webhook.taken) == 2)
    assert [body["count"] for body in webhook.taken] == [1, 19_999]


async def test_a_silent_channel_delays_no_other_and_gets_no_flood_later(stage, address, webhook, monkeypatch):
    monkeypatch.setattr(limits, "ALERT_SEND_SECONDS", 600)
    await stage.channel("silent", f"{webhook.url}/silent")
    await stage.channel("sick", f"{webhook.url}/sick")
    webhook.status = 503
    async with running(stage, address) as rig:
        for n in (0, 0, 1, 2, 3, 4):
            await rig.broker.alerts.notify(
                ["silent", "sick"], Alert(kind=ALERT_KIND_FLOW, message=f"m{n}"), f"k{n}"
            )
        await async_eventually(rig.problems)
        assert (await rig.raised()).alerts[-1].delivery_error == "sick: HTTP 503; silent: not sent yet"
        webhook.status = 200
        await stage.channel("sick", f"{webhook.url}/mended")

        async def mended():
            return {alert.delivery_error for alert in (await rig.raised()).alerts} == {"silent: not sent yet"}

        await async_eventually(mended)
        assert not await rig.problems()
    (summary,) = webhook.taken
    assert summary["count"] == 5
    assert summary["message"].splitlines() == [
        "5 alerts were waiting for channel sick:",
        *(f"- m{n}" for n in range(5)),
    ]


async def test_the_outbox_gives_up_on_the_old_and_keeps_the_newest(stage, address, webhook, monkeypatch):
    monkeypatch.setattr(limits, "ALERTS", 2)
    monkeypatch.setattr(limits, "ALERT_SEND_SECONDS", 0.05)
    await stage.channel("silent", f"{webhook.url}/silent")
    async with running(stage, address) as rig:
        old = to_timestamp(now_ms() - limits.ALERT_RETRY_MS - 1)
        for key in "abc":
            await rig.broker.alerts.notify(["silent"], Alert(time=old, message=key), key)

        async def given_up():
            first = await rig.raised(page_size=1)
            found = [*first.alerts, *(await rig.raised(page_token=first.next_page_token)).alerts]
            error = "silent: given up: no answer in 0.05 s"
            return [(alert.message, alert.delivery_error) for alert in found] == [("c", error), ("b", error)]

        await async_eventually(given_up)


async def test_a_test_alert_reads_secrets_and_never_shows_them(
    stage, sqlite_url, webhook, tmp_path, monkeypatch, closed
):
    handler = logging.StreamHandler(log := io.StringIO())  # caplog also hears loggers that do not propagate
    monkeypatch.setattr(logging.root, "handlers", [handler])
    (tmp_path / "key").write_text("hunter2\n")
    for name, url in {
        "good": f"{webhook.url}/${{secret:key}}",
        "lacking": f"{webhook.url}/${{secret:absent}}",
        "refused": f"http://{closed}/${{secret:key}}",
        "json": f"json://ann:${{secret:key}}@{closed}/${{secret:key}}",
        "unknown": "nonsense://${secret:key}",
    }.items():
        await stage.channel(name, url)
    async with running(stage, sqlite_url, secrets=tmp_path) as rig:
        test = rig.broker.alerts.test
        assert (await test("good")).delivered
        assert webhook.paths == ["/hunter2"]
        assert "the secret absent cannot be read" in (await test("lacking")).delivery_error
        assert (await test("refused")).delivery_error == "refused: Connection refused"
        assert "Connection error" in (await test("json")).delivery_error
        assert "Apprise does not accept its URL" in (await test("unknown")).delivery_error
        with pytest.raises(NotFound, match="did you mean 'good'"):
            await test("god")
        listed = await rig.raised()
    assert [alert.delivered for alert in listed.alerts] == [False] * 4 + [True]
    assert "hunter2" not in f"{listed}{log.getvalue()}"
