"""The agent's small parts, and their limits."""

import asyncio
import itertools
import json
import random
import subprocess
import sys

import pytest

from harness import async_eventually
from tickwell import InvalidArgument, LimitExceeded, Map, Unavailable, gauge, handler
from tickwell.agent import values
from tickwell.agent.context import Context, Result, gauges
from tickwell.agent.core import Core
from tickwell.agent.handlers import load_modules, registry
from tickwell.agent.load import Cgroups
from tickwell.agent.logs import TaskLog
from tickwell.agent.mask import Mask
from tickwell.agent.outputs import Outputs
from tickwell.agent.pool import Pool
from tickwell.agent.secrets import Secrets
from tickwell.agent.service import AgentOptions
from tickwell.agent.settings import LAPSE_SECONDS, Applied
from tickwell.agent.task import Ending, Host, Spec, Task, TaskFailure
from tickwell.internal.v1.dispatch_pb2 import OUTCOME_FAILED, Assignment, Gate
from tickwell.internal.v1.uplink_pb2 import Settings
from tickwell.model import limits
from tickwell.testing import context
from tickwell.v1.flow_pb2 import NEW_JOBS_SKIP


def task_of(**detail):
    task = context(job="app/job")._task
    task.detail = Assignment(**detail)
    return task


def pieces_of(items):
    return list(values.Pieces(task_of(grid=True, may_map=True), Map("next", items)))


def test_declaring_handlers_and_running_a_worker_load_no_grpc():
    code = (
        "import sys, tickwell.agent.worker; from tickwell import Agent, handler; print('grpc' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("import os\nimport no_such_thing", r"No module named 'no_such_thing' \(.*faulty.py, line 2\)"),
        ("def f(:", r"SyntaxError: .*faulty.py, line 1"),
        ("raise SystemExit('a\\nb')", "SystemExit: a b"),
        ("from tickwell import handler\n@handler\ndef f(): ...", r"must take one argument: def f\(ctx\)"),
    ],
)
def test_a_module_that_fails_to_import_is_one_line(tmp_path, source, told):
    (tmp_path / "faulty.py").write_text(source)
    with pytest.raises(InvalidArgument, match=told) as caught:
        load_modules([str(tmp_path / "faulty.py")])
    assert "\n" not in str(caught.value)


def test_files_load_once_shadow_nothing_and_may_not_share_a_handlers_name(tmp_path):
    paths = [tmp_path / "json.py", tmp_path / "rival_of_json.py"]
    for path in paths:
        path.write_text("from tickwell import handler\n@handler\ndef contested(ctx): ...")
    load_modules([str(paths[0])] * 2)
    assert sys.modules["json"] is json and registry["contested"].file == str(paths[0])
    with pytest.raises(InvalidArgument, match="contested is defined in both"):
        load_modules([str(paths[1])])


def test_an_isolated_handler_must_be_importable():
    def nested(ctx): ...

    with pytest.raises(InvalidArgument, match="top level"):
        handler(isolated=True)(nested)


@pytest.mark.parametrize(
    "options",
    [
        {"pool_size": 0},
        {"pool_size": limits.POOL_SIZE + 1},
        {"allow": ["ssh"]},
        {"apps": "iot"},
        {"grace": -1},
    ],
)
def test_bad_options_name_their_field(options):
    with pytest.raises(InvalidArgument) as caught:
        AgentOptions(**options)
    assert [caught.value.field] == list(options)


def test_results_can_be_read_twice():
    given = [Result("a", 0, True, {"n": 1}), Result("a", 1, True), Result("b", 0, False, None, "boom")]
    results = context(results=given).results
    assert list(results) == list(results) == given and len(results) == 3


def test_gauges_are_bounded():
    names = [f"g{number}" for number in range(limits.AGENT_GAUGES - len(gauges))]
    try:
        for name in names:
            gauge(name, 1)
        with pytest.raises(LimitExceeded):
            gauge("one-more", 1)
    finally:
        for name in names:
            gauge(name, None)


@pytest.mark.parametrize("seed", range(10))
def test_secrets_are_masked_alike_wherever_the_stream_is_cut(seed):
    choose = random.Random(seed)
    for _ in range(100):
        secrets = ["".join(choose.choices("ab", k=choose.randint(2, 5))) for _ in range(2)]
        text = bytes(choose.choices(b"abc", k=40))
        cuts = [0, *sorted(choose.sample(range(40), 8)), 40]
        mask = Mask(secrets)
        shown = b"".join(mask.feed(text[a:b]) for a, b in itertools.pairwise(cuts)) + mask.flush()
        assert shown == Mask(secrets).hide(text)
        assert not any(secret.encode() in shown for secret in secrets)


def test_a_secret_is_masked_when_its_lines_are_joined_or_set_apart():
    hide = Mask(["{\n  first/line+1\n  second line é\n}"]).hide
    assert hide("{ first/line+1 second line é }".encode()) == b"***"
    assert hide("a: {\na: first/line+1\na: second line é\n".encode()) == b"a: {\na: ***\na: ***\n"
    assert Mask(["ab/cd"]).hide(b'"ab\\/cd"') == b'"***"'


def test_an_exception_that_cannot_be_formatted_still_ends_its_task():
    class Hostile(Exception):
        def __getattr__(self, name):
            raise KeyError(name)

    assert values.failure(task_of(), Hostile()).reason == "the handler raised Hostile"


