"""Checks the handlers' record against the schedules and against history, one occurrence at a time."""

import json
from collections import Counter

import numpy as np

from faults.evidence import AT, COUNT, JOB, POSITION, SERVER, STATE, Plan, read_lines, read_starts, read_steps
from tickwell.model.runs import LOST, SKIPPED, SUCCEEDED
from tickwell.scheduler.reports import SILENCE_MS
from tickwell.v1.run_pb2 import RunState

RECONNECT_MS = 5000  # an agent is still cut off for a while after its network has healed
SHOWN = 5
WHOLE_ATTEMPT = [["after", [1, 2]], ["before", None], ["shard 1", None], ["shard 2", None]]


def audit(folder):
    """Prints the counts. Returns what is wrong: the cases, by the rule that they break."""
    plan, history = Plan.load(folder), np.load(folder / "history.npy")
    faults = [json.loads(line) for line in read_lines(folder / "faults.jsonl")]
    marks = [json.loads(line) for line in read_lines(folder / "marks.jsonl")]
    starts, steps = read_starts(folder), read_steps(folder)
    wrong = _check_runs(plan, history, starts, faults, marks) | _check_steps(plan, history, steps)
    wrong |= {
        "counters that differ from history": _check_totals(folder, history),
        "tracebacks": _tracebacks(folder),
        "troubles": read_lines(folder / "troubles.txt"),
    }
    _print_counts(plan, history, starts, steps, faults)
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
    jobs = np.arange(size + 1) % plan.jobs
    may_skip = (state == SKIPPED) & plan.may_skip(jobs)
    rules = {
        "missing from history": outcomes == 0,
        "doubled in history": outcomes > 1,
        "started more than once": ran > 1,
        "succeeded but never started": (state == SUCCEEDED) & (ran == 0) & ~plan.fans(jobs),
        "skipped but started": (state == SKIPPED) & (ran > 0),
        "started on another server than history says": (ran == 1) & (outcomes == 1) & (server != ran_on),
        "lost by an agent that was neither killed nor cut off for long": (state == LOST) & (excused == 0),
        "with an outcome that the job's policies rule out": ~np.isin(state, [0, SUCCEEDED, LOST]) & ~may_skip,
    }
    return {rule: named(mask) for rule, mask in rules.items()} | {
        "in history but on no schedule": each[: AT + 1, recorded == size].T,
        "started but on no schedule": starts[:2, started == size].T,
    }


def _check_steps(plan, history, steps):
    """A run with several tasks may be retried, but no attempt repeats a step and the last has them all."""

    def last_attempt(run):
        last = max((attempt for attempt, *_ in run), default=0)
        return sorted((step for attempt, *step in run if attempt == last), key=lambda step: step[0])

    succeeded = history[[JOB, AT]][:, plan.fans(history[JOB]) & (history[STATE] == SUCCEEDED)].T.tolist()
    return {
        "with a task started twice in one attempt": [
            key for key, run in steps.items() if len({(attempt, name) for attempt, name, _ in run}) < len(run)
        ],
        "succeeded without each step and value": [
            (job, at) for job, at in succeeded if last_attempt(steps.get((job, at), [])) != WHOLE_ATTEMPT
        ],
    }


def _has_cause(lost, faults, marks):
    """Whether each run's agent was out of reach at some time between its due time and its being given up."""
    positions, times = np.array([*marks, [1 << 62] * 2]).T
    given_up_by = times[np.searchsorted(positions, lost[POSITION])]
    found = np.zeros(lost.shape[1], bool)
    for agent, began, ended in _absences(faults):
        found |= (lost[SERVER] == int(agent[1:])) & (began <= given_up_by) & (lost[AT] <= ended)
    return found


def _absences(faults):
    """Each kill of an agent, and each chain of faults that can have kept one silent for too long."""
    chains = {}
    for fault in sorted(faults, key=lambda fault: fault["began"]):
        for agent in fault["agents"]:
            began, ended = chains.get(agent, (0, 0))
            began = began if fault["began"] <= ended else fault["began"]
            ended = max(ended, fault["healed"] + RECONNECT_MS)
            chains[agent] = began, ended
            if fault["action"] == "kill" or ended - began >= SILENCE_MS:
                yield agent, began, ended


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


def _print_counts(plan, history, starts, steps, faults):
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
    retried = sum(any(attempt > 1 for attempt, *_ in run) for run in steps.values())
    print(f"{len(steps):,} of them had several tasks, and {retried:,} of those were retried")
    if starts.size:
        p50, p99, most = np.percentile(starts[3] - starts[1], [50, 99, 100]) / 1000
        print(f"lateness: p50 {p50:.2f} s, p99 {p99:.2f} s, at most {most:.2f} s")
