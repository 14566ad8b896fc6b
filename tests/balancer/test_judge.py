"""Flows on one server, second by second, with no clock and no store."""

import pytest

from tickwell.broker.balancer.link import Link
from tickwell.broker.balancer.post import AWAY_SECONDS, Post
from tickwell.broker.balancer.roster import Record
from tickwell.broker.balancer.rules import Rule, Rulebook, settings_of
from tickwell.broker.balancer.series import Series
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.internal.v1.uplink_pb2 import JoinRequest
from tickwell.model import limits
from tickwell.model.codec import from_plain
from tickwell.model.conditions import Term
from tickwell.v1.flow_pb2 import NEW_JOBS_QUEUE, NEW_JOBS_SKIP, Flow
from tickwell.v1.server_pb2 import Load

START = 1_800_000_000_000


def flow(when="cpu > 80", name="guard", **fields):
    return from_plain(Flow, {"name": name, "when": when, "then": {"new_jobs": "queue"}, **fields})


class Server:
    def __init__(self, *flows, **hello):
        self.now = START
        self.hello = Hello(name="s1", incarnation="a", started_at=START, **hello)
        self.calendars = set()
        self.define(*flows)
        self.meet_broker(ServerState())

    def define(self, *flows):
        self.book = Rulebook({each.name: each for each in flows})

    def meet_broker(self, state=None):
        self.post = Post(self.hello, Record(self.post.stored if state is None else state, 1), "broker")
        self.post.attach(Link(), self.hello)
        self.post.hear(JoinRequest(load=Load()), self.now)
        self.step()

    def step(self, stored=True):
        self.post.step(self.book, self.calendars, self.now, self.now / 1000)
        if stored:
            self.post.stored = ServerState.FromString(self.post.state.SerializeToString())

    def report(self, seconds=1, jobs=(), stored=True, **load):
        for _ in range(seconds):
            self.now += 1000
            self.post.hear(JoinRequest(load=Load(**load), running_jobs=jobs), self.now)
            self.step(stored)
        return self.gated

    def leave(self):
        self.post.detach(self.now, self.now / 1000)

    def wait(self, seconds):
        self.now += int(seconds * 1000)
        self.step()
        return self.gated

    @property
    def gated(self):
        return bool(self.post.settings(drained=False).gate.new_jobs)

    @property
    def status(self):
        return self.post.judge.explain(self.book.rules["guard"], self.now)

    def owed(self, field):
        return [owed for owed in self.post.state.owed if getattr(owed, field)]


ONE_OFFS = {"new_jobs": "queue", "run_job": "clean", "notify": ["oncall"]}


def test_when_must_hold_without_a_break():
    server = Server(flow(**{"for": "3s"}))
    assert not server.report(3, cpu=90)
    assert server.status.reason == "`cpu > 80` has held for 2s of 3s"
    assert not server.report(cpu=10)
    assert server.status.reason == "`cpu > 80` does not hold"
    assert not server.report(3, cpu=90)
    assert server.post.judge.due == server.now + 1000
    assert server.wait(1)
    assert dict(server.status.values) == {"cpu": 90}


def test_it_lasts_until_the_release_condition_and_then_rests():
    server = Server(flow(until="cpu < 60", cooldown="5s"))
    assert server.report(cpu=90)
    assert server.report(cpu=70)
    assert server.status.reason == "active until `cpu < 60`"
    assert not server.report(cpu=50)
    assert not server.report(2, cpu=90)
    assert server.status.reason == "resting for 3s more of its cooldown"
    server.meet_broker()
    assert not server.report(2, cpu=90)
    assert server.report(cpu=90)


def test_one_off_actions_are_owed_once_per_activation_whatever_the_broker():
    server = Server(flow(then=ONE_OFFS))
    server.report(5, cpu=90)
    server.meet_broker()
    assert server.gated
    assert "has not yet reported its load" in server.status.reason
    server.report(5, cpu=90)
    assert [owed.run_job for owed in server.owed("run_job")] == ["default/clean"]
    assert [owed.message for owed in server.owed("notify")] == [
        "flow guard is active on s1: cpu > 80 (cpu = 90)"
    ]
    server.report(cpu=10)
    server.report(cpu=90)
    assert len({owed.state.started_at for owed in server.owed("run_job")}) == 2


def test_a_gate_closes_at_once_and_opens_only_when_the_end_is_stored():
    server = Server(flow())
    assert server.report(cpu=90, stored=False)
    server.step()
    assert server.report(cpu=10, stored=False)
    assert not server.wait(0)


@pytest.mark.parametrize(
    "flows", [(), (flow("cpu > 95"),), (flow(servers=["s2"]),), (flow(labels={"a": "b"}),)]
)
def test_an_edit_or_a_delete_ends_the_activation(flows):
    server = Server(flow())
    assert server.report(cpu=90)
    server.define(*flows)
    assert not server.wait(0.1)
    assert server.post.state.owed[-1].state.ended_at == server.now
    assert not server.post.state.flows


