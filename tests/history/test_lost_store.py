"""A cluster's etcd is lost, its PostgreSQL is not, and its backup is restored to an empty etcd."""

from pathlib import Path

import grpc
import psycopg

from broker.parts import Api, job, refused
from harness import Cluster, eventually
from tickwell.model.runs import SUCCEEDED

HANDLERS = ["--module", Path(__file__).with_name("handlers.py")]


def soon(probe):
    """Polls across the moment in which a broker starts over."""
    return eventually(probe, 60, ignore=(grpc.RpcError, AssertionError))


def test_a_restore_takes_over_the_history_of_a_lost_store(cluster, tmp_path, etcd, postgres_url):
    def run_once(api, name):
        run = soon(lambda: api.TriggerJob(job=name, request_id=f"{name} {len(ran)}"))
        soon(lambda: api.GetRun(id=run.id).state == SUCCEEDED)
        ran.append(run.id)

    def listed(**request):
        return [(run.job, run.id) for run in new.ListRuns(**request).runs]

    def clusters_connected():
        with psycopg.connect(postgres_url) as conn:
            return conn.execute(
                "SELECT count(DISTINCT application_name) FROM pg_stat_activity "
                "WHERE datname = current_database() AND starts_with(application_name, 'tickwell')"
            ).fetchone()[0]

    flags, ran = {"broker_flags": ["--history", postgres_url], "agent_flags": HANDLERS}, []
    with Cluster(tmp_path / "lost", etcd) as lost:
        lost.start(**flags)
        old = Api(lost)
        old.BatchPutJobs(jobs=[job(name, handler="echo", params={}) for name in ("a/kept", "a/idle")])
        run_once(old, "a/kept")
        backup = old.backup()
        old.CreateJob(job=job("a/later", handler="echo", params={}))
        for name in ("a/later", "a/kept"):
            run_once(old, name)

        cluster.start(**flags)
        new = Api(cluster)
        assert "FOREIGN_HISTORY" in new.problems()
        with refused("HISTORY_IN_USE"):
            new.restore(backup)

    # An application makes a job before the restore. It has the uid of a/kept, and a run that stays open.
    new.CreateJob(job=job("b/early", handler="nobody_has_it"))
    new.TriggerJob(job="b/early")
    with refused("FOREIGN_HISTORY"):
        new.ListRuns(job="b/early")
    eventually(lambda: clusters_connected() == 1, 60)
    with refused("FOREIGN_HISTORY"):
        new.restore((Path(__file__).parents[1] / "broker/fixtures/format-1.backup").read_bytes())

    assert new.restore(backup, replace=True).jobs == 2
    soon(lambda: new.PutJob(job=job("b/new", handler="echo")))
    soon(lambda: listed() == [("a/kept", ran[2]), ("a/later", ran[1]), ("a/kept", ran[0])])
    assert b"done" in b"".join(chunk.data for chunk in new.ReadLogs(id=ran[2]))
    assert "history lacks the runs" in new.ListRuns().warnings[-1]
    assert listed(job="b/new") == listed(job="a/idle") == []
    run_once(new, "a/kept")
    stats = new.GetJobStats(job="a/kept")
    assert [run.id for run in stats.recent] == [ran[3], ran[2], ran[0]]
    assert stats.total.successes == stats.today.successes + stats.yesterday.successes == 3
