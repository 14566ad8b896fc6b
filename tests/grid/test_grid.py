"""Grids over two agents, and a third that has a pool of one and an app to itself."""

from itertools import pairwise
from pathlib import Path

import pytest

from harness import Cluster, eventually
from tickwell.model import limits

HANDLERS = Path(__file__).with_name("handlers.py")
LARGE = {"branches": 50, "leaves": 1000}
LARGE_SUM = sum(range(50_000))


class Site:
    def __init__(self, cluster):
        self.cluster = cluster.start(schedulers=2, agents=0)
        agents = [cluster.agent(None, "--module", HANDLERS, "--app", "default", wait=False) for _ in range(2)]
        agents.append(
            cluster.agent("one", "--module", HANDLERS, "--app", "one", "--pool-size", 1, wait=False)
        )
        for agent in agents:
            agent.ready()
        self.client = cluster.settle().client()

    def start(self, name, params, app="default", **fields):
        fields = {"handler": "root", "reduce": "total"} | fields
        self.client.jobs.create(name, app=app, distribution="grid", params=params, **fields)
        return self.client.jobs.run(f"{app}/{name}")

    def notes(self, name, what):
        """Each is a run's id, a server, and what the handler adds."""
        path = self.cluster.folder / f"default-{name}.{what}"
        return [line.split() for line in path.read_text().split("\n")[:-1]] if path.exists() else []


@pytest.fixture(scope="module")
def site(tmp_path_factory, etcd):
    with Cluster(tmp_path_factory.mktemp("grid"), etcd) as cluster:
        yield Site(cluster)


def counts(run):
    return {level.name: (level.total, level.succeeded, level.failed) for level in run.levels}


def levels(branches, leaves, failed=0):
    return {
        "root": (1, 1, 0),
        "branch": (branches, branches, 0),
        "leaf": (leaves, leaves - failed, failed),
        "total": (1, 1, 0),
    }


def test_three_levels_over_two_agents_give_the_right_sum_one_reduce_and_exact_counts(site):
    run = site.start("plain", LARGE).wait(60)
    assert run.state == "succeeded"
    assert run.result == {"sum": LARGE_SUM, "servers": ["s1", "s2"], "errors": []}
    assert counts(run) == counts(site.client.jobs.stats("plain").recent[0]) == levels(50, 50_000)
    assert len(site.notes("plain", "reduced")) == 1


def test_failing_tasks_are_counted_reach_the_reducer_and_the_first_keep_their_items(site):
    bad = list(range(7, 50_000, 2000))
    run = site.start("failing", LARGE | {"bad": bad}, tolerate_failures=True).wait(60)
    assert run.state == "succeeded"
    assert run.result["sum"] == LARGE_SUM - sum(bad)
    assert run.result["errors"] == sorted(f"ValueError: cannot take {item}" for item in bad)
    assert counts(run) == levels(50, 50_000, len(bad))
    assert len(site.notes("failing", "reduced")) == 1
    kept = [task for task in run.tasks if task.state == "failed"]
    assert len(kept) == 10
    assert all(task.item in bad and task.error == f"ValueError: cannot take {task.item}" for task in kept)


@pytest.mark.parametrize("branches", [0, 3])
def test_an_empty_map_is_still_reduced(site, branches):
    name = f"empty-{branches}"
    run = site.start(name, {"branches": branches, "leaves": 0}).wait(30)
    assert (run.state, run.result["sum"]) == ("succeeded", 0)
    assert {name: count for name, count in counts(run).items() if count[0]} == {
        name: count for name, count in levels(branches, 0).items() if count[0]
    }
    assert len(site.notes(name, "reduced")) == 1


def test_an_agent_killed_in_mid_run_costs_nothing_under_task_retries(site):
    handle = site.start("bereft", LARGE | {"stuck_on": "s2"}, task_retries=1, retry_delay="100ms")
    eventually(lambda: len(site.notes("bereft", "began")) >= 3, what="tasks that s2 cannot finish")
    site.cluster.agents["s2"].kill(children=True)
    (site.cluster.folder / "default-bereft.release").touch()  # or it would stick on other first attempts
    # Its next incarnation ends its tasks at once, where silence would take 15 s.
    site.cluster.agents["s2"].start()
    run = handle.wait(60)
    assert (run.state, run.attempt, run.result["sum"]) == ("succeeded", 1, LARGE_SUM)
    assert counts(run) == levels(50, 50_000)
    assert len(site.notes("bereft", "reduced")) == 1


def test_results_reach_the_reducer_past_the_message_limit(site):
    size = 500_000
    count = limits.MESSAGE_BYTES // size + 10
    params = {"to": "bulky", "count": count, "bytes": size}
    run = site.start("bulky", params, handler="spread", reduce="weigh").wait(60)
    assert run.result == {str(item): [str(item % 10), size] for item in range(count)}


def test_a_pool_of_one_does_not_deadlock(site):
    run = site.start("narrow", {"branches": 10, "leaves": 20}, app="one").wait(30)
    assert run.result == {"sum": sum(range(200)), "servers": ["one"], "errors": []}


@pytest.mark.parametrize(
    ("name", "fields", "words"),
    [
        ("chain", {"handler": "recurse", "params": {"width": 1}}, f"over {limits.GRID_DEPTH} levels deep"),
        ("tree", {"handler": "recurse", "params": {"width": 2}}, f"over {limits.GRID_DEPTH} levels deep"),
        ("unfit", {"handler": "unfit", "params": {}}, "item 1 of the Map is not JSON"),
    ],
)
def test_a_bad_map_fails_its_run_with_the_reason_and_harms_nothing_else(site, name, fields, words):
    role = site.cluster.role()
    run = site.start(name, **fields).wait(60)
    assert run.state == "failed"
    assert words in run.reason
    assert site.notes(name, "reduced") == []
    assert site.start(f"after-{name}", {"branches": 2, "leaves": 5}).result(30)["sum"] == 45
    assert site.cluster.role() == role


def test_a_scheduler_killed_in_mid_run_loses_the_attempt_and_the_next_cycle_starts(site):
    jobs, params = site.client.jobs, {"to": "stick", "count": 20}
    jobs.create("cycle", handler="spread", distribution="grid", second_delay="100ms", params=params)

    def tasks(what, run_id):
        return sorted(int(item) for run, _, item in site.notes("cycle", what) if run == run_id)

    first = eventually(lambda: site.notes("cycle", "began"))[0][0]
    eventually(lambda: tasks("began", first) == list(range(20)))
    site.cluster.holder().kill()
    lost = eventually(lambda: site.client.runs.handle(first).wait(30))
    assert lost.state == "lost"
    assert "role moved" in lost.reason
    eventually(lambda: tasks("ended", first) == list(range(20)), what="every task to be stopped")

    (site.cluster.folder / "default-cycle.release").touch()
    eventually(lambda: jobs.stats("cycle").total.successes, what="the next cycle")
    jobs.delete("cycle")
    assert tasks("began", first) == list(range(20))


def test_second_delay_counts_from_the_end_of_a_run(site):
    site.client.jobs.create("paced", handler="half_second", second_delay=1)
    notes = eventually(lambda: len(notes := site.notes("paced", "ran")) >= 3 and notes)
    site.client.jobs.delete("paced")
    spans = [(float(began), float(ended)) for _, _, began, ended in notes]
    print("cycles:", [round(later[0] - earlier[0], 4) for earlier, later in pairwise(spans)])
    # The scheduler's times are whole milliseconds.
    assert all(began - ended > 0.995 for (_, ended), (began, _) in pairwise(spans))
