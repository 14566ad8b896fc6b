"""The directory across two real brokers, through clients of the uplink that report whatever a test says."""

import queue
import secrets
import threading
from contextlib import ExitStack

import grpc
import pytest

from harness import eventually
from tickwell import Client, InvalidArgument, NotFound
from tickwell.internal.v1.directory_pb2 import FlowState, ServerState
from tickwell.internal.v1.dispatch_pb2 import AgentMessage, Hello
from tickwell.internal.v1.dispatch_pb2_grpc import DispatchServiceStub
from tickwell.internal.v1.uplink_pb2 import JoinRequest
from tickwell.internal.v1.uplink_pb2_grpc import UplinkServiceStub
from tickwell.model import limits
from tickwell.model.times import now_ms
from tickwell.rpc.status import to_error
from tickwell.store import keys
from tickwell.store.base import Put
from tickwell.v1.server_pb2 import Load

IDLE = Load(cpu=10)


class Puppet:
    """Reports `load` ten times a second, unless it is None."""

    def __init__(self, stub, hello, load):
        self.hello, self.load = hello, load
        self.told, self.peers, self.sent = [], None, 0
        self._ended = queue.Queue()
        self._gone = threading.Event()
        self._call = stub.Join(self._requests())
        threading.Thread(target=self._listen, daemon=True).start()

    def _requests(self):
        yield JoinRequest(hello=self.hello)
        while not self._gone.wait(0.1):
            if self.load is not None:
                self.sent += 1
                yield JoinRequest(load=self.load)

    def _listen(self):
        try:
            for response in self._call:
                if response.HasField("peers"):
                    self.peers = set(response.peers.addresses)
                if response.HasField("settings"):
                    self.told.append(response.settings)
        except grpc.RpcError as error:
            self._ended.put(error)

    def joined(self):
        eventually(lambda: self.told, what=f"{self.hello.name} to be admitted")
        return self

    def refusal(self):
        return self._ended.get(timeout=20)

    def leave(self):
        self._gone.set()
        self._call.cancel()


@pytest.fixture
def join(rig):
    with ExitStack() as stack:

        def join(name, broker=0, token=None, load=IDLE, **hello):
            stub = rig.cluster.stub(UplinkServiceStub, token, rig.cluster.brokers[broker].grpc)
            hello = Hello(
                **{"name": name, "incarnation": secrets.token_hex(8), "started_at": now_ms()} | hello
            )
            puppet = Puppet(stub, hello, load)
            stack.callback(puppet.leave)
            return puppet

        yield join


@pytest.fixture
def clients(rig):
    with ExitStack() as stack:
        yield [stack.enter_context(Client(broker.grpc, token=rig.token)) for broker in rig.cluster.brokers]


def test_every_broker_lists_every_server_and_explains_every_flow(rig, join, clients):
    first = join(
        "p-first", 0, load=Load(cpu=85, running=3, gauges={"depth": 7}), labels={"kind": "p"}
    ).joined()
    join("p-second", 1, load=Load(cpu=30, memory=20), labels={"kind": "p"}).joined()
    assert first.peers == {scheduler.grpc for scheduler in rig.cluster.schedulers.values()}
    rig.client.flows.put("deep", when='gauge("depth") > 5', labels={"kind": "p"}, then={"pool_size": 2})

    def seen_by(client):
        servers = {server.name: server for server in client.servers.list(with_series=True)}
        one, two = servers["p-first"], servers["p-second"]
        assert (one.cpu, one.health, one.running, one.gauges, one.role) == (85, 2, 3, {"depth": 7}, "none")
        assert (two.cpu, two.health, one.active_flows, two.active_flows) == (30, 4, ["deep"], [])
        assert len(one.series) > 1 < len(two.series)
        assert sorted(servers[name].role for name in rig.names) == ["scheduler", "spare", "spare"]
        status = {each.server: each for each in client.flows.get("deep").status}
        assert status["p-first"].active and status["p-first"].values == {'gauge("depth")': 7}
        assert "publishes no gauge named depth" in status["p-second"].reason
        assert "lacks the label kind=p" in status["s1"].reason
        assert [each.server for flow in client.flows.list() for each in flow.status] == ["p-first"]
        return True

    for client in clients:
        eventually(lambda client=client: seen_by(client), ignore=(AssertionError, KeyError))
    eventually(lambda: first.told[-1].pool_size == 2)

    def stored():
        page = rig.cluster.with_store(lambda store: store.range(keys.DIRECTORY, keys.end_of(keys.DIRECTORY)))
        return {item.key: item for item in page.items if item.key.split("/")[-1] not in rig.names}

    def is_recorded():
        state = ServerState.FromString(stored()[keys.SERVERS + "p-first"].value)
        return "deep" in state.flows and not state.owed

    eventually(is_recorded)
    before, sent = stored(), first.sent
    eventually(lambda: first.sent > sent + 6)
    assert stored() == before, "samples that nobody asks for must not reach the store"


