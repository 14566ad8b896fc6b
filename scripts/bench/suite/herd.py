"""Jobs that are all due at once."""

import time

from suite.plan import DAY, Plan, sleep_until, soon
from suite.record import audit_herd
from suite.report import say
from suite.stage import Stage
from suite.steady import loading_time

KINDS = ["every", "cron", "crons"]
QUIET = 1.0  # seconds, between the end of loading and the due time


def herd(options, folder):
    jobs = options.size(100_000)
    for kind in KINDS:
        if kind in (options.only or KINDS):
            lead = loading_time(options, jobs, "every" if kind == "cron" else kind) + QUIET
            yield in_time(
                lambda lead, place, kind=kind: _measure(options, place, jobs, kind, lead), lead, folder / kind
            )


def in_time(attempt, lead, folder):
    """`attempt(lead, folder)` returns a result, or else the seconds that a load which overran took."""
    for number in range(3):
        if isinstance(outcome := attempt(lead, folder / str(number)), dict):
            return outcome
        say(f"loading took {outcome:.1f} s of the {lead:.1f} s allowed (see --lead); starting over")
        lead = outcome * 1.25 + QUIET + 1
    raise RuntimeError("loading overran three times")


def _measure(options, folder, jobs, kind, lead):
    with Stage(options, folder) as stage:
        began = time.time()
        plan = Plan(jobs, DAY * 1000, soon(lead), kind, herd=True, apps=options.apps)
        applied = stage.apply(plan.definitions(stage.handler))
        if time.time() > plan.first / 1000 - QUIET:
            return time.time() - began
        say(f"applied in {applied:.1f} s; due in {plan.first / 1000 - time.time():.1f} s")
        sleep_until(plan.first / 1000)
        stage.record.await_count(jobs, 60)
        history = stage.finish()
    return (
        {"jobs": jobs, "apps": plan.apps, "kind": kind}
        | audit_herd(plan, stage.record.rows())
        | {"apply_s": applied}
        | history
    )