async def test_a_grid_s_failures_leave_room_for_other_jobs_results():
    outputs, large = Outputs(), "1" * limits.RESULT_BYTES
    for _ in range(limits.UNSENT_OUTPUT_BYTES // len(large)):
        outputs.finish(task_of(quiet=True), Ending(OUTCOME_FAILED, error=large))
    assert outputs.dropped and outputs.finish(task_of(), Ending(value=large)).has_output


def test_a_secret_comes_only_from_its_apps_folder_and_within_the_limit(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "other").write_text("not yours")
    (tmp_path / "app/fits").write_text("x" * limits.SECRET_BYTES)
    (tmp_path / "app/large").write_text("x" * (limits.SECRET_BYTES + 1))
    fill = Secrets(tmp_path, task_of()).fill
    assert fill("${secret:../other}") == "${secret:../other}"
    for name, told in (("other", "put it in app/other"), ("large", "is over")):
        with pytest.raises(TaskFailure, match=told):
            fill(f"${{secret:{name}}}")
    assert len(fill("${secret:fits}")) == limits.SECRET_BYTES


@pytest.mark.parametrize(("extra", "gap"), [(0, b""), (1, b"\n[1 bytes of output dropped]\n")])
def test_a_log_keeps_its_start_and_its_tail(extra, gap):
    log, head, tail = (
        TaskLog("", 0, lambda: None),
        b"h" * limits.TASK_LOG_BYTES,
        b"t" * limits.TASK_LOG_TAIL_BYTES,
    )
    log.write(head + b"m" * extra)
    log.write(tail)
    assert log.take() == (0, head)
    assert log.close() == (1, gap + tail)


def test_results_errors_and_items_at_their_limits():
    assert len(values.encode_result("x" * (limits.RESULT_BYTES - 2))) == limits.RESULT_BYTES
    with pytest.raises(TaskFailure, match="over the limit"):
        values.encode_result("x" * (limits.RESULT_BYTES - 1))
    error = values.failure(task_of(), TaskFailure("why", "\ud800" * 5000)).error
    assert error == "?" * limits.TASK_ERROR_LENGTH
    reason = values.failure(task_of(), TaskFailure("r" * (limits.REASON_LENGTH + 1))).reason
    assert reason == "r" * limits.REASON_LENGTH
    assert len(pieces_of(["x" * (limits.ITEM_BYTES - 2)])) == 1
    with pytest.raises(TaskFailure, match="item 1 of the Map is 65,537 bytes"):
        pieces_of([0, "x" * (limits.ITEM_BYTES - 1)])


def test_a_map_is_cut_into_pieces_and_an_empty_one_is_one_piece():
    pieces = pieces_of(range(values.PIECE_ITEMS + 1))
    assert [(piece.offset, len(piece.items)) for piece in pieces] == [(0, 5000), (5000, 1)]
    assert [(piece.handler, len(piece.items)) for piece in pieces_of([])] == [("next", 0)]


@pytest.mark.parametrize(
    ("item", "told"), [(0, "more than 2,000,000 items"), ("x" * 60_000, "memory of one run")]
)
def test_an_endless_map_fails(item, told):
    with pytest.raises(TaskFailure, match=told):
        for _ in values.Pieces(task_of(grid=True, may_map=True), Map("next", itertools.repeat(item))):
            pass


async def test_outputs_are_bounded_and_wait_for_a_broker():
    outputs, stored, refusals = Outputs(), [], [Unavailable("not yet")]
    large = Ending(value="1" * limits.RESULT_BYTES)
    room = limits.UNSENT_OUTPUT_BYTES // limits.RESULT_BYTES - 1
    taken = [outputs.finish(task_of(task=number), large).has_output for number in range(room + 1)]
    assert taken == [True] * room + [False] and outputs.dropped == 1

    async def put(batch):
        if refusals:
            raise refusals.pop()
        stored.extend(output.task for output in batch)

    delivering = asyncio.create_task(outputs.deliver(put))
    await async_eventually(lambda: not outputs.unsent)
    delivering.cancel()
    assert stored == list(range(room))


def test_a_flows_settings_lapse_and_a_drain_stays():
    core, host = Core(8), Host()
    applied = Applied(Pool(core, print), host, 8)
    own = host.log_level
    applied.replace(Settings(gate=Gate(new_jobs=NEW_JOBS_SKIP, drained=True), pool_size=2, log_level="error"))
    for _ in range(LAPSE_SECONDS):
        applied.age()
    assert (core.slots.size, host.log_level) == (2, 40)
    applied.age()
    assert (core.slots.size, host.log_level, applied.settings.gate) == (8, own, Gate(drained=True))


CGROUP_V2 = {
    "membership": "0::/pod/box",
    "pod/box/cpu.max": "max 100000",
    "pod/box/memory.max": "max",
    "pod/cpu.max": "50000 100000",
    "pod/cpu.stat": "usage_usec 3000000\nuser_usec 1",
    "pod/memory.max": "1000",
    "pod/memory.current": "700",
    "pod/memory.stat": "anon 1\ninactive_file 200",
}
CGROUP_V1 = {
    "membership": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/",
    "cpu/cpu.cfs_quota_us": "50000",
    "cpu/cpu.cfs_period_us": "100000",
    "cpuacct/cpuacct.usage": "3000000000",
    "memory/memory.limit_in_bytes": "1000",
    "memory/memory.usage_in_bytes": "700",
    "memory/memory.stat": "total_inactive_file 200",
}


@pytest.mark.parametrize("files", [CGROUP_V1, CGROUP_V2])
def test_cgroup_limits_are_found(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    cgroups = Cgroups(tmp_path, tmp_path / "membership")
    assert (cgroups.cpu.amount, cgroups.cpu_seconds()) == (0.5, 3)
    assert (cgroups.memory.amount, cgroups.memory_bytes()) == (1000, 500)


def test_params_keep_integers_of_any_size():
    task = Task(1, Spec(Host(), b"", ""), "app/job", f'{{"id": {2**70 + 1}}}', 1, 1)
    assert Context(task).params == {"id": 2**70 + 1}
