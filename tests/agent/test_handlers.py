"""Python handlers of all three kinds, through a real cluster."""

from datetime import datetime

import psutil
import pytest

from harness import eventually

kinds = pytest.mark.parametrize("kind", ["plain", "async", "isolated"])


@kinds
def test_context_result_and_log(site, kind):
    run = site.run(handler=f"facts_{kind}", params={"who": "world"})
    facts = dict(run.result)
    assert datetime.fromisoformat(facts.pop("scheduled_at")) == run.scheduled_at
    ids = {"job": run.job, "run_id": run.id, "task_id": f"{run.id}.0", "server": "s1"}
    assert facts == ids | {"attempt": 1, "item": None, "index": 0, "count": 1, "token": None}
    assert site.log(run).endswith(" INFO hello world\n")


@kinds
def test_a_misbehaving_handler_fails_only_its_own_task(site, kind):
    reasons = {
        "raise": "the handler raised ValueError",
        "exit": "the handler raised SystemExit",
        "cancel": "the handler raised CancelledError",
        "close": "the handler raised GeneratorExit",
        "set": "the result is not JSON",
        "large": "over the limit",
        "map": "set distribution: grid",
    }
    handles = {
        how: site.start(handler=f"misbehave_{kind}", params={"how": how}) for how in [*reasons, "well"]
    }
    runs = {how: handle.wait(30) for how, handle in handles.items()}
    assert runs.pop("well").state == "succeeded"
    for how, run in runs.items():
        assert run.state == "failed" and reasons[how] in run.reason and "private" not in run.reason
    assert runs["raise"].error == "ValueError: private detail"
    assert "agent_handlers.py" in site.log(runs["raise"])


def test_an_exit_in_a_handlers_own_task_leaves_the_loop_running(site):
    assert site.run(handler="exit_in_task").reason == "the handler raised SystemExit"
    assert site.run(handler="nap", params={"seconds": 0}).result == "rested"


@kinds
def test_context_variables_do_not_leak(site, kind):
    assert site.run(handler=f"taint_{kind}", shards=list(range(20)), reduce="distinct").result == ["clean"]


@kinds
@pytest.mark.parametrize("root", ["split", "split_lazily"])
def test_a_grid_from_a_generator(site, kind, root):
    count = 30 if kind == "isolated" else 5001
    params = {"to": f"square_{kind}", "count": count, "bad": 3}
    run = site.run(handler=f"{root}_{kind}", distribution="grid", reduce=f"tally_{kind}", params=params)
    assert run.result == {
        "sum": sum(n * n for n in range(count)) - 9,
        "errors": ["ValueError: cannot square 3"],
    }
    [failed] = [task for task in run.tasks if task.state == "failed"]
    assert (failed.item, failed.error) == (3, "ValueError: cannot square 3")


def test_a_worker_reduces_more_results_than_its_line_holds(site):
    assert site.run(handler="bulky", shards=list(range(5)), reduce="weigh").result == [1_000_000] * 5


def test_a_map_past_a_limit_fails_with_the_reason(site):
    assert "item 1 of the Map is 70,002 bytes" in site.run(handler="endless", distribution="grid").reason


def test_workers_are_warm_and_a_crash_costs_one_run(site, tmp_path):
    def facts():
        return site.run(handler="worker_facts").result

    # A worker that an earlier test called for may come up in between.
    eventually(lambda: facts() == facts())
    assert not facts()["grpc"]
    run = site.run(handler="crash", params={"pid": str(tmp_path / "pid")})
    assert (run.reason, site.log(run)) == ("its worker process ended: exit code 7", "last words\n")
    assert facts()["pid"] != int((tmp_path / "pid").read_text())
    eventually(lambda: site.client.servers.get("s1").gauges == {"from-worker": 3})


def test_a_process_that_a_worker_forks_cannot_answer_for_it(site):
    assert [site.run(handler="forking").result for _ in range(2)] == ["parent"] * 2


def test_what_a_worker_prints_between_tasks_is_in_no_run_s_log(site, tmp_path):
    assert site.run(handler="afterthought", params={"when": str(tmp_path / "now")}).state == "succeeded"
    (tmp_path / "now").touch()
    eventually(lambda: not (tmp_path / "now").exists())
    assert "private" not in site.log(site.run(handler="taint_isolated"))


def test_a_worker_s_long_log_says_how_much_was_dropped(site):
    assert "\n[1,885,919 bytes of output dropped]\n" in site.log(site.run(handler="chatty"))


def test_cancelling_kills_an_isolated_handler(site, tmp_path):
    handle = site.start(handler="spin", params={"pid": str(tmp_path / "pid")})
    pid = int(eventually((tmp_path / "pid").read_text, ignore=FileNotFoundError))
    handle.cancel()
    assert handle.wait(30).state == "cancelled"
    eventually(lambda: not psutil.pid_exists(pid))


def test_an_async_handler_times_out_and_its_log_can_be_followed_before(site):
    assert site.run(handler="nap", params={"seconds": 60}, timeout="100ms").state == "timed_out"
    handle = site.start(handler="nap", params={"seconds": 60})
    assert b"napping" in next(handle.logs(follow=True)).data
    handle.cancel()
    assert handle.wait(30).state == "cancelled"


def test_a_thread_that_cannot_be_stopped_blocks_overlap_until_it_returns(site, tmp_path):
    run = site.run(handler="block_plain", params={"until": str(tmp_path / "go")}, timeout="100ms")
    assert run.state == "timed_out"
    assert site.client.jobs.run(run.job).wait(30).state == "skipped"
    (tmp_path / "go").touch()
    eventually(lambda: site.client.jobs.run(run.job).wait(30).state == "succeeded")


def test_a_handler_that_blocks_its_loop_holds_up_no_other_kind(site, tmp_path):
    handle = site.start(handler="block_async", params={"until": str(tmp_path / "go")})
    try:
        eventually(lambda: site.log(handle))
        assert site.run(handler="taint_plain").state == site.run(shell="true").state == "succeeded"
    finally:
        (tmp_path / "go").touch()
    assert handle.wait(30).state == "succeeded"


def test_a_hundred_blocked_handlers_leave_room_and_the_pool_is_never_exceeded(site):
    blocked = site.start(handler="crowd_in", shards=list(range(100)))
    try:
        eventually(lambda: site.run(handler="crowd").result[0] == 100)
        assert (
            site.run(handler="crowd_past", params={"full": 128}, shards=list(range(200))).state == "succeeded"
        )
    finally:
        crowd = site.run(handler="crowd", params={"release": True})
    assert crowd.result == [100, 128]
    assert blocked.wait(30).state == "succeeded"
