import pytest

from balancer.rig import Rig
from harness import Cluster


@pytest.fixture(scope="package")
def shared_rig(tmp_path_factory, etcd, postgres):
    with Cluster(tmp_path_factory.mktemp("balancer"), etcd) as cluster:
        yield Rig(cluster, postgres.new_database())


@pytest.fixture
def rig(shared_rig):
    """Two brokers and three servers, shared. A test leaves them running, and its flows are deleted."""
    yield shared_rig
    shared_rig.press()
    for flow in list(shared_rig.client.flows.list()):
        shared_rig.client.flows.delete(flow.name)


@pytest.fixture
def webhook(rig, webhook):
    """What the channel `oncall` has been sent."""
    rig.client.channels.put("oncall", f"{webhook.url}/")
    return webhook.taken