def test_saving_the_same_flow_or_another_disturbs_nothing():
    server = Server(flow(**{"for": "2s"}))
    server.report(2, cpu=90)
    server.define(flow(**{"for": "2s"}), flow("disk > 1", "other"))
    assert server.report(cpu=90)
    server.define(flow(**{"for": "2s"}))
    assert server.report(cpu=90)
    assert len(server.post.state.owed) == 1


def test_a_missing_gauge_is_explained_and_does_not_hold():
    server = Server(flow('gauge("depth") > 5'))
    assert not server.report()
    assert server.status.reason.endswith("cannot be judged: its agent publishes no gauge named depth")
    assert server.report(gauges={"depth": 6})
    assert not server.report(gauges={"depth": float("nan")})


def test_a_new_broker_ends_nothing_on_a_partial_average():
    server = Server(flow("avg(cpu, 10) > 80"))
    assert server.report(20, cpu=100)
    server.meet_broker()
    assert server.report(cpu=0)
    assert "still collecting 10s of samples" in server.status.reason
    assert server.report(15, cpu=100)
    assert server.report(cpu=0)
    assert not server.report(cpu=0)
    assert server.status.values["avg(cpu, 10)"] == 80


def test_an_absent_agent_keeps_its_flows():
    server = Server(flow())
    server.report(cpu=90)
    server.leave()
    assert server.wait(60)
    assert server.status.reason.endswith("its agent is not connected")


def test_connected_turns_false_only_after_a_grace():
    server = Server(flow("not connected"), flow("true", "always", then={"pool_size": 1}, **{"for": "3s"}))
    server.leave()
    assert not server.wait(AWAY_SECONDS - 0.1)
    assert server.wait(0.2)
    assert list(server.post.state.flows) == ["guard"]
    server.meet_broker()
    assert not server.gated


def test_is_running_waits_for_a_sample_that_knew_the_question():
    server = Server(flow('not is_running("ops/backup")'))
    assert not server.report()
    assert not server.report(jobs=["ops/backup"])
    assert server.report()


def test_an_agent_is_not_told_of_other_apps_jobs():
    server = Server(flow('is_running("ops/backup") or is_running("iot/sync")'), apps=["iot"])
    assert list(server.post.settings(drained=False).watched_jobs) == ["iot/sync"]


def test_calendars_uptime_and_health():
    server = Server(flow('in_calendar("trading") and uptime >= 2 and health <= 3'))
    assert not server.report(2, memory=85)
    server.calendars.add("trading")
    assert server.report(memory=85)


def test_strain_shows_before_for_has_passed():
    server = Server(flow(then={"scheduler_role": "give_up"}, **{"for": "1h"}))
    assert server.post.judge.strained, "a server that has not reported might be loaded"
    server.report(cpu=10)
    assert not server.post.judge.strained
    server.report(cpu=90)
    assert server.post.judge.strained


def test_what_is_owed_is_bounded_and_says_so():
    server = Server(flow(then={"notify": [f"{'channel' * 15}{n}" for n in range(100)]}))
    for _ in range(30):
        server.report(cpu=90)
        server.report(cpu=0)
    assert limits.FLOW_OWED_BYTES * 0.9 < server.post.state.ByteSize() < limits.FLOW_OWED_BYTES * 1.01
    assert "the oldest was dropped" in server.post.faults["guard"]


def test_a_flow_that_flaps_keeps_no_one_message_growing():
    server = Server(flow())
    before = server.post.state
    assert server.report(cpu=90) and not server.report(cpu=10)
    assert server.post.judge.state is server.post.state is not before


def test_the_strictest_setting_wins():
    def merged(*actions):
        rules = [Rule(flow(name=f"f{n}", then=then)) for n, then in enumerate(actions)]
        return settings_of("s1", rules, drained=False, watched=())

    lenient = {"new_jobs": "queue", "except_priority": 5, "pool_size": 8, "log_level": "debug"}
    settings = merged(
        lenient, {"new_jobs": "skip", "except_priority": 9, "pool_size": 4, "log_level": "error"}
    )
    assert (settings.gate.new_jobs, settings.gate.except_priority) == (NEW_JOBS_SKIP, 9)
    assert (settings.pool_size, settings.log_level) == (4, "error")
    assert settings.gate.reason == "flow f1 is active on s1"
    assert not merged(lenient, {"new_jobs": "queue"}).gate.HasField("except_priority")
    settings = merged(lenient, {"pool_size": 16})
    assert (settings.gate.new_jobs, settings.gate.except_priority, settings.pool_size) == (
        NEW_JOBS_QUEUE,
        5,
        8,
    )


def test_a_stored_flow_that_cannot_be_read_stops_no_other():
    server = Server(flow(), Flow(name="broken", when="cpu >"))
    assert list(server.book.faults) == ["broken"]
    assert server.report(cpu=90)


def test_the_series_is_bounded_and_survives_a_clock_set_back():
    series = Series()
    for second in range(1000):
        series.add(Load(cpu=second, gauges={f"g{second}": 1}), START + second * 1000)
    loads = series.loads(0)
    assert [load.cpu for load in loads] == list(range(1000 - limits.LOAD_SERIES_SECONDS - 1, 1000))
    assert dict(loads[-1].gauges) == {"g999": 1}
    series.add(Load(cpu=7), START)
    assert series.value(Term("cpu", seconds=60)) == 7
