"""The public calls, on a running cluster."""

import time

from google.protobuf.field_mask_pb2 import FieldMask

from broker.parts import Api, job, refused
from harness import eventually
from tickwell.model import limits
from tickwell.model.runs import SKIPPED, SUCCEEDED, RunId
from tickwell.model.times import now_ms, timestamp_ms, to_timestamp
from tickwell.store import keys
from tickwell.store.base import MAX_OPS, Delete, Put
from tickwell.v1 import token_pb2
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.app_pb2 import App
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job


def api_for(shared, api, name, role, *apps):
    return Api(shared, api.CreateToken(token={"name": name, "role": role, "apps": apps}).secret)


def test_a_job_is_created_read_updated_and_deleted(api):
    made = api.CreateJob(job=Job(name="crud", cron="0 3 * * *", handler="h", sub_app="x", etag="y"))
    assert (made.app, made.sub_app, len(made.next_times)) == (
        "default",
        "default-1",
        5,
    ) and made.schedule_text
    assert api.GetJob(job="crud") == api.PutJob(job=made) == made
    changed = api.UpdateJob(job=Job(name="crud", retries=2, etag=made.etag))
    assert (changed.retries, changed.cron) == (2, made.cron)
    with refused("STALE_ETAG", "etag"):
        api.UpdateJob(job=made, update_mask=FieldMask(paths=["retries"]))
    assert not api.PauseJob(job="crud").next_times and api.ResumeJob(job="crud").next_times
    api.DeleteJob(job="default/crud")
    for method in (api.GetJob, api.DeleteJob, api.PauseJob, api.TriggerJob, api.GetJobStats):
        with refused("JOB_NOT_FOUND"):
            method(job="crud")
        with refused("BAD_NAME"):
            method(job="a/b/c")
    with refused("BAD_REQUEST_ID"):
        api.CreateJob(job=job("default/crud"), request_id="x" * (limits.REQUEST_ID_LENGTH + 1))


def test_batches_fill_sub_apps_and_lists_page_through_them(api):
    batch = [
        job(f"many/j{number:04}", tags={"odd": str(number % 2)}) for number in range(limits.BATCH_JOBS + 1)
    ]
    with refused("BATCH_TOO_LARGE"):
        api.BatchPutJobs(jobs=batch)
    assert api.BatchPutJobs(jobs=batch[:1001]).created == 1001
    again = api.BatchPutJobs(jobs=batch[1000:1002])
    assert (again.created, again.updated, again.unchanged) == (1, 0, 1)
    assert [(each.name, each.job_count) for each in api.GetApp(name="many").sub_apps] == [
        ("many-1", 1000),
        ("many-2", 2),
    ]
    first = api.ListJobs(app="many", tags={"odd": "1"}, page_size=500)
    rest = api.ListJobs(app="many", tags={"odd": "1"}, page_token=first.next_page_token)
    assert (first.total_size, [each.name for each in rest.jobs], rest.next_page_token) == (501, ["j1001"], "")
    with refused("BAD_PAGE_TOKEN"):
        api.ListJobs(page_token="?")
    assert api.BatchDeleteJobs(jobs=["many/j0000", "many/j0000", "many/none"]).deleted == 1
    with refused("APP_NOT_EMPTY"):
        api.DeleteApp(name="many")
    api.DeleteApp(name="many", force=True)
    assert not api.names(app="many")
    with refused("APP_NOT_FOUND"):
        api.GetApp(name="many")


def test_a_page_of_large_jobs_fits_a_message(api):
    for half in (range(40), range(40, 80)):
        api.BatchPutJobs(jobs=[job(f"large/j{number}", params="x" * 60_000) for number in half])
    first = api.ListJobs(app="large")
    assert first.ByteSize() < 4 * limits.MIB
    assert len(first.jobs) + len(api.ListJobs(app="large", page_token=first.next_page_token).jobs) == 80
    api.DeleteApp(name="large", force=True)


def test_a_write_returns_only_once_the_holder_has_it(api, shared):
    api.CreateJob(job=job("confirm/x", shell="true", every="100ms", overlap="allow"))
    eventually(lambda: api.ListRuns(job="confirm/x").runs)
    holder = shared.holder()
    holder.freeze()
    try:
        pausing = api.begin("PauseJob", job="confirm/x")
        eventually(lambda: api.GetJob(job="confirm/x").paused)
        assert not pausing.done()
    finally:
        holder.thaw()
    assert pausing.result().paused
    returned = now_ms()
    eventually(lambda: now_ms() > returned + 300)
    assert max(timestamp_ms(run.scheduled_at) for run in api.ListRuns(job="confirm/x").runs) <= returned


