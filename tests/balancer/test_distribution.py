"""Each distribution and selection on real agents, as they join, leave and die."""

import signal
from collections import Counter

from harness import eventually


def run(rig, name, times=1, **fields):
    """The servers of each run's tasks."""
    rig.client.jobs.put(name, app="spread", **{"handler": "note"} | fields)
    return again(rig, name, times)


def again(rig, name, times=1):
    runs = [rig.client.jobs.run(f"spread/{name}").wait(20) for _ in range(times)]
    assert {each.state for each in runs} == {"succeeded"}, runs
    starts = rig.starts(f"spread/{name}")
    return [sorted(start.server for start in starts if start.run_id == each.id) for each in runs]


def test_each_mode_and_selection_places_tasks_as_documented(rig):
    rig.client.servers.promote("s2")
    assert run(rig, "local", 2) == [["s2"]] * 2
    assert run(rig, "elsewhere", labels={"rack": "odd"}) == [["s1"]]
    assert run(rig, "all", distribution="all") == [["s1", "s2", "s3"]]
    assert run(rig, "odd", distribution="all", labels={"rack": "odd"}) == [["s1", "s3"]]
    assert all(len(set(servers)) == 2 for servers in run(rig, "two", 3, instances=2))
    assert run(rig, "shards", shards=["a", "b", "c"]) == [["s1", "s2", "s3"]]
    assert sorted(start.item for start in rig.starts("spread/shards")) == ["a", "b", "c"]
    assert sorted(run(rig, "turns", 3, distribution="one")) == [["s1"], ["s2"], ["s3"]]
    assert run(rig, "first", 2, distribution="one", selection="first", servers=["s3", "s1"]) == [["s3"]] * 2
    assert len({servers[0] for servers in run(rig, "hash", 4, distribution="one", selection="hash")}) == 1
    assert set(run(rig, "random", shards=list(range(60)), selection="random")[0]) == set(rig.names)
    burst = Counter(run(rig, "healthy", shards=list(range(60)), selection="best_health")[0])
    assert set(burst) == set(rig.names), "one report of health must not attract a whole burst"

    seen = rig.client.jobs.run("spread/all").wait(20)
    assert sorted((task.server, task.state) for task in seen.tasks) == [
        (name, "succeeded") for name in rig.names
    ]
    assert rig.client.jobs.run("spread/local", server="s3").wait(20).server == "s3"


def test_agents_join_die_and_leave_in_mid_run(rig, webhook):
    client, cluster = rig.client, rig.cluster
    client.flows.put("gone", when="not connected", servers=["s4"], then={"notify": ["oncall"]})
    client.jobs.put("four", app="spread", handler="note", instances=4)
    four = client.jobs.run("spread/four")
    eventually(lambda: "needs 4 agents" in four.get().reason)
    agent = rig.add_agent("s4")
    assert sorted(task.server for task in four.wait(20).tasks) == ["s1", "s2", "s3", "s4"]

    def owners():
        run(rig, "sticky", shards=list(range(40)), selection="hash")
        return {start.item: start.server for start in rig.starts("spread/sticky")}

    with_four = owners()
    modes = {
        "every": {"distribution": "all"},
        "each-shard": {"shards": list(range(8)), "task_retries": 1},
        "pair": {"instances": 2, "servers": ["s4", "s1", "s2"], "selection": "first", "task_retries": 1},
        "single": {"distribution": "one", "servers": ["s4", "s1"], "selection": "first"},
    }
    runs = {}
    for (name, fields), tasks in zip(modes.items(), (4, 8, 2, 1), strict=True):
        client.jobs.put(name, app="spread", handler="hold", retry_delay="100ms", **fields)
        runs[name] = client.jobs.run(f"spread/{name}")
        assert "s4" in {start.server for start in rig.await_starts(f"spread/{name}", tasks)}

    # A new incarnation ends the old one's tasks at once, where silence would take 15 s.
    agent.kill(children=True)
    for name in modes:
        rig.release(f"spread/{name}")
    agent.start()
    ended = {name: handle.wait(30) for name, handle in runs.items()}
    assert ended["single"].state == "lost"
    assert {task.server: task.state for task in ended["every"].tasks} == {
        **dict.fromkeys(rig.names, "succeeded"),
        "s4": "lost",
    }
    assert ended["each-shard"].state == ended["pair"].state == "succeeded"
    assert len({task.server for task in ended["pair"].tasks}) == 2
    assert len(rig.starts("spread/each-shard")) == 8 + 2

    client.jobs.put("last", app="spread", handler="hold", distribution="all")
    last = client.jobs.run("spread/last")
    rig.await_starts("spread/last", 4)
    agent.signal(signal.SIGTERM)
    eventually(lambda: run(rig, "all", distribution="all") == [rig.names])
    rig.release("spread/last")
    assert last.wait(20).state == "succeeded"
    assert agent.wait() == 0
    del cluster.agents["s4"]

    with_three = owners()
    assert {item for item in with_four if with_four[item] != with_three[item]} == {
        item for item, server in with_four.items() if server == "s4"
    }
    client.jobs.put("named", app="spread", handler="note", distribution="all", servers=["s1", "absent"])
    named = client.jobs.run("spread/named").wait(30)
    assert {task.server: task.state for task in named.tasks} == {"s1": "succeeded", "absent": "failed"}
    assert "not connected" in eventually(lambda: webhook)[0]["message"]
    assert not client.servers.get("s4").connected
