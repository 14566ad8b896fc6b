"""Apply, on a running cluster."""

import queue

import pytest

from broker.parts import ADMIN, Api, job, refused
from tickwell.broker.api.cluster import ClusterServicer
from tickwell.broker.bulk import Intake
from tickwell.model import limits
from tickwell.rpc.access import current_caller
from tickwell.v1 import token_pb2
from tickwell.v1.cluster_pb2 import ApplyRequest, Manifest


def jobs(app, *names, **fields):
    return [{"app": app, "name": name, "handler": "h", **fields} for name in names]


def counts(response):
    return response.created, response.updated, response.unchanged, response.deleted


def test_a_manifest_may_name_what_it_defines_in_any_order(api):
    pieces = [
        {
            "flows": [
                {"name": "whole", "when": "cpu > 1000", "then": {"run_job": "whole/x", "notify": ["whole"]}}
            ]
        },
        {"jobs": jobs("whole", "x", cron="0 3 * * *", calendar="whole", params={"n": 1})},
        {"apps": [{"name": "whole", "timezone": "Asia/Tokyo", "alerts": {"notify": ["whole"]}}]},
        {"calendars": [{"name": "whole"}], "channels": [{"name": "whole", "url": "http://localhost:9/"}]},
    ]
    assert counts(api.apply(*pieces, dry_run=True)) == (5, 0, 0, 0) and not api.names(app="whole")
    done = api.apply(*pieces, set="whole")
    assert done.done and done.written == 5
    assert [change.kind for change in done.changes] == ["channel", "calendar", "app", "job", "flow"]
    listed = api.ListJobs(app="whole").jobs
    exported = Manifest(jobs=listed, apps=[api.GetApp(name="whole")], calendars=api.ListCalendars().calendars)
    (*_, again) = api.raw["Apply"](iter([ApplyRequest(manifest=exported)]))
    assert not again.changes and api.ListJobs(app="whole").jobs == listed and listed[0].set == "whole"

    with refused("JOB_IN_USE", "prune"):
        api.apply({}, set="whole", prune=True)
    moved_on = {"flows": [{"name": "whole", "when": "cpu > 1000", "then": {"pool_size": 1}}]}
    assert counts(api.apply(moved_on, set="whole", prune=True)) == (0, 1, 0, 1)


@pytest.mark.parametrize(
    ("last", "reason", "field"),
    [
        ({"jobs": jobs("faulty", "z", calendar="none")}, "UNKNOWN_CALENDAR", "jobs[300].calendar"),
        ({"jobs": jobs("faulty", "j7")}, "DUPLICATE", "jobs[300].name"),
        ({"jobs": jobs("faulty", "no good")}, "BAD_NAME", "jobs[300].name"),
        ({"apps": [{"name": "faulty", "max_jobs": 299}]}, "APP_FULL", "jobs[299].app"),
        ({"flows": [{"name": "f", "when": "cpu > 1", "then": {"run_job": "a/b"}}]}, "UNKNOWN_JOB", None),
    ],
)
def test_a_fault_anywhere_writes_nothing(api, last, reason, field):
    with refused(reason, field):
        api.apply({"jobs": jobs("faulty", *(f"j{number}" for number in range(300)))}, last)
    assert "faulty" not in [app.name for app in api.ListApps().apps]


def test_prune_deletes_only_the_sets_other_jobs_and_frees_their_places(api):
    api.apply({"apps": [{"name": "sets", "max_jobs": 4}], "jobs": jobs("sets", "free")})
    api.apply({"jobs": jobs("sets", "edited", "kept", "old", every="1h")}, set="one")
    api.PauseJob(job="sets/kept")
    manifest = {"jobs": jobs("sets", "kept", "new", every="1h") + jobs("sets", "edited", every="2h")}
    with refused("PRUNE_NEEDS_SET"):
        api.apply(manifest, prune=True)
    dry = api.apply(manifest, set="one", prune=True, dry_run=True)
    assert [(change.action, change.name, change.fields) for change in dry.changes] == [
        ("delete", "sets/old", []),
        ("create", "sets/new", []),
        ("update", "sets/edited", ["every: 1h -> 2h"]),
    ]
    assert counts(api.apply(manifest, set="one", prune=True)) == counts(dry) == (1, 1, 1, 1)
    assert api.names(app="sets") == ["sets/edited", "sets/free", "sets/kept", "sets/new"]
    assert api.names(set="one", paused=True) == ["sets/kept"]


def test_a_client_that_is_cut_off_prunes_nothing(api):
    api.apply({"jobs": jobs("cut", "a", "b")}, set="cut")
    for _ in range(10):
        outbox = queue.Queue()
        call = api.raw["Apply"](iter(outbox.get, None))
        outbox.put(ApplyRequest(manifest=Manifest(jobs=[job("cut/a")]), set="cut", prune=True))
        api.GetCaller()
        call.cancel()
        outbox.put(None)
        assert api.apply({"jobs": jobs("cut", "a", "b")}, set="cut").unchanged == 2


def test_an_operator_applies_only_what_is_theirs(api, shared):
    api.apply({"jobs": jobs("left", "x") + jobs("right", "x")}, set="both")
    token = {"name": "left", "role": token_pb2.ROLE_OPERATOR, "apps": ["left"]}
    left = Api(shared, api.CreateToken(token=token).secret)
    for kind, item in {"channels": {"url": "http://localhost:9/"}, "calendars": {}, "flows": {}}.items():
        with refused("ADMIN_ONLY", f"{kind}[0]"):
            left.apply({kind: [{"name": "mine", **item}]})
    with refused("APP_NOT_COVERED", "apps[0]"):
        left.apply({"apps": [{"name": "right"}]})
    assert left.apply({}, set="both", prune=True).deleted == 1
    assert api.names(set="both") == ["right/x"]


async def test_more_jobs_than_a_cluster_holds_are_refused_as_they_arrive(monkeypatch):
    monkeypatch.setattr(limits, "JOBS", 2)
    with refused("TOO_MANY_JOBS", "jobs[2]"):
        await Intake(ADMIN, "").add(Manifest(jobs=[job(f"a/j{number}") for number in range(3)]))


async def test_a_manifest_past_the_limit_is_refused(monkeypatch):
    request = ApplyRequest(manifest=Manifest(jobs=[job("a/x")]))
    monkeypatch.setattr(limits, "MANIFEST_BYTES", request.ByteSize() - 1)

    async def requests():
        yield request

    current_caller.set(ADMIN)
    with refused("MANIFEST_TOO_LARGE"):
        await anext(ClusterServicer(None).Apply(requests(), None))
