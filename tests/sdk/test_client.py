import asyncio
import inspect
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import tickwell
from harness import eventually
from harness.process import ROOT
from tickwell import (
    AlreadyExists,
    AsyncClient,
    AsyncRunHandle,
    Client,
    Conflict,
    DeadlineExceeded,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    RunFailed,
    RunHandle,
    Unauthenticated,
)


def test_keywords_and_results_are_plain_python(client, app):
    start = datetime(2090, 1, 1, tzinfo=UTC)
    job = client.jobs.create(
        "lamp",
        app=app,
        every=timedelta(minutes=90),
        start=start,
        timeout="30s",
        handler="echo",
        params={"device": 17},
        tags={"room": "hall"},
        overlap="queue",
        catch_up={"window": 120},
    )
    assert (job.every, job.timeout, job.catch_up.window) == tuple(
        timedelta(seconds=s) for s in (5400, 30, 120)
    )
    assert (job.params, job.tags, job.overlap) == ({"device": 17}, {"room": "hall"}, "queue")
    assert job.next_times[:2] == [start, start + timedelta(minutes=90)]
    assert (job.at, job.http, job.selection, job.paused, job.retries) == (None, None, None, False, 0)
    assert job.to_dict()["every"] == "1h30m"
    assert set(job.to_dict()) == set(type(job).__annotations__)
    assert pickle.loads(pickle.dumps(job)) == job == client.jobs.get(f"{app}/lamp")
    with pytest.raises(AttributeError, match="read-only"):
        job.cron = "* * * * *"


def test_errors_are_typed_and_name_the_field(client, app):
    with pytest.raises(InvalidArgument, match="second_delay") as caught:
        client.jobs.create("x", app=app, handler="echo", second_dealy=5)
    assert caught.value.field == "second_dealy"
    with pytest.raises(InvalidArgument, match="61") as caught:
        client.jobs.create("x", app=app, handler="echo", cron="61 * * * *")
    assert caught.value.field.endswith("cron")
    with pytest.raises(InvalidArgument, match="give only one"):
        client.jobs.create("a/x", app="b", handler="echo")
    with pytest.raises(NotFound):
        client.jobs.get(f"{app}/x")
    client.jobs.create(f"{app}/x", handler="echo")
    with pytest.raises(AlreadyExists):
        client.jobs.create(f"{app}/x", handler="echo")


def test_update_clears_with_none_and_respects_etags(client, app):
    job = client.jobs.create("x", app=app, handler="echo", every="1h", timeout="5s", retries=2)
    updated = client.jobs.update(f"{app}/x", cron="@daily", timeout=None, etag=job.etag)
    assert (updated.cron, updated.every, updated.timeout, updated.retries) == ("@daily", None, None, 2)
    with pytest.raises(Conflict):
        client.jobs.update(f"{app}/x", retries=1, etag=job.etag)
    with pytest.raises(InvalidArgument, match="keeps its name"):
        client.jobs.update(f"{app}/x", name="y")
    assert client.jobs.pause(f"{app}/x").paused
    assert not client.jobs.resume(f"{app}/x").paused


def test_a_time_with_no_offset_is_in_the_jobs_zone_else_its_apps(client, app):
    client.apps.update(app, timezone="Asia/Tokyo")
    assert client.jobs.create("a", app=app, handler="echo", at=datetime(2090, 1, 1, 9)).at.hour == 0
    own = client.jobs.create("b", app=app, handler="echo", at="2090-01-01T09:00", timezone="Europe/Berlin")
    assert own.at.hour == 8
    assert client.jobs.update(f"{app}/b", at="2090-01-01T10:00").at.hour == 9
    client.jobs.create("c", app=app, handler="echo", cron="0 9 * * *", paused=True)
    ids = client.jobs.backfill(f"{app}/c", "2020-01-01", "2020-01-02")
    times = [client.runs.handle(id).wait(20).scheduled_at for id in ids]
    assert times == [datetime(2020, 1, day, tzinfo=UTC) for day in (1, 2)]


def test_run_handles(client, app):
    client.jobs.create("ok", app=app, handler="echo")
    run = client.jobs.run(f"{app}/ok", params={"n": 1})
    assert run.wait(20).state == "succeeded"
    assert run.result() == run.retry().result(20) == {"n": 1}
    assert b"echoing" in b"".join(chunk.data for chunk in run.logs())
    for since in (timedelta(hours=1), "1h", 3600, "2020-01-01"):
        assert len(client.runs.list(f"{app}/ok", state="succeeded", since=since).all()) == 2
    assert not client.runs.list(f"{app}/ok", since="20990101").all()
    assert client.jobs.stats(f"{app}/ok").total.successes == 2

    client.jobs.create("bad", app=app, handler="fail")
    with pytest.raises(RunFailed) as caught:
        client.jobs.run(f"{app}/bad").result(20)
    assert "broken" in caught.value.run.error


def test_a_wait_times_out_and_the_run_goes_on(client, app):
    client.jobs.create("slow", app=app, handler="linger")
    run = client.jobs.run(f"{app}/slow")
    assert b"lingering" in next(run.logs(follow=True)).data
    with pytest.raises(DeadlineExceeded, match="has not ended"):
        run.wait("50ms")
    run.cancel()
    assert run.wait(20).state == "cancelled"


