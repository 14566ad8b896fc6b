"""Whole clusters on an etcd that demands credentials, or that fills up."""

import ssl
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import Cluster, Etcd, eventually
from tickwell.model.errors import LimitExceeded
from tickwell.rpc.channels import CHANNEL_OPTIONS
from tickwell.store.base import Put, StoreFull

MIB = 1024 * 1024


def run_once(client, name):
    client.jobs.create(name, shell="echo hi")
    return client.jobs.run(name).wait(timeout=30).state


def test_tls_on_every_link_with_client_certificates_for_etcd(tmp_path, authority):
    with Etcd(tmp_path, tls=authority) as etcd, Cluster(tmp_path, etcd, tls=authority) as cluster:
        cluster.start(agent_flags=["--allow", "shell"])
        assert run_once(cluster.client(), "hello") == "succeeded"
        [run] = cluster.json("run", "list", "hello")
        assert "hi" in cluster.cli("run", "logs", run["id"])

        https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=authority.ca))
        fetch = urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open
        assert fetch(f"https://{cluster.brokers[0].http}/healthz").status == 200
        with pytest.raises(OSError):
            fetch(f"http://{cluster.brokers[0].http}/healthz")
        for service in (cluster.brokers[0], cluster.schedulers["s1"]):
            with grpc.insecure_channel(service.grpc, CHANNEL_OPTIONS) as plain, pytest.raises(grpc.RpcError):
                health_pb2_grpc.HealthStub(plain).Check(health_pb2.HealthCheckRequest(), timeout=10)


def test_a_cluster_runs_as_an_etcd_user_who_has_only_its_prefix(tmp_path):
    with Etcd(tmp_path, flags=["--bcrypt-cost=4"]) as etcd, Cluster(tmp_path, etcd) as cluster:
        cluster.store_options = etcd.require_password(cluster.store_options)
        cluster.up()
        assert run_once(cluster.client(), "hello") == "succeeded"
        assert cluster.client().status().healthy
        refused = cluster.run("scheduler", *cluster.store_flags, "--etcd-password", "wrong")
        [line] = refused.stderr.splitlines()
        assert refused.returncode and "check --etcd-user and --etcd-password" in line


def test_a_full_etcd_raises_an_alarm_and_the_cluster_recovers_without_a_restart(tmp_path):
    async def fill(store):
        """Until the cluster cannot make room either: the first alarm may count pages that are free."""
        for attempt in range(8):
            with pytest.raises(StoreFull):
                for n in range(1000):
                    await store.txn({}, [Put(f"ballast/{attempt}-{n}", bytes(MIB))])
            if not await store.reclaim():
                break

    with (
        Etcd(tmp_path, flags=[f"--quota-backend-bytes={16 * MIB}"]) as etcd,
        Cluster(tmp_path, etcd) as cluster,
    ):
        cluster.start(agent_flags=["--allow", "shell"])
        client = cluster.client()
        client.jobs.create("tick", every="200ms", shell="true")
        eventually(lambda: client.jobs.stats("tick").total.successes)

        cluster.with_store(fill)
        [problem] = eventually(
            lambda: [each for each in client.status().problems if each.reason == "STORE_FULL"]
        )
        assert "--quota-backend-bytes" in problem.remedy
        with pytest.raises(LimitExceeded, match="full"):
            client.jobs.create("refused", shell="true")

        stalled_at = client.jobs.stats("tick").total.successes
        etcd.delete(f"{cluster.prefix}ballast/")
        eventually(lambda: client.jobs.stats("tick").total.successes > stalled_at + 3)
        assert run_once(client, "accepted") == "succeeded"
        eventually(lambda: client.status().healthy)
