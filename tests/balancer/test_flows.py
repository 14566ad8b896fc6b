"""Each action of a flow, on real servers, by the handlers' own record."""

import logging
import time

import psutil

from balancer.rig import PRESSED
from harness import eventually
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.store import keys
from tickwell.store.base import Put


def await_flows(rig, server, *names):
    eventually(
        lambda: rig.client.servers.get(server).active_flows == sorted(names), what=f"{names} on {server}"
    )


def await_held_back(run, flow):
    eventually(lambda: f"flow {flow} is active" in run.get().reason, what="the run to be held back")


def test_real_load_queues_new_runs_and_each_starts_once_when_it_ends(rig):
    client = rig.client
    # A twentieth of one core: above an idle agent, and within a burner's reach on a busy machine.
    threshold = 5 / psutil.cpu_count()
    client.flows.put(
        "busy",
        when=f"agent_cpu > {threshold} and running > 1",
        for_="1s",
        until="running < 2",
        servers=["s1"],
        then={"new_jobs": "queue", "except_priority": 5},
    )
    for name, handler, priority in [
        ("burner", "burn", 0),
        ("old", "hold", 0),
        ("new", "note", 0),
        ("urgent", "note", 5),
    ]:
        client.jobs.put(name, app="load", handler=handler, servers=["s1"], overlap="allow", priority=priority)
    old, burner = client.jobs.run("load/old"), client.jobs.run("load/burner")
    await_flows(rig, "s1", "busy")
    rig.await_gate("s1")
    waiting = [client.jobs.run("load/new") for _ in range(5)]
    await_held_back(waiting[-1], "busy")
    assert client.jobs.run("load/urgent").wait(20).state == "succeeded"
    assert not rig.starts("load/new")
    assert old.get().state == burner.get().state == "running"

    rig.release("load/burner")
    assert {run.wait(20).state for run in (burner, *waiting)} == {"succeeded"}
    assert sorted(start.run_id for start in rig.starts("load/new")) == sorted(run.id for run in waiting)
    rig.release("load/old")
    assert old.wait(20).state == "succeeded"
    (activation,) = eventually(
        lambda: [each for each in client.flows.get("busy").activations if each.ended_at]
    )
    assert activation.server == "s1" and activation.values["agent_cpu"] > threshold


def test_redirect_skip_pool_size_and_log_level_hold_while_active_and_revert(rig):
    client = rig.client
    client.flows.put("away", when=PRESSED, servers=["s1"], then={"new_jobs": "redirect"})
    client.flows.put("shed", when=PRESSED, servers=["s2"], then={"new_jobs": "skip"})
    client.flows.put("small", when=PRESSED, servers=["s3"], then={"pool_size": 2, "log_level": "error"})
    client.flows.put("medium", when=PRESSED, servers=["s3"], then={"pool_size": 3})
    client.jobs.put("moved", app="act", handler="note", servers=["s1", "s3"])
    client.jobs.put("shed", app="act", handler="note", servers=["s2"])
    client.jobs.put("pooled", app="act", handler="hold", servers=["s3"], overlap="allow")

    def run(job):
        return client.jobs.run(f"act/{job}").wait(20)

    assert run("moved").server == "s1"
    rig.press("s1", "s2", "s3")
    eventually(lambda: run("moved").server == "s3")
    assert "flow shed is active on s2" in eventually(
        lambda: (r := run("shed")).state == "skipped" and r.reason
    )
    eventually(lambda: client.servers.get("s3").pool_size == 2)
    pooled = [client.jobs.run("act/pooled") for _ in range(4)]
    assert {start.log_level for start in rig.await_starts("act/pooled", 2)} == {logging.ERROR}
    assert run("shed").state == "skipped"
    assert len(rig.starts("act/pooled")) == 2

    client.flows.delete("small")
    assert rig.await_starts("act/pooled", 3)[2].log_level == logging.INFO
    client.flows.put("medium", when="cpu > 100", servers=["s3"], then={"pool_size": 3})
    rig.await_starts("act/pooled", 4)
    rig.release("act/pooled")
    rig.press()
    assert {each.wait(20).state for each in pooled} == {"succeeded"}
    eventually(lambda: run("moved").server == "s1" and run("shed").state == "succeeded")


def test_one_off_actions_and_the_gate_outlast_the_death_of_every_broker(rig, webhook):
    client, cluster = rig.client, rig.cluster
    client.jobs.put("relief", app="once", handler="note", distribution="one")
    client.jobs.put("work", app="once", handler="note", servers=["s2"])
    client.flows.put(
        "guard", when=PRESSED, then={"new_jobs": "queue", "run_job": "once/relief", "notify": ["oncall"]}
    )
    client.flows.put("absence", when="not connected", servers=rig.names, then={"notify": ["oncall"]})
    rig.press("s2")
    assert rig.await_starts("once/relief", 1)[0].server == "s2"
    eventually(lambda: webhook and all(alert.delivered for alert in client.alerts.list()))
    rig.await_gate("s2")
    work = client.jobs.run("once/work")
    await_held_back(work, "guard")

    async def owe_again(store):
        """As if the broker had died between carrying the actions out and striking them off."""
        (item,) = (await store.range(keys.SERVERS + "s2")).items
        state = ServerState.FromString(item.value)
        state.owed.add(flow="guard", state=state.flows["guard"])
        state.owed.add(flow="guard", state=state.flows["guard"], run_job="once/relief")
        state.owed.add(flow="guard", state=state.flows["guard"], notify=["oncall"], message="again")
        await store.txn({}, [Put(item.key, state.SerializeToString())])

    async def owed(store):
        return len(ServerState.FromString((await store.range(keys.SERVERS + "s2")).items[0].value).owed)

    for broker in cluster.brokers:
        broker.kill()
    cluster.with_store(owe_again)
    for broker in [broker.spawn() for broker in cluster.brokers]:
        broker.ready()
    eventually(lambda: cluster.with_store(owed) == 0)
    eventually(lambda: all(client.servers.get(name).health for name in rig.names))
    assert work.get().state == "queued"

    released = time.time()
    rig.press()
    assert work.wait(20).state == "succeeded"
    assert [start.time > released for start in rig.starts("once/work")] == [True]
    assert len(rig.starts("once/relief")) == 1
    assert len({alert["id"] for alert in webhook}) == 1
    assert len(client.flows.get("guard").activations) == 1
    assert not client.flows.get("absence").activations
