"""The role among three real servers, whose priority rises with their number."""

import time

import pytest

from balancer.rig import PRESSED
from harness import eventually
from tickwell import FailedPrecondition, NotFound
from tickwell.internal.v1.stored_pb2 import Succession
from tickwell.store import keys


def await_holder(rig, name):
    eventually(lambda: rig.holder() == name, what=f"{name} to hold the role")


def test_with_defaults_runs_stay_with_the_holder_and_move_with_the_role(rig):
    client, cluster = rig.client, rig.cluster
    assert client.servers.promote("s1").role == "scheduler"
    jobs = [f"home/j{number}" for number in range(5)]
    client.jobs.put_many(
        {"app": "home", "name": job[5:], "handler": "note", "every": "200ms"} for job in jobs
    )
    assert {start.server for job in jobs for start in rig.await_starts(job, 2)} == {"s1"}

    async def succession(store):
        return [
            list(Succession.FromString(item.value).names)
            for item in (await store.range(keys.SUCCESSION)).items
        ]

    eventually(lambda: cluster.with_store(succession) == [["s3", "s2", "s1"]])
    cluster.schedulers["s1"].kill()
    await_holder(rig, "s3")
    moved = time.time() * 1000
    cluster.schedulers["s1"].start()
    eventually(lambda: cluster.with_store(succession) == [["s3", "s2", "s1"]])
    back = time.time() * 1000
    eventually(lambda: all(rig.starts(job)[-1].at > back + 300 for job in jobs))
    client.jobs.delete_many(jobs)
    assert {start.server for job in jobs for start in rig.starts(job) if start.at > moved} == {"s3"}
    assert rig.holder() == "s3"


def test_a_drain_moves_the_role_stops_new_tasks_and_lasts_until_resume(rig):
    client = rig.client
    client.servers.promote("s3")
    client.jobs.put("long", app="drain", handler="hold")
    client.jobs.put("next", app="drain", handler="note", servers=["s3"])
    long = client.jobs.run("drain/long")
    assert rig.await_starts("drain/long", 1)[0].server == "s3"

    assert client.servers.drain("s3").drained
    await_holder(rig, "s2")
    rig.await_gate("s3")
    waiting = client.jobs.run("drain/next")
    eventually(lambda: "drained" in waiting.get().reason)
    with pytest.raises(FailedPrecondition, match="server resume s3"):
        client.servers.promote("s3")
    rig.release("drain/long")
    assert long.wait(20).state == "succeeded"
    assert not rig.starts("drain/next")

    assert not client.servers.resume("s3").drained
    assert waiting.wait(20).server == "s3"
    assert rig.holder() == "s2"
    with pytest.raises(NotFound, match="did you mean 's3'"):
        client.servers.drain("s33")


def test_give_up_moves_the_role_only_to_a_spare_that_does_not_meet_the_condition(rig):
    client = rig.client
    client.servers.promote("s3")
    rig.press("s1", "s2", "s3")
    client.flows.put("relieve", when=PRESSED, servers=rig.names, then={"scheduler_role": "give_up"})

    def kept_for_a_while():
        status = next(each for each in client.flows.get("relieve").status if each.server == "s3")
        return "no ready spare is free" in status.reason and time.time() - status.since.timestamp() > 2

    eventually(kept_for_a_while)
    assert rig.holder() == "s3"
    with pytest.raises(FailedPrecondition, match="would give the role up again"):
        client.servers.promote("s2")
    rig.press("s2", "s3")
    await_holder(rig, "s1")


def test_under_the_manual_policy_only_an_operator_moves_the_role(cluster):
    cluster.start(schedulers=2, agents=1, broker_flags=["--role-policy", "manual"])
    client = cluster.client()
    client.servers.promote("s1")
    client.flows.put("relieve", when="connected", then={"scheduler_role": "give_up"})
    eventually(lambda: "--role-policy manual" in client.flows.get("relieve").status[0].reason)
    assert not cluster.with_store(lambda store: store.range(keys.SUCCESSION)).items
    assert client.servers.promote("s2").role == "scheduler"
