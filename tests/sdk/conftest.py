import itertools
from pathlib import Path

import pytest

from harness import Cluster

_apps = itertools.count()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("sdk")) as cluster:
        cluster.up("--module", Path(__file__).with_name("server_handlers.py"))
        yield cluster


@pytest.fixture(scope="session")
def client(server):
    return server.client()


@pytest.fixture
def app():
    """An app that no other test uses."""
    return f"app{next(_apps)}"
