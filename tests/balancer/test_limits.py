import pytest

from tickwell.broker.balancer.admission import await_name
from tickwell.broker.balancer.ledger import Ledger
from tickwell.broker.balancer.roster import Roster
from tickwell.broker.catalog import Catalog
from tickwell.broker.draft import Draft
from tickwell.broker.edits import shared
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded
from tickwell.store import keys
from tickwell.store.base import Item
from tickwell.v1.flow_pb2 import Flow


async def test_servers(embedded_store):
    roster, gone = Roster(), ServerState(left_at=1).SerializeToString()
    roster.apply(Item(f"{keys.SERVERS}s{number}", gone, 1) for number in range(limits.SERVERS - 1))
    ledger = Ledger(embedded_store, roster, "broker", lambda post: None)
    await await_name(Hello(name="last", incarnation="a"), ledger, None)
    ledger.claim("last")
    await await_name(Hello(name="s0", incarnation="b"), ledger, None)
    with pytest.raises(LimitExceeded, match="5,000 servers"):
        await await_name(Hello(name="one-more", incarnation="c"), ledger, None)


def test_flows(embedded_store):
    draft = Draft(Catalog(embedded_store), 0)
    for number in range(limits.FLOWS):
        shared.put_flow(draft, Flow(name=f"f{number}", when="true"))
    with pytest.raises(LimitExceeded, match="200 flows"):
        shared.put_flow(draft, Flow(name="one-more", when="true"))
