import pytest

from broker.parts import Api, Desk
from harness import Cluster


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture(scope="package")
def shared(tmp_path_factory, etcd):
    """A broker, a scheduler and an agent. Each test keeps to apps of its own."""
    with Cluster(tmp_path_factory.mktemp("broker"), etcd) as cluster:
        yield cluster.start(agent_flags=["--allow", "shell"])


@pytest.fixture(scope="package")
def api(shared):
    return Api(shared)
