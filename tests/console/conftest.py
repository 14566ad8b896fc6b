from pathlib import Path

import pytest

from harness import Cluster


@pytest.fixture(scope="session")
def site(tmp_path_factory, etcd):
    """The whole server s1, and the spare s2. Tests share it, each with apps of its own."""
    with Cluster(tmp_path_factory.mktemp("console"), etcd) as cluster:
        cluster.up("--module", Path(__file__).with_name("handlers.py"))
        cluster.scheduler("s2")
        cluster.url = f"http://{cluster.brokers[0].http}"
        yield cluster.settle()


@pytest.fixture(scope="session")
def admin(site):
    return site.client()