def test_batches_and_lists_go_past_one_message(client, app):
    count = 5001
    jobs = [{"app": app, "name": f"j{n:04}", "handler": "echo"} for n in range(count)]
    with pytest.raises(InvalidArgument) as caught:
        client.jobs.put_many([*jobs, {"app": app, "name": "last", "handler": "echo", "cron": "x"}])
    assert caught.value.field == "jobs[5001].cron"
    result = client.jobs.put_many(iter(jobs))
    assert (result.created, result.unchanged) == (1, 5000)
    assert [job.name for job in client.jobs.list(app=app)] == [job["name"] for job in jobs]
    assert len(client.jobs.list(app=app, limit=1001).all()) == 1001
    first = client.jobs.list(app=app).page(2)
    assert first.total == count
    assert client.jobs.list(app=app).page(1, first.next_token).items[0].name == "j0002"
    assert client.jobs.delete_many(f"{app}/{job['name']}" for job in jobs) == count


def test_apply_takes_a_mapping(client, app):
    manifest = {
        "jobs": [{"app": app, "name": name, "handler": "echo", "every": timedelta(days=1)} for name in "ab"]
    }
    assert client.apply(manifest, set=app).created == 2
    manifest["jobs"].pop()
    result = client.apply(manifest, set=app, prune=True)
    assert [(change.action, change.name) for change in result.changes] == [("delete", f"{app}/b")]


def test_the_other_nouns(client, app):
    assert client.calendars.put(app, weekdays=["mon"]) in client.calendars.list().all()
    client.channels.put(app, "http://127.0.0.1:9/hook")
    flow = client.flows.put(app, when="cpu > 1000", for_="10s", then={"notify": [app]})
    assert (flow.for_, client.flows.get(app).then.notify) == (timedelta(seconds=10), [app])
    with pytest.raises(FailedPrecondition):
        client.channels.delete(app)
    for noun in (client.flows, client.channels, client.calendars):
        noun.delete(app)
        assert app not in [each.name for each in noun.list()]
    assert (client.servers.promote("s1").role, client.status().scheduler) == ("scheduler", "s1")
    eventually(lambda: any(event.action == "DeleteFlow" for event in client.tokens.audit(limit=20)))


def test_a_copy_with_another_token(client, app):
    viewer = client.with_options(token=client.tokens.create(app, role="viewer", apps=app).secret)
    assert (viewer.tokens.caller().apps, client.tokens.caller().role) == ([app], "admin")
    with pytest.raises(PermissionDenied):
        viewer.jobs.create("x", app=app, handler="echo")
    client.tokens.revoke(app)
    with pytest.raises(Unauthenticated):
        viewer.status()


def test_recent_states_are_newest_first_and_keep_to_a_token_s_apps(server, client, app):
    for command in ("true", "false"):
        client.jobs.put(f"{app}/a", shell=command)
        client.jobs.run(f"{app}/a").wait(20)
    client.jobs.put(f"{app}/b", shell="true")
    found = client.jobs.recent_states(f"{app}/{name}" for name in "abc")
    assert found == {f"{app}/a": ["failed", "succeeded"], f"{app}/b": []}
    with pytest.raises(tickwell.PermissionDenied):
        server.client(server.new_token(app, "viewer", "other")).jobs.recent_states([f"{app}/a"])


def test_threads_share_a_client(client, app):
    with ThreadPoolExecutor(8) as threads:
        made = list(
            threads.map(lambda n: client.jobs.create(f"j{n}", app=app, handler="echo").name, range(80))
        )
    assert made == [f"j{n}" for n in range(80)]


@pytest.mark.parametrize("name", ["ask_from_thread", "ask_from_loop"])
def test_a_client_works_inside_a_handler(client, app, name):
    client.jobs.create("asker", app=app, handler=name)
    assert client.jobs.run(f"{app}/asker").result(20) == "asker"


async def test_the_async_client_beside_a_blocking_one(server, client, app):
    async with server.async_client() as twin:
        await asyncio.gather(*(twin.jobs.create(f"j{n}", app=app, handler="echo") for n in range(20)))
        assert [job async for job in twin.jobs.list(app=app)] == list(client.jobs.list(app=app))
        assert await (await twin.jobs.run(f"{app}/j0", params=[1])).result(20) == [1]
        assert (await twin.apply({"jobs": [{"app": app, "name": "j0", "handler": "echo"}]})).unchanged == 1
    with pytest.raises(FailedPrecondition, match="closed"):
        await twin.status()


def test_a_listing_does_not_pass_for_a_list_that_has_items():
    with pytest.raises(TypeError, match=r"all\(\)"):
        bool(Client().jobs.list())


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_the_twins_have_the_same_methods():
    blocking, original = Client(), AsyncClient()
    assert inspect.signature(Client).parameters == inspect.signature(AsyncClient).parameters
    assert public(blocking) == public(original)
    assert public(RunHandle) == public(AsyncRunHandle)
    for name in public(original) - public(AsyncClient):
        assert public(getattr(blocking, name)) == public(getattr(original, name))


def test_every_public_method_is_called_somewhere():
    source = "".join(path.read_text() for path in Path(tickwell.__file__).with_name("sdk").glob("*.py"))
    protos = "".join(path.read_text() for path in (ROOT / "protos/tickwell/v1").glob("*.proto"))
    requests = re.findall(r"rpc \w+\((?:stream )?(\w+)", protos)
    assert requests
    assert [request for request in requests if not re.search(rf"\b{request}\b", source)] == []


def test_every_export_exists_and_a_client_loads_no_service():
    assert all(getattr(tickwell, name) for name in tickwell.__all__)
    code = "import sys, tickwell.cli.main, tickwell.cli.jobs; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    heavy = {"rich", "yaml", "aiohttp", "sqlalchemy", "opentelemetry", "tickwell.agent", "tickwell.broker"}
    assert not heavy & set(loaded)
