"""The short form of scripts/chaos, and the proof that its audit can fail."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from faults.audit import audit
from faults.evidence import AT, COUNT, JOB, SERVER, STATE, Plan
from harness.process import ROOT
from tickwell.model.runs import LOST, MISSED, SKIPPED, SUCCEEDED


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chaos") / "run"
    command = [sys.executable, ROOT / "scripts/chaos", "--rate=200", "--minutes=0.2", "--seed=3"]
    with subprocess.Popen([*command, "--keep", folder], stdout=subprocess.PIPE, text=True) as script:
        try:
            printed = script.communicate(timeout=170)[0]
        finally:
            script.terminate()  # which lets it end its cluster, as a kill would not
    assert script.returncode == 0, printed
    return folder, printed


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "copy", ignore=shutil.ignore_patterns("etcd"))


def test_nothing_is_missing_or_doubled_under_random_faults(finished):
    folder, printed = finished
    assert "2,400 occurrences" in printed
    assert (folder / "faults.jsonl").read_text().count("\n") >= 3


def first_success(folder):
    """History, and the column of a success of a one-task job that may not skip."""
    history = np.load(folder / "history.npy")
    plan, jobs = Plan.load(folder), history[JOB]
    return history, np.argmax((history[STATE] == SUCCEEDED) & ~plan.may_skip(jobs) & ~plan.fans(jobs))


@pytest.mark.parametrize(
    ("times", "rule"), [(0, "succeeded but never started"), (2, "started more than once")]
)
def test_the_audit_notices_a_start_that_is_missing_or_doubled(copy, times, rule):
    history, row = first_success(copy)
    job, at, server = history[[JOB, AT, SERVER], row].tolist()
    record = copy / f"record-s{server}.jsonl"
    lines = record.read_text().splitlines(keepends=True)
    hit = [f'"chaos/j{job}"' in line and f" {at}," in line for line in lines]
    record.write_text("".join(line * (times if own else 1) for line, own in zip(lines, hit, strict=True)))
    assert {broken: cases.tolist() for broken, cases in audit(copy).items()} == {rule: [[job, at]]}


@pytest.mark.parametrize(
    ("column", "value", "rule"),
    [
        (COUNT, 0, "missing from history"),
        (COUNT, 2, "doubled in history"),
        (AT, 1, "in history but on no schedule"),
        (SERVER, 9, "started on another server than history says"),
        (STATE, SKIPPED, "skipped but started"),
        (STATE, MISSED, "with an outcome that the job's policies rule out"),
    ],
)
def test_the_audit_notices_a_wrong_row_of_history(copy, column, value, rule):
    history, row = first_success(copy)
    history[column, row] = value
    np.save(copy / "history.npy", history)
    assert rule in audit(copy)


@pytest.mark.parametrize(
    ("times", "rule"),
    [(0, "succeeded without each step and value"), (2, "with a task started twice in one attempt")],
)
def test_the_audit_notices_a_reducer_that_is_missing_or_doubled(copy, times, rule):
    for record in copy.glob("steps-*.jsonl"):
        lines = record.read_text().splitlines(keepends=True)
        record.write_text("".join(line * (times if '"after"' in line else 1) for line in lines))
    assert rule in audit(copy)


@pytest.mark.parametrize(
    ("action", "lasts", "other", "later", "excused"),
    [
        ("kill", 100, 0, 0, True),
        ("kill", 100, 1, 0, False),
        ("kill", 100, 0, 600_000, False),
        ("partition", 16_000, 0, 0, True),
        ("partition", 8000, 0, 0, False),
    ],
)
def test_a_lost_run_needs_a_grave_fault_of_its_own_agent_at_its_own_time(
    copy, action, lasts, other, later, excused
):
    history, row = first_success(copy)
    history[STATE, history[STATE] == LOST] = MISSED
    history[STATE, row] = LOST
    np.save(copy / "history.npy", history)
    at, server = history[[AT, SERVER], row].tolist()
    fault = {"action": action, "kind": "agent", "began": at + later, "healed": at + later + lasts}
    (copy / "faults.jsonl").write_text(json.dumps(fault | {"agents": [f"s{server + other}"]}))
    assert ("lost by an agent that was neither killed nor cut off for long" not in audit(copy)) == excused


def test_a_traceback_in_a_log_fails_the_script(copy):
    (copy / "broker-b1.log").write_text("Traceback (most recent call last):\n")
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/chaos", "--audit", copy], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1
    assert "broker-b1.log:1" in done.stdout
