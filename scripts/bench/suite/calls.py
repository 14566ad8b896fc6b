"""Every other call, by each way in, with many jobs in one app. A figure is the median of a few tries."""

import statistics
import urllib.parse
import urllib.request
from collections import deque
from functools import partial

from harness import eventually
from suite.create import dormant
from suite.plan import job_name
from suite.stage import PATIENCE, Stage, timed
from tickwell.v1 import app_pb2, cluster_pb2, run_pb2
from tickwell.v1 import job_service_pb2 as jobs_pb2
from tickwell.v1.app_pb2_grpc import AppServiceStub
from tickwell.v1.cluster_pb2_grpc import ClusterServiceStub
from tickwell.v1.job_service_pb2_grpc import JobServiceStub
from tickwell.v1.run_service_pb2 import ListRunsRequest
from tickwell.v1.run_service_pb2_grpc import RunServiceStub

BUSY = "busy/ticker"
PAGE = 50
SMALL_APP = 1000
TRIES, BUDGET_SECONDS = 9, 0.5


def calls(options, folder):
    count = options.size(100_000)
    with Stage(options, folder) as stage:
        stage.client.jobs.put(BUSY, handler="nothing", every="100ms")
        result = {"jobs": count, "store": options.store, "history": options.history}
        result["apply_s"] = stage.apply(dormant("big", count))
        stage.client.jobs.run(f"big/{job_name(count - 1)}").wait(PATIENCE)  # so the scheduler has them all
        eventually(lambda: stage.client.jobs.stats(BUSY).total.successes, what="a run in history")
        for name, (sdk, grpc, words) in _reads(stage, count).items():
            cli = partial(stage.cluster.cli, *words, timeout=PATIENCE)
            result[name] = {"sdk_ms": _median(sdk), "grpc_ms": _median(grpc), "cli_ms": _median(cli)}
        result["console_ms"] = dict(_pages(stage, count))
        yield result | _deletions(stage, min(count, SMALL_APP))


def _median(call):
    times = [timed(call)]
    while len(times) < TRIES and sum(times) < BUDGET_SECONDS:
        times.append(timed(call))
    return statistics.median(times) * 1000


def _reads(stage, count):
    """For each call: how the SDK, a bare stub and the command line make it."""
    sdk, last, file = stage.client, job_name(count - 1), stage.folder / "backup"
    jobs, runs, apps, cluster = map(
        stage.cluster.stub, (JobServiceStub, RunServiceStub, AppServiceStub, ClusterServiceStub)
    )

    def listing(*flags, **filters):
        return (
            lambda: sdk.jobs.list(**filters).page(PAGE),
            lambda: jobs.ListJobs(jobs_pb2.ListJobsRequest(page_size=PAGE, **filters)),
            ["job", "list", "--limit", PAGE, *flags],
        )

    def export():
        request = jobs_pb2.ListJobsRequest(page_size=5000, definitions_only=True)
        while token := jobs.ListJobs(request).next_page_token:
            request.page_token = token

    return {
        "get": (
            lambda: sdk.jobs.get(f"big/{last}"),
            lambda: jobs.GetJob(jobs_pb2.GetJobRequest(job=f"big/{last}")),
            ["job", "get", f"big/{last}"],
        ),
        "list": listing(),
        "search": listing("--search", last, search=last),
        "list_by_tag": listing("--tag", "no=match", tags={"no": "match"}),
        "list_paused": listing("--paused", paused=True),
        "stats": (
            lambda: sdk.jobs.stats(BUSY),
            lambda: jobs.GetJobStats(jobs_pb2.GetJobStatsRequest(job=BUSY)),
            ["job", "stats", BUSY],
        ),
        "runs": (
            lambda: sdk.runs.list(BUSY).page(PAGE),
            lambda: runs.ListRuns(ListRunsRequest(job=BUSY, page_size=PAGE)),
            ["run", "list", BUSY],
        ),
        "failures": (
            lambda: sdk.runs.list(state="failed").page(PAGE),
            lambda: runs.ListRuns(ListRunsRequest(states=[run_pb2.RUN_STATE_FAILED], page_size=PAGE)),
            ["run", "list", "--state", "failed"],
        ),
        "apps": (
            lambda: sdk.apps.list().all(),
            lambda: apps.ListApps(app_pb2.ListAppsRequest()),
            ["app", "list"],
        ),
        "status": (sdk.status, lambda: cluster.GetStatus(cluster_pb2.GetStatusRequest()), ["status"]),
        "export": (lambda: deque(sdk.jobs.list(definitions_only=True), 0), export, ["export"]),
        "backup": (
            lambda: sdk.backup(file),
            lambda: deque(cluster.Backup(cluster_pb2.BackupRequest(), timeout=PATIENCE), 0),
            ["backup", file],
        ),
    }


def _pages(stage, count):
    base, last = f"http://{stage.cluster.brokers[0].http}", job_name(count - 1)
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    browser.open(
        f"{base}/signin", urllib.parse.urlencode({"token": stage.cluster.token}).encode(), 60
    ).close()

    def load(path):
        with browser.open(base + path, timeout=PATIENCE) as page:
            assert "/signin" not in page.url
            page.read()

    paths = {"overview": "/", "search": f"/jobs?search={last}", "job": f"/jobs/{BUSY}"}
    for name, path in (paths | {name: f"/{name}" for name in ("jobs", "apps", "runs", "servers")}).items():
        yield name, _median(partial(load, path))


def _deletions(stage, small):
    """A small app goes by each way in. The big one can go only once."""
    apps = stage.cluster.stub(AppServiceStub)
    ways = {
        "sdk_ms": lambda name: stage.client.apps.delete(name, force=True),
        "grpc_ms": lambda name: apps.DeleteApp(app_pb2.DeleteAppRequest(name=name, force=True)),
        "cli_ms": lambda name: stage.cluster.cli("app", "delete", name, "--force"),
    }
    times = {"jobs": small}
    for way, delete in ways.items():
        stage.client.jobs.put_many(dormant("small", small))
        times[way] = timed(partial(delete, "small")) * 1000
    return {"delete_small_app": times, "delete_app": {"sdk_ms": timed(partial(ways["sdk_ms"], "big")) * 1000}}
