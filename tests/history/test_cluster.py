"""Real processes: two brokers on PostgreSQL, two schedulers and an agent."""

from collections import Counter
from functools import partial
from pathlib import Path

import pytest

from harness import Cluster, eventually
from tickwell.internal.v1.stored_pb2 import BrokerMember
from tickwell.model import runs
from tickwell.model.errors import FailedPrecondition, NotFound
from tickwell.store import keys
from tickwell.v1 import run_service_pb2 as api
from tickwell.v1.alert_pb2 import Channel, PutChannelRequest
from tickwell.v1.alert_pb2_grpc import ChannelServiceStub
from tickwell.v1.run_service_pb2_grpc import RunServiceStub
from tickwell.v1.token_pb2 import ListAuditEventsRequest
from tickwell.v1.token_pb2_grpc import TokenServiceStub


@pytest.fixture(scope="module")
def shared(tmp_path_factory, etcd, postgres):
    with Cluster(tmp_path_factory.mktemp("history"), etcd) as cluster:
        handlers = ["--module", Path(__file__).with_name("handlers.py")]
        yield cluster.start(
            2, 2, 1, broker_flags=["--history", postgres.new_database()], agent_flags=handlers
        )


@pytest.fixture(scope="module")
def client(shared):
    return shared.client()


def leader_first(cluster):
    async def leading_pid(store):
        for leader in (await store.range(keys.LEADING_BROKER)).items:
            for member in (await store.range(keys.BROKERS + leader.value.decode())).items:
                return BrokerMember.FromString(member.value).pid
        return None

    pid = eventually(lambda: cluster.with_store(leading_pid))
    return sorted(cluster.brokers, key=lambda broker: broker.pid != pid)


def test_an_audit_event_is_stored_before_its_call_returns(shared, client):
    other = shared.stub(TokenServiceStub, address=shared.brokers[1].grpc)
    for n in range(3):
        for action, call in {
            "CreateToken": partial(client.tokens.create, role="viewer"),
            "CreateJob": partial(client.jobs.create, handler="echo"),
            "TriggerJob": client.jobs.run,
        }.items():
            call(f"audited-{n}")
            (event,) = other.ListAuditEvents(ListAuditEventsRequest(page_size=1)).events
            assert (event.action, event.target.removeprefix("default/")) == (action, f"audited-{n}")


@pytest.mark.parametrize("which", [0, 1], ids=["leading broker", "other broker"])
def test_a_run_is_watched_and_its_log_followed_to_the_end(shared, client, tmp_path, which):
    stub = shared.stub(RunServiceStub, address=leader_first(shared)[which].grpc)
    client.jobs.put("watched", handler="echo", params={"until": str(tmp_path / "go"), "value": 17})
    run = client.jobs.run("watched").id
    states, log = (
        stub.WatchRun(api.WatchRunRequest(id=run)),
        stub.ReadLogs(api.ReadLogsRequest(id=run, follow=True)),
    )
    assert next(states).state in runs.OPEN
    assert b"begun" in next(log).data
    assert stub.ListRuns(api.ListRunsRequest(job="watched")).runs[0].id == run
    (tmp_path / "go").touch()
    *_, last = states
    assert (last.state, last.result, last.server) == (runs.SUCCEEDED, "17", "s1")
    (rest,) = log
    assert b"done" in rest.data and b"begun" not in rest.data


def test_cancel_and_retry(client, tmp_path):
    client.jobs.put("stopped", handler="echo")
    run = client.jobs.run("stopped", params={"until": str(tmp_path / "go"), "value": [1]})
    with pytest.raises(FailedPrecondition, match="wait for it to end"):
        run.retry()
    run.cancel()
    cancelled = run.wait()
    assert (cancelled.state, cancelled.reason) == ("cancelled", "cancelled by admin")
    assert run.cancel().state == "cancelled"
    (tmp_path / "go").touch()
    again = run.retry(request_id="once")
    assert run.retry(request_id="once").id == again.id != run.id
    ended = again.wait()
    assert (ended.result, ended.trigger, ended.scheduled_at) == ([1], "retry", cancelled.scheduled_at)
    with pytest.raises(FailedPrecondition, match="has ended already"):
        again.cancel()
    client.jobs.delete("stopped")
    assert again.get().job == "default/stopped"
    with pytest.raises(FailedPrecondition, match="has been deleted"):
        again.retry()
    with pytest.raises(NotFound):
        client.runs.get("fffff-1")


