"""One run of scripts/chaos: start, load, mistreat, wait for the last runs, and save the evidence."""

import json
import time
import traceback

import numpy as np

from faults.evidence import APP, COUNT, Plan, marking, read_history
from faults.havoc import Havoc
from faults.stage import Stage
from tickwell.model.times import now_ms

EVERY_MS = 2000
QUIET_SECONDS = 60  # without a new row in history, after which no more are expected
DRAIN_SECONDS = 300
SAMPLED_JOBS = 50


def run(folder, *, rate, seconds, seed):
    with Stage() as stage:
        stage.start(folder)
        stage.enter_context(marking(stage.history_url, folder))
        client, jobs = stage.cluster.client(), max(1, rate * EVERY_MS // 1000)
        turns = max(1, round(seconds * 1000 / EVERY_MS))
        # An occurrence counts only if its job was saved by then.
        plan = Plan(seed, jobs, EVERY_MS, now_ms() + 1500 + jobs * 2, turns)
        plan.save(folder)
        client.jobs.put_many(plan.definitions())
        if now_ms() >= plan.first:
            raise RuntimeError("the jobs were saved after their start: the machine is too busy")
        havoc = Havoc(stage, folder, seed)
        (folder / "totals.json").write_text("{}")
        try:
            _mistreat(havoc, plan)
            _await_history(stage, havoc, plan)
            _save_totals(folder, client, plan)
        except Exception:
            havoc.trouble(f"the driver failed: {traceback.format_exc()!r}")
        finally:
            np.save(folder / "history.npy", read_history(stage.history_url))


def _mistreat(havoc, plan):
    havoc.rest((plan.first - now_ms()) / 1000)
    told, longest = 0, min((plan.end - plan.first) / 2000, 25)
    while (left := (plan.end - now_ms()) / 1000) > 1:
        havoc.round(min(longest, left))
        if (minutes := (now_ms() - plan.first) // 60_000) > told:
            told = minutes
            print(f"minute {minutes}: {havoc.count} faults", flush=True)
    havoc.rest(left)


def _await_history(stage, havoc, plan):
    began = grew = time.monotonic()
    known = 0
    while known < plan.jobs * plan.turns:
        now = time.monotonic()
        if now > min(grew + QUIET_SECONDS, began + DRAIN_SECONDS):
            return
        if (count := read_history(stage.history_url)[COUNT].sum()) > known:
            known, grew = count, now
        havoc.rest(max(0.5, time.monotonic() - now))
    havoc.rest(1)  # for anything that would come twice


def _save_totals(folder, client, plan):
    totals = {}
    for job in np.random.default_rng(plan.seed).permutation(plan.jobs)[:SAMPLED_JOBS].tolist():
        total = client.jobs.stats(f"{APP}/j{job}").total
        totals[job] = [total.triggers, total.successes, total.failures]
    (folder / "totals.json").write_text(json.dumps(totals))
