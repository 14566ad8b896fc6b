"""Port 0, which the harness itself avoids, and the ports that it hands out instead."""

import os
import subprocess
import sys

from harness import Cluster, free_port
from harness.process import ROOT

ANY = "127.0.0.1:0"


def test_no_port_is_handed_out_twice_by_one_process_or_by_two():
    ours = [free_port() for _ in range(600)]
    script = "from harness import free_port; print(*(free_port() for _ in range(600)))"
    env = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    theirs = map(int, subprocess.check_output([sys.executable, "-c", script], env=env).split())
    assert len({*ours, *theirs}) == 1200


def test_services_on_port_zero_find_each_other(cluster):
    cluster.start(
        broker_flags=["--listen", ANY, "--http", ANY],
        scheduler_flags=["--listen", ANY],
        agent_flags=["--allow", "shell"],
    )
    client = cluster.client()
    client.jobs.create("hello", shell="true")
    assert client.jobs.run("hello").wait().state == "succeeded"


def test_up_on_port_zero_is_found_through_its_home(tmp_path):
    with Cluster(tmp_path) as cluster:
        assert cluster.up("--listen", ANY, "--http", ANY).http != ANY
        assert cluster.json("status", env={"TICKWELL_BROKER": "", "TICKWELL_TOKEN": ""})["brokers"] == 1
