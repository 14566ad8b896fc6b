"""One load runs through every outage here, and each test audits it from its very start."""

import os
import subprocess
import sys
import time

import pytest

from balancer.rig import Rig
from harness import Cluster, Etcd, eventually
from tickwell.store import keys

JOBS, EVERY_MS = 30, 500

# etcd3's generated code loads only on pure-Python protobuf, which a process must choose before any import.
REVOKE_FROM_OUTSIDE = """
import sys, time, etcd3
client = etcd3.client("127.0.0.1", int(sys.argv[1]), timeout=10, grpc_options=[("grpc.enable_http_proxy", 0)])
_, old = client.get(sys.argv[2])
client.revoke_lease(old.lease_id)
while (new := client.get(sys.argv[2])[1]) is None:
    time.sleep(0.02)
print(old.mod_revision, new.mod_revision)
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("outages")
    with Etcd(folder / "etcd") as etcd, Cluster(folder, etcd) as cluster:
        rig = Rig(cluster, postgres.new_database(), servers=2)
        rig.load("load", JOBS, EVERY_MS)
        await_firing(rig)
        yield rig


def await_firing(rig):
    """Until every job has started an occurrence that is not yet due."""
    now = time.time() * 1000

    def firing():
        return len({s.job for s in rig.starts() if s.job.startswith("load/") and s.at > now}) == JOBS

    eventually(firing, 30, what="every job to fire")


def assert_whole(rig):
    await_firing(rig)
    audit = rig.audit("load", JOBS, EVERY_MS)
    assert (audit.missing, audit.doubled, audit.mishaps) == (0, 0, [])
    for log in rig.cluster.folder.glob("*.log"):
        assert "Traceback" not in log.read_text(), log


def await_takeover(cluster, epoch):
    """The new holder's name and epoch."""
    return eventually(lambda: (role := cluster.role()) and role[1] > epoch and role, what="a takeover")


def hold(rig, name):
    """A run that has started, and that lasts until it is released."""
    rig.client.jobs.put(name, app="held", handler="hold")
    run = rig.client.jobs.run(f"held/{name}")
    rig.await_starts(f"held/{name}", 1)
    return run


def assert_ends_once(rig, name, run):
    rig.release(f"held/{name}")
    assert run.wait(30).state == "succeeded"
    assert len(rig.starts(f"held/{name}")) == 1


def start_all(services):
    for service in [service.spawn() for service in services]:
        service.ready()


def test_the_role_goes_from_a_killed_holder_to_the_spare_and_back(rig):
    cluster, run = rig.cluster, hold(rig, "killed")
    first, epoch = cluster.role()
    cluster.schedulers[first].kill()
    second, epoch = await_takeover(cluster, epoch)
    await_firing(rig)
    cluster.schedulers[first].start()
    cluster.settle()
    assert cluster.role() == (second, epoch), "a returning scheduler does not take the role back"

    cluster.schedulers[second].kill()
    assert await_takeover(cluster, epoch)[0] == first != second
    cluster.schedulers[second].start()
    assert_ends_once(rig, "killed", run)
    assert_whole(rig)


def test_a_holder_that_is_frozen_past_its_lease_starts_nothing_when_thawed(rig):
    cluster, run = rig.cluster.settle(), hold(rig, "frozen")
    first, epoch = cluster.role()
    cluster.schedulers[first].freeze()
    try:
        taken = await_takeover(cluster, epoch)
        await_firing(rig)
    finally:
        cluster.schedulers[first].thaw()
    cluster.settle()
    assert cluster.role() == taken

    # The same process holds the role again, and must remember nothing of its first term.
    rig.client.servers.promote(first)
    assert await_takeover(cluster, taken[1])[0] == first
    assert_ends_once(rig, "frozen", run)
    assert_whole(rig)


def test_with_every_broker_down_jobs_fire_and_the_role_fails_over(rig):
    cluster = rig.cluster.settle()
    first, epoch = cluster.role()
    down = [*cluster.brokers, cluster.schedulers[first]]
    for service in down:
        service.kill()
    assert await_takeover(cluster, epoch)[0] != first
    await_firing(rig)
    start_all(down)
    assert_whole(rig)
    recorded = {run.id for run in rig.client.runs.list("load/j0", state="succeeded")}
    assert {start.run_id for start in rig.starts("load/j0") if start.time < time.time() - 2} <= recorded


def test_the_etcd3_package_revokes_the_role_and_sees_it_claimed_under_a_higher_epoch(rig):
    cluster = rig.cluster.settle()
    port, epoch = cluster.etcd.members[0].address.rpartition(":")[2], cluster.role()[1]
    seen = subprocess.check_output(
        [sys.executable, "-c", REVOKE_FROM_OUTSIDE, port, cluster.prefix + keys.ROLE],
        env=os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"},
        timeout=60,
    )
    old, new = map(int, seen.split())
    assert epoch == old < new
    assert_whole(rig)


def test_with_etcd_down_running_tasks_finish_nothing_opens_and_a_catch_up_follows(rig):
    cluster = rig.cluster.settle()
    run = hold(rig, "storeless")
    cluster.etcd.members[0].kill()
    down = time.time()
    try:
        rig.release("held/storeless")
        # Nothing happening cannot be polled for: this outlasts a lease and several periods.
        time.sleep(4.5)
        assert [start for start in rig.starts() if start.at > down * 1000] == []
    finally:
        back = time.time()
        cluster.etcd.start()
    assert_whole(rig)
    assert_ends_once(rig, "storeless", run)
    assert run.get().finished_at.timestamp() < back
    due = [start.at for start in rig.starts("load/j0")]
    assert due == sorted(due)


def test_acknowledged_writes_survive_a_kill_of_everything(rig):
    cluster, jobs = rig.cluster.settle(), rig.client.jobs
    # A killed agent may lose what it holds, so the load ends here.
    jobs.delete_many(f"load/j{number}" for number in range(JOBS))
    jobs.put("waiting", app="kept", handler="note", servers=["s3"])
    run = jobs.run("kept/waiting")
    written = jobs.put("last", app="kept", handler="note", params={"n": 17})
    services = [*cluster.brokers, *cluster.schedulers.values(), *cluster.agents.values()]
    for process in [*cluster.etcd.members, *services]:
        process.kill(children=True)

    cluster.etcd.start()
    start_all([*cluster.brokers, *cluster.schedulers.values()])
    rig.add_agent("s3")
    kept = eventually(lambda: jobs.get("kept/last"))
    assert (kept.etag, kept.params) == (written.etag, {"n": 17})
    assert list(jobs.list(app="load")) == []
    assert eventually(lambda: run.wait(30)).state == "succeeded"
    assert len(rig.starts("kept/waiting")) == 1