def test_a_name_is_refused_while_its_owner_answers_and_free_once_it_does_not(rig, join):
    owner = join("p-name").joined()
    for rival in [join("p-name", 0), join("p-name", 1)]:
        assert rival.refusal().code() == grpc.StatusCode.ALREADY_EXISTS
    owner.leave()
    owner = join("p-name", 1, load=None).joined()
    join("p-name", 1).joined()
    assert "while this one was silent" in owner.refusal().details()


def test_an_absent_agents_name_is_kept_from_tokens_that_do_not_cover_its_apps(rig, join, clients):
    scopes = {"all": [], "one": ["one"], "rotated": ["one"], "two": ["two"], "both": ["one", "two"]}
    tokens = {
        name: rig.client.tokens.create(f"keep-{name}", role="agent", apps=apps).secret
        for name, apps in scopes.items()
    }

    def attaches(token):
        """Dials a scheduler without asking a broker."""
        stub = rig.cluster.stub(DispatchServiceStub, tokens[token], rig.cluster.schedulers["s1"].grpc)
        outbox = queue.Queue()
        outbox.put(AgentMessage(hello=Hello(name="p-kept", incarnation="direct")))
        call = stub.Attach(iter(outbox.get, None))
        try:
            return bool(next(call))
        except grpc.RpcError as error:
            assert to_error(error).reason == "NAME_RESERVED"
            return False
        finally:
            call.cancel()
            outbox.put(None)

    def visit(token, **hello):
        puppet = join("p-kept", token=tokens[token], **hello).joined()

        async def is_stored(store):
            items = (await store.range(keys.HELLOS + "p-kept")).items
            return items and Hello.FromString(items[0].value).incarnation == puppet.hello.incarnation

        eventually(lambda: rig.cluster.with_store(is_stored))
        puppet.leave()
        eventually(lambda: not any(client.servers.get("p-kept").connected for client in clients))

    def refuse(token):
        for broker in (0, 1):
            assert to_error(join("p-kept", broker, tokens[token]).refusal()).reason == "NAME_RESERVED"
        assert not attaches(token)

    visit("one")
    refuse("two")
    assert attaches("rotated")
    visit("rotated")
    visit("all")
    refuse("both")
    visit("all", apps=["one"])  # which lets a narrower token follow
    visit("one")
    visit("both")
    refuse("two")
    clients[0].tokens.revoke("keep-both")
    eventually(lambda: attaches("two"))
    visit("two")


def test_an_agent_that_changes_brokers_keeps_its_gate_and_fires_nothing_again(rig, join, webhook):
    rig.client.flows.put(
        "hot", when="cpu > 80", servers=["p-mover"], then={"new_jobs": "queue", "notify": ["oncall"]}
    )
    before = join("p-mover", 0, load=Load(cpu=90))
    eventually(lambda: webhook)
    # The old stream stays open, as it does behind a partition.
    after = join("p-mover", 1, load=Load(cpu=90), incarnation=before.hello.incarnation).joined()
    assert before.refusal().code() == grpc.StatusCode.UNAVAILABLE
    eventually(lambda: after.sent > 3)
    assert all(settings.gate.new_jobs for settings in after.told)
    after.load = Load(cpu=0)
    eventually(lambda: not after.told[-1].gate.new_jobs)
    eventually(lambda: [bool(each.ended_at) for each in rig.client.flows.get("hot").activations] == [True])
    assert [(alert["kind"], alert["message"]) for alert in webhook] == [
        ("flow", "flow hot is active on p-mover: cpu > 80 (cpu = 90)")
    ]