def test_a_grid_s_levels_and_errors_are_in_its_record(client):
    client.jobs.put("grid", handler="split", distribution="grid", params={"fail": True})
    run = client.jobs.run("grid").wait()
    assert "as asked" in run.error
    assert sorted(task.item for task in run.tasks if task.error) == [0, 1, 2]
    levels = client.jobs.stats("grid").recent[0].levels
    assert [(level.name, level.total, level.failed) for level in levels] == [("split", 1, 0), ("echo", 3, 3)]


def test_runs_that_end_between_two_pages_show_once(shared, client, tmp_path):
    client.jobs.put("paged", handler="echo", overlap="allow")
    before = [client.jobs.run("paged", params={}) for _ in range(2)]
    for run in before:
        run.wait()
    gates = [tmp_path / f"go{n % 2}" for n in range(6)]
    opened = [client.jobs.run("paged", params={"until": str(gate)}) for gate in gates]
    stub, request, seen = shared.stub(RunServiceStub), api.ListRunsRequest(job="paged", page_size=2), []
    for number in range(4):
        page = stub.ListRuns(request)
        seen += [run.id for run in page.runs]
        request.page_token = page.next_page_token
        gates[number].touch()
        for run in opened[number % 2 :: 2]:
            run.wait()
    assert (seen, request.page_token) == ([run.id for run in [*before, *opened][::-1]], "")


def test_records_and_alerts_are_exact_when_the_archiver_and_the_holder_die(shared, client, tmp_path, webhook):
    def fail(times):
        for _ in range(times):
            assert client.jobs.run("faults/streak", params={"fail": True}).wait().state == "failed"

    def alerts():  # one that was sent just before a kill may be sent again
        return list({body["id"]: body["kind"] for body in webhook.taken}.values())

    tally, jobs = tmp_path / "tally", [f"j{n}" for n in range(5)]
    shared.stub(ChannelServiceStub).PutChannel(
        PutChannelRequest(channel=Channel(name="hook", url=webhook.url))
    )
    client.jobs.put("streak", app="faults", handler="echo", params={}, alerts={"notify": ["hook"]})
    for name in jobs:
        client.jobs.put(
            name, app="faults", handler="tallied", every=0.1, overlap="allow", params={"tally": str(tally)}
        )
    client.jobs.run("faults/streak").wait()
    fail(5)
    (archiving, _), holder = leader_first(shared), shared.holder()
    archiving.kill()
    holder.kill()
    archiving.spawn()
    fail(5)
    assert eventually(alerts) == ["failure"]
    fail(1)
    eventually(lambda: alerts() == ["failure", "consecutive_failures"])
    archiving.ready()
    for name in jobs:
        client.jobs.pause(f"faults/{name}")

    def agree():
        own = [tuple(line.split()) for line in tally.read_text().splitlines()]
        listed = [(run.job, run.id, run.state) for run in client.runs.list(app="faults")]
        assert Counter(run for run in listed if run[0] != "faults/streak") == Counter(own)
        for job in {job for job, _, _ in own}:
            states, stats = Counter(state for each, _, state in own if each == job), client.jobs.stats(job)
            total = stats.total
            assert (total.triggers, total.successes, total.failures) == (
                states.total(),
                states["succeeded"],
                states["failed"],
            )
            assert stats.today.triggers + stats.yesterday.triggers == total.triggers
        return own

    eventually(agree)
    assert client.jobs.stats("faults/streak").consecutive_failures == 11
