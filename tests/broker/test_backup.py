"""Backup and restore, between real clusters."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import grpc

from broker.parts import Api, job, refused
from harness import Cluster, eventually
from tickwell.model.runs import LOST, MISSED, RUNNING, SUCCEEDED
from tickwell.model.times import format_time, now_ms, timestamp_ms
from tickwell.v1 import token_pb2
from tickwell.v1.cluster_pb2 import RestoreRequest

FIXTURES = Path(__file__).parent / "fixtures"
SHELL = ["--allow", "shell"]


def soon(probe):
    """Polls across the moment in which a broker starts over."""
    return eventually(probe, ignore=(grpc.RpcError, AssertionError))


def running(api, name):
    run = api.TriggerJob(job=name)
    soon(lambda: api.GetRun(id=run.id).state == RUNNING)
    return run.id


def test_todays_home_opens_and_moves_to_etcd_by_backup(tmp_path, cluster):
    with Cluster(tmp_path / "old") as old:
        shutil.unpack_archive(FIXTURES / "format-1-home.tar.xz", old.home)
        old.up()
        api = Api(old)
        assert api.names() == ["shop/finished", "shop/manual", "shop/nightly"]
        assert api.GetJob(job="shop/nightly").calendar == "weekdays"
        (run,) = api.ListRuns(job="shop/manual").runs
        assert run.state == SUCCEEDED and [chunk.data for chunk in api.ReadLogs(id=run.id)] == [b"hello\n"]

        ticking = api.CreateJob(job=job("shop/tick", shell="true", every="500ms"))
        api.CreateJob(job=job("shop/slow", shell="sleep 60"))
        viewer = api.CreateToken(token={"name": "reader", "role": token_pb2.ROLE_VIEWER}).secret
        open_run = running(api, "shop/slow")
        data = api.backup()
        api.CancelRun(id=open_run)

    api = Api(cluster.start(agent_flags=SHELL))
    before = now_ms()
    restored = api.restore(data)
    assert (restored.jobs, restored.apps) == (5, 1)
    runs = soon(lambda: api.ListRuns(job="shop/tick", states=[SUCCEEDED]).runs)
    due = timestamp_ms(runs[-1].scheduled_at)
    assert due >= before and (due - timestamp_ms(ticking.created_at)) % 500 == 0
    assert api.GetRun(id=open_run).state == LOST
    assert api.GetJobStats(job="shop/finished").total.triggers == 1
    assert not api.ListRuns(job="shop/finished").runs
    assert Api(cluster, viewer).GetJobStats(job="shop/manual").total.successes == 1

    # Back to an earlier day, in a cluster that has jobs, history and an open run.
    earlier = (FIXTURES / "format-1.backup").read_bytes()
    open_run, epoch = running(api, "shop/slow"), api.GetStatus().epoch
    with refused("CLUSTER_NOT_EMPTY"):
        api.restore(earlier)
    with refused("BACKUP_DAMAGED"):
        api.restore(earlier[:-1], replace=True)
    assert api.GetStatus().epoch == epoch and len(api.names()) == 5
    assert api.restore(earlier, replace=True).jobs == 3
    soon(lambda: api.GetRun(id=open_run).state == LOST and api.GetStatus().epoch > epoch)
    assert api.names() == ["shop/finished", "shop/manual", "shop/nightly"]
    with refused("BAD_TOKEN"):
        Api(cluster, viewer).GetCaller()
    api.CreateJob(job=job("shop/tick", shell="true"))
    assert not api.ListRuns(job="shop/tick").runs


def test_an_interrupted_restore_shows_and_is_finished_by_running_it_again(cluster):
    api = Api(cluster.start(schedulers=0, agents=0))
    api.BatchPutJobs(jobs=[job(f"a/j{number}") for number in range(300)])
    data = api.backup()
    api.PutJob(job=job("a/later"))
    broker, call = cluster.brokers[0], api.raw["Restore"]
    # With history locked, the restore waits just short of its last transaction.
    with closing(sqlite3.connect(cluster.folder / "history.db")) as history:
        history.execute("BEGIN IMMEDIATE")
        restoring = call.func.future(iter([RestoreRequest(data=data, replace=True)]), **call.keywords)
        eventually(lambda: not api.names(search="later"))
        assert not restoring.done()
        broker.kill()
    broker.start()
    soon(lambda: "RESTORING" in api.problems())
    with refused("RESTORING"):
        api.CreateJob(job=job("a/new"))
    assert api.restore(data).jobs == 300
    soon(lambda: "RESTORING" not in api.problems() and api.PutJob(job=job("a/new")))
    assert api.GetStatus().jobs == 301


def test_an_at_job_that_falls_due_between_backup_and_restore_has_one_outcome(cluster):
    # Nothing fires before there is a scheduler, however long the backup takes.
    api = Api(cluster.start(schedulers=0, agents=0))
    due = now_ms() + 500
    for name, at in {"ran": due, "ran-and-went": due, "went": due, "later": due + 3_600_000}.items():
        api.CreateJob(job=job(f"a/{name}", shell="true", at=format_time(at)))
    data = api.backup()
    api.DeleteJob(job="a/went")
    cluster.start(brokers=0, agent_flags=SHELL)
    eventually(lambda: len(api.ListRuns(app="a", states=[SUCCEEDED]).runs) == 2)
    api.DeleteJob(job="a/ran-and-went")
    api.restore(data, replace=True)
    (missed,) = soon(lambda: api.ListRuns(job="a/went").runs)
    assert missed.state == MISSED and "between a backup and its restore" in missed.reason
    outcomes = sorted((run.job, run.state) for run in api.ListRuns(app="a").runs)
    assert outcomes == [("a/ran", SUCCEEDED), ("a/ran-and-went", SUCCEEDED), ("a/went", MISSED)]
