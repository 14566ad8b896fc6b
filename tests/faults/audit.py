"""Checks the handlers' record against the schedules and against history, one occurrence at a time."""

import json
from collections import Counter

import numpy as np

from faults.evidence import AT, COUNT, JOB, POSITION, SERVER, STATE, Plan, read_lines, read_starts
from tickwell.model.runs import LOST, SKIPPED, SUCCEEDED
from tickwell.v1.run_pb2 import RunState

RECONNECT_MS = 5000  # an agent is still cut off for a while after its network has healed
SHOWN = 5


def audit(folder):
    """Prints the counts. Returns what is wrong: the cases, by the rule that they break."""
    plan, history = Plan.load(folder), np.load(folder / "history.npy")
    faults = [json.loads(line) for line in read_lines(folder / "faults.jsonl")]
    marks = [json.loads(line) for line in read_lines(folder / "marks.jsonl")]
    starts = read_starts(folder)
    wrong = _check_runs(plan, history, starts, faults, marks) | {
        "counters that differ from history": _check_totals(folder, history),
        "tracebacks": _tracebacks(folder),
        "troubles": read_lines(folder / "troubles.txt"),
    }
    _print_counts(plan, history, starts, faults)
    wrong = {rule: cases for rule, cases in wrong.items() if len(cases)}
    for rule, cases in wrong.items():
        print(f"WRONG: {len(cases):,} {rule}", *(f"    {case}" for case in cases[:SHOWN]), sep="\n")
    if not wrong:
        print("Nothing missing, nothing doubled, and nothing lost without cause.")
    return wrong


def _check_runs(plan, history, starts, faults, marks):
    size = plan.jobs * plan.turns

    def places(job, at):
        """The number of each occurrence among all, or `size` where the schedule has no such one."""
        turn, off = np.divmod(at - plan.start_of(job), plan.every)
        real = (job >= 0) & (job < plan.jobs) & (off == 0) & (turn >= 0) & (turn < plan.turns)
        return np.where(real, turn * plan.jobs + job, size)

    def named(mask):
        turn, job = np.divmod(np.flatnonzero(mask[:size]), plan.jobs)
        return np.stack([job, plan.start_of(job) + turn * plan.every], axis=1)

    # A record with a count stands for its own occurrence and those that follow.
    counts = history[COUNT]
    each = np.repeat(history, counts, axis=1)
    each[AT] += (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)) * plan.every
    recorded, started = places(each[JOB], each[AT]), places(starts[0], starts[1])
    outcomes, ran = (np.bincount(some, minlength=size + 1) for some in (recorded, started))
    state, server, ran_on, excused = np.zeros((4, size + 1), np.int8)
    state[recorded], server[recorded], ran_on[started] = each[STATE], each[SERVER], starts[2]
    lost = each[STATE] == LOST
    excused[recorded[lost]] = _has_cause(each[:, lost], faults, marks)
    may_skip = (state == SKIPPED) & plan.may_skip(np.arange(size + 1) % plan.jobs)
    rules = {
        "missing from history": outcomes == 0,
        "doubled in history": outcomes > 1,
        "started more than once": ran > 1,
        "succeeded but never started": (state == SUCCEEDED) & (ran == 0),
        "skipped but started": (state == SKIPPED) & (ran > 0),
        "started on another server than history says": (ran == 1) & (outcomes == 1) & (server != ran_on),
        "lost by an agent that was neither killed nor cut off": (state == LOST) & (excused == 0),
        "with an outcome that the job's policies rule out": ~np.isin(state, [0, SUCCEEDED, LOST]) & ~may_skip,
    }
    return {rule: named(mask) for rule, mask in rules.items()} | {
        "in history but on no schedule": each[: AT + 1, recorded == size].T,
        "started but on no schedule": starts[:2, started == size].T,
    }


def _has_cause(lost, faults, marks):
    """Whether each run's agent was harmed at some time between when it was due and when it was given up."""
    positions, times = np.array([*marks, [1 << 62] * 2]).T
    given_up_by = times[np.searchsorted(positions, lost[POSITION])]
    found = np.zeros(lost.shape[1], bool)
    for fault in faults:
        harmed = np.isin(lost[SERVER], [int(name[1:]) for name in fault["agents"]])
        found |= harmed & (fault["began"] <= given_up_by) & (lost[AT] <= fault["healed"] + RECONNECT_MS)
    return found


def _check_totals(folder, history):
    wrong = []
    for job, totals in json.loads((folder / "totals.json").read_text()).items():
        own = history[:, history[JOB] == int(job)]
        counts = own[COUNT]
        expected = [
            int(some.sum()) for some in (counts, *(counts[own[STATE] == s] for s in (SUCCEEDED, LOST)))
        ]
        if totals != expected:
            wrong.append(f"j{job}: triggers, successes and failures are {totals}, not {expected}")
    return wrong


def _tracebacks(folder):
    return [
        f"{path.name}:{number}"
        for path in sorted(folder.glob("*.log"))
        for number, line in enumerate(path.read_bytes().splitlines(), 1)
        if b"Traceback (most recent call last)" in line
    ]


def _print_counts(plan, history, starts, faults):
    seconds, rate = (plan.end - plan.first) / 1000, plan.jobs * 1000 / plan.every
    print(f"seed {plan.seed}: {plan.jobs:,} jobs, {rate:,.0f} runs/s for {seconds:,.0f} s")
    kinds = Counter((fault["kind"], fault["action"]) for fault in faults)
    print(f"{len(faults):,} faults")
    for kind in sorted({kind for kind, _ in kinds}):
        actions = (f"{action} {count}" for (of, action), count in sorted(kinds.items()) if of == kind)
        print(f"    {kind}:", ", ".join(actions))
    print(f"{plan.jobs * plan.turns:,} occurrences, {starts.shape[1]:,} starts in the handlers' record")
    for state in np.unique(history[STATE]).tolist():
        word = RunState.Name(state).removeprefix("RUN_STATE_").lower()
        print(f"    {word}: {history[COUNT, history[STATE] == state].sum():,}")
    if starts.size:
        p50, p99, most = np.percentile(starts[3] - starts[1], [50, 99, 100]) / 1000
        print(f"lateness: p50 {p50:.2f} s, p99 {p99:.2f} s, at most {most:.2f} s")