def test_a_trigger_is_safe_to_repeat(api):
    api.CreateJob(job=job("trigger/x", shell='test "$TICKWELL_PARAMS" = 7', params=1))
    run = api.TriggerJob(job="trigger/x", params="7", server="s1", request_id="once")
    eventually(lambda: api.GetRun(id=run.id).state == SUCCEEDED)
    again = api.TriggerJob(job="trigger/x", params="7", request_id="once")
    assert (again.id, again.state) == (run.id, SUCCEEDED)
    assert api.GetJobStats(job="trigger/x").total.successes == 1
    with refused("UNKNOWN_SERVER", "server") as seen:
        api.TriggerJob(job="trigger/x", server="s9")
    assert "s1" in seen.error.message
    with refused("BAD_JSON", "params"):
        api.TriggerJob(job="trigger/x", params="{")
    with refused("TOO_LARGE", "params"):
        api.TriggerJob(job="trigger/x", params="1" * (limits.JOB_BYTES + 1))


def test_a_trigger_that_overlaps_comes_back_skipped(api):
    api.CreateJob(job=job("trigger/slow", shell="sleep 30"))
    first = api.TriggerJob(job="trigger/slow")
    assert api.TriggerJob(job="trigger/slow").state == SKIPPED
    api.CancelRun(id=first.id)


def test_a_backfill_runs_a_past_span_in_the_jobs_phase(api):
    made = api.CreateJob(job=job("backfill/x", shell="true", every="1h"))
    created, hour = timestamp_ms(made.created_at), 3_600_000
    span = {"start": to_timestamp(created - 3 * hour), "end": to_timestamp(created - hour)}
    ids = api.BackfillJob(job="backfill/x", request_id="r", **span).run_ids
    assert [RunId.parse(each).at for each in ids] == [created - n * hour for n in (3, 2, 1)]
    assert api.BackfillJob(job="backfill/x", request_id="r", **span).run_ids == ids
    eventually(lambda: api.GetJobStats(job="backfill/x").total.successes == 3)
    too_early = to_timestamp(created - (limits.BACKFILL_RUNS + 1) * hour)
    with refused("SPAN_TOO_LONG", "end"):
        api.BackfillJob(job="backfill/x", start=too_early, end=span["end"])
    with refused("BAD_SPAN", "start"):
        api.BackfillJob(job="backfill/x", start=span["end"], end=span["start"])
    api.UpdateJob(job=job("backfill/x", shell="true", second_delay="1h", paused=True))
    with refused("NO_OCCURRENCES"):
        api.BackfillJob(job="backfill/x", **span)


def test_a_token_limited_to_an_app_sees_and_touches_no_other(api, shared):
    api.BatchPutJobs(jobs=[job("mine/cmd", shell="true"), job("theirs/x")])
    tenant = api_for(shared, api, "tenant", token_pb2.ROLE_OPERATOR, "mine")
    assert tenant.names() == tenant.names(search="/") == ["mine/cmd"]
    assert not tenant.names(sub_app="theirs-1")
    assert [app.name for app in tenant.ListApps().apps] == ["mine"]
    assert (tenant.GetStatus().apps, tenant.GetStatus().jobs) == (1, 1)
    by_name = "GetJob DeleteJob PauseJob ResumeJob TriggerJob BackfillJob GetJobStats"
    calls = {method: {"job": "theirs/x"} for method in by_name.split()}
    calls |= {method: {"job": job("theirs/x")} for method in ("CreateJob", "PutJob", "UpdateJob")}
    calls |= {
        "ListJobs": {"app": "theirs"},
        "BatchPutJobs": {"jobs": [job("mine/y"), job("theirs/y")]},
        "BatchDeleteJobs": {"jobs": ["mine/cmd", "theirs/x"]},
        "GetApp": {"name": "theirs"},
        "UpdateApp": {"app": App(name="theirs")},
    }
    for method, fields in calls.items():
        with refused("APP_NOT_COVERED"):
            getattr(tenant, method)(**fields)
    assert tenant.names() == ["mine/cmd"]
    with refused("ACTION_NOT_ALLOWED"):
        tenant.TriggerJob(job="mine/cmd", params="1")
    assert tenant.TriggerJob(job="mine/cmd").job == "mine/cmd"
    with refused("ADMIN_ONLY", "allow"):
        tenant.UpdateApp(app=App(name="mine", allow=["shell"]))