def test_a_token_limited_to_an_app_neither_serves_nor_sees_another(rig, join):
    client = rig.client
    agent, viewer = (
        client.tokens.create(f"red-{role}", role=role, apps="red").secret for role in ("agent", "viewer")
    )
    for app in ("red", "blue"):
        client.jobs.put("watched", app=app, handler="note")
        client.flows.put(
            f"of-{app[0]}",
            when=f'not is_running("{app}/watched")',
            labels={"kind": "q"},
            then={"pool_size": 1},
        )
    assert join("p-greedy", token=agent, apps=["blue"]).refusal().code() == grpc.StatusCode.PERMISSION_DENIED
    red = join("p-red", token=agent, labels={"kind": "q"}).joined()
    join("p-blue", apps=["blue"], labels={"kind": "q"}).joined()
    join("p-both", apps=["blue", "red"]).joined()
    eventually(lambda: list(red.told[-1].watched_jobs) == ["red/watched"])
    eventually(
        lambda: client.servers.get("p-red").active_flows == ["of-b", "of-r"] and client.servers.get("p-both")
    )

    limited = client.with_options(token=viewer)
    servers = {server.name: server for server in limited.servers.list()}
    assert "p-blue" not in servers
    assert servers["p-red"].apps == servers["p-both"].apps == ["red"]
    assert servers["p-red"].active_flows == ["of-r"]
    assert [flow.name for flow in limited.flows.list()] == ["of-r"]
    assert "blue" not in repr(limited.flows.get("of-r").to_dict())
    for hidden in (lambda: limited.servers.get("p-blue"), lambda: limited.flows.get("of-b")):
        with pytest.raises(NotFound):
            hidden()


def test_the_servers_of_a_dead_broker_are_adopted_and_in_time_forgotten(rig):
    client = rig.client
    client.flows.put("stale", when="cpu > 80", servers=["p-old"], then={"pool_size": 1})
    long_ago = now_ms() - limits.FORGET_SERVER_MS - 1
    states = {
        "p-old": ServerState(
            broker="dead", left_at=long_ago, flows={"stale": FlowState(started_at=long_ago)}
        ),
        "p-recent": ServerState(broker="dead", left_at=long_ago + 600_000),
        "p-orphan": ServerState(broker="dead"),
    }
    puts = [Put(keys.SERVERS + name, state.SerializeToString()) for name, state in states.items()]
    rig.cluster.with_store(lambda store: store.txn({}, puts))
    eventually(
        lambda: (
            {s.name: s.connected for s in client.servers.list() if s.name in states}
            == {"p-recent": False, "p-orphan": False}
        )
    )
    assert [bool(each.ended_at) for each in client.flows.get("stale").activations] == [True]


def test_oversized_agents_are_refused(join):
    too_many = {f"g{number}": 1 for number in range(limits.AGENT_GAUGES + 1)}
    for puppet in (
        join("p-big", handlers=["h" * limits.HELLO_BYTES]),
        join("p-gauges", load=Load(gauges=too_many)),
    ):
        assert puppet.refusal().code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert join("no name").refusal().code() == grpc.StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(
    ("fields", "field", "words"),
    [
        ({"when": "cpus > 80"}, "when", "did you mean cpu?"),
        ({"until": 'is_running("no/such")'}, "until", "no/such"),
        ({"when": 'in_calendar("nosuch")'}, "when", "no calendar 'nosuch'"),
        ({"then": {"run_job": "no/such"}}, "then.run_job", "no/such"),
        ({"then": {"notify": ["nosuch"]}}, "then.notify", "no channel 'nosuch'"),
    ],
)
def test_a_flow_that_names_what_does_not_exist_is_refused(rig, fields, field, words):
    with pytest.raises(InvalidArgument, match=words) as raised:
        rig.client.flows.put("bad", **{"when": "cpu > 80", "then": {"new_jobs": "queue"}} | fields)
    assert raised.value.field == field
    assert not list(rig.client.flows.list())
