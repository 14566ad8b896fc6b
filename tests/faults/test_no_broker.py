"""What a scheduler does by itself while no broker runs."""

import re
import sys
import urllib.request

import pytest

from harness import Cluster, Etcd, eventually
from tickwell.model.limits import MIB
from tickwell.store.base import Put, StoreFull

IMPATIENT = """
from tickwell.scheduler import election, trimming
election.RECLAIM_SECONDS = trimming.EVERY_SECONDS = 0.2
trimming.ABSENCE_SECONDS = 1
from tickwell.cli.main import main
main()
"""


def test_a_scheduler_reclaims_a_full_etcd_to_take_the_role_and_says_that_no_broker_runs(tmp_path):
    async def fill(store):
        with pytest.raises(StoreFull):
            for _ in range(1000):
                await store.txn({}, [Put("overwritten", bytes(MIB))])

    quota = f"--quota-backend-bytes={8 * MIB}"
    with Etcd(tmp_path, flags=[quota]) as etcd, Cluster(tmp_path, etcd) as cluster:
        scheduler = cluster.scheduler("s1", "--metrics", "127.0.0.1:0")
        scheduler.stop()
        cluster.with_store(fill)
        scheduler.command[:3] = [sys.executable, "-c", IMPATIENT]
        scheduler.start()
        assert eventually(cluster.role)[0] == "s1"

        scheduler.wait_for("no broker has run for")
        address = re.findall(r"/healthz on (\S+)", scheduler.log())[-1]
        page = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/metrics")
        assert re.search(rb"\ntickwell_scheduler_broker_absence_seconds\S* [1-9]", page.read())