def test_calendars_and_channels_are_listed_and_kept_while_named(api, shared):
    api.PutCalendar(calendar=Calendar(name="mondays", weekdays=["mon"]))
    api.PutChannel(channel=Channel(name="hook", url="http://localhost:9/secret"))
    made = api.CreateJob(
        job=job("named/x", cron="0 3 * * *", calendar="mondays", alerts={"notify": ["hook"]})
    )
    assert {time.gmtime(each.seconds).tm_wday for each in made.next_times} == {0}
    viewer = api_for(shared, api, "viewer", token_pb2.ROLE_VIEWER)
    assert Channel(name="hook") in viewer.ListChannels().channels
    assert Channel(name="hook", url="http://localhost:9/secret") in api.ListChannels().channels
    with refused("CALENDAR_IN_USE"):
        api.DeleteCalendar(name="mondays")
    with refused("CHANNEL_IN_USE"):
        api.DeleteChannel(name="hook")
    api.DeleteJob(job="named/x")
    api.DeleteCalendar(name="mondays")
    api.DeleteChannel(name="hook")
    assert "mondays" not in [each.name for each in viewer.ListCalendars().calendars]


def test_tokens_are_made_listed_revoked_and_audited(api, shared):
    ops = api_for(shared, api, "ops", token_pb2.ROLE_OPERATOR)
    assert ops.GetCaller().name == "ops" and "ops" in [token.name for token in api.ListTokens().tokens]
    with refused("TOKEN_EXISTS"):
        api.CreateToken(token={"name": "ops", "role": token_pb2.ROLE_VIEWER})
    with refused("BAD_ROLE"):
        api.CreateToken(token={"name": "roleless"})
    ops.PutJob(job=job("audit/x"))
    ops.BatchPutJobs(jobs=[job("audit/dry")], dry_run=True)
    api.RevokeToken(name="ops")
    with refused("BAD_TOKEN"):
        ops.GetCaller()
    with refused("LAST_ADMIN"):
        api.RevokeToken(name="admin")
    expected = [
        ("admin", "RevokeToken", "ops"),
        ("ops", "PutJob", "audit/x"),
        ("admin", "CreateToken", "ops"),
    ]
    eventually(lambda: [(e.actor, e.action, e.target) for e in api.ListAuditEvents().events[:3]] == expected)


def test_status_names_a_bad_record_until_it_is_deleted(api, shared):
    status = api.GetStatus()
    assert (status.scheduler, status.agents, status.brokers, status.store) == ("s1", 1, 1, "etcd")
    assert status.store_bytes and status.history == "sqlite"
    shared.with_store(lambda store: store.txn({}, [Put(keys.JOBS + "bad/x", b"\xff")]))
    eventually(lambda: "UNREADABLE_RECORD" in api.problems())
    api.DeleteJob(job="bad/x")
    assert "UNREADABLE_RECORD" not in api.problems()


def test_status_names_no_flow_to_a_token_limited_to_an_app(api, shared):
    tenant = api_for(shared, api, "onlooker", token_pb2.ROLE_VIEWER, "mine")
    broken = Put(keys.FLOWS + "broken", Flow(name="broken", when="cpu >").SerializeToString())
    shared.with_store(lambda store: store.txn({}, [broken]))
    eventually(lambda: "FLOW_UNREADABLE" in api.problems())
    assert "FLOW_UNREADABLE" not in tenant.problems()
    api.apply({"flows": [{"name": "broken", "when": "cpu > 1000", "then": {"pool_size": 1}}]})


def test_the_token_past_the_limit_is_refused(api, shared):
    room = limits.TOKENS - len(api.ListTokens().tokens)
    filler = keys.TOKENS + "zz"

    async def fill(store):
        puts = [Put(f"{filler}{number}", b"") for number in range(room - 1)]
        for start in range(0, len(puts), MAX_OPS):
            await store.txn({}, puts[start : start + MAX_OPS])

    shared.with_store(fill)
    try:
        api.CreateToken(token={"name": "zz-last", "role": token_pb2.ROLE_VIEWER})
        with refused("TOO_MANY_TOKENS"):
            api.CreateToken(token={"name": "zz-more", "role": token_pb2.ROLE_VIEWER})
    finally:
        shared.with_store(lambda store: store.txn({}, [Delete(filler, keys.end_of(filler))]))
