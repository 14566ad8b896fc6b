"""Jobs at a fixed rate, and a cluster at rest."""

import time

from suite import disturbances
from suite.create import dormant
from suite.plan import Plan, sleep_until, soon
from suite.record import audit, due_between, is_held, lateness, spread
from suite.report import say
from suite.stage import Stage
from suite.usage import Usage, measure

RATES = [20_000, 50_000, 100_000, 150_000]


def steady(options, folder):
    every = options.every or (60 if options.kind == "cron" else 5)
    yield from _measure(options, folder, options.jobs_for(every), every, options.seconds or max(30, every))


def ladder(options, folder):
    yield from climb(options, folder, RATES, _measure)


def climb(options, folder, rates, measure_rung):
    """Goes up until a rate is not held. If the first is not, it halves that a few times instead."""
    every, rates = options.every or 10, options.rates or rates

    def holds(rate):
        jobs = max(1, round(rate * every * options.scale))
        results = list(measure_rung(options, folder / str(rate), jobs, every, options.seconds or 2 * every))
        yield from results
        return results[0]["held"]

    rising = yield from holds(rates[0])
    for rate in rates[1:] if rising else [rates[0] // 2, rates[0] // 4]:
        if (yield from holds(rate)) != rising:
            return


def idle(options, folder):
    with Stage(options, folder) as stage:
        stage.apply(dormant("idle", jobs := options.size(100)))
        time.sleep(2)
        seconds = options.seconds or 15
        summary = Usage(stage.pids()).follow(time.time() + seconds, seconds).summary()
    yield {"jobs": jobs, "seconds": seconds, "percent_of_a_core": summary["cores"]["total"] * 100} | summary


def loading_time(options, jobs, kind):
    return options.lead or 2 + (jobs + 2 * options.apps) / (5_000 if kind in ("cron", "crons") else 14_000)


def _measure(options, folder, jobs, every, seconds):
    with Stage(options, folder) as stage:
        empty = {name: measure(pid)[1] for name, pid in stage.pids().items()}
        first = soon(loading_time(options, jobs, options.kind))
        plan = Plan(jobs, every * 1000, first, options.kind, apps=options.apps)
        applied = stage.apply(plan.definitions(stage.handler))
        spare = plan.first / 1000 - time.time()
        say(f"applied {jobs:,} jobs in {applied:.1f} s, {spare:.1f} s before the first is due (see --lead)")
        # After a load that overran, only what falls due later is judged.
        since = plan.first if spare > 0 else soon(2)
        until = since + round(seconds * 1000)
        sleep_until(since / 1000)
        say(f"measuring for {seconds:g} s")
        usage = stage.usage().follow(until / 1000)
        costs = usage.summary()
        stage.record.await_on_time(until / 1000, 10 + every, hold=0)
        steps = list(disturbances.cause(stage, options.then))
        history = stage.finish()

    rows = stage.record.rows()
    found = audit(plan, rows, since, until)
    shape = {
        "jobs": jobs,
        "apps": plan.apps,
        "every_s": every,
        "kind": options.kind,
        "handler": stage.handler,
    }
    started = int(((rows["started"] >= since / 1000) & (rows["started"] < until / 1000)).sum())
    result = shape | {"seconds": seconds, "rate": jobs / every, "started_per_s": started / seconds}
    result |= found | {"held": is_held(found), "apply_s": applied}
    result["archive"] = {
        "worst_lag_s": usage.peak("archive_lag_s"),
        "last_lag_s": usage.samples[-1].get("archive_lag_s"),
        "history_mb": usage.peak("history_bytes") / 1e6,
        "takeovers": len({sample["epoch"] for sample in usage.samples if "epoch" in sample}) - 1,
    }
    result["bytes_a_job"] = {name: (usage.peak(f"{name}.mb") - mb) * 1e6 / jobs for name, mb in empty.items()}
    result["lateness"] = list(_over_time(due_between(rows, since, until), since))
    yield result | history | costs
    for step in steps:
        yield shape | step.judge(plan, rows)


def _over_time(rows, since, step=10_000):
    late, slots = lateness(rows), ((rows["due"] - since) // step).astype("u2")
    for slot in range(slots.max(initial=0) + 1):
        yield {"t": slot * step // 1000} | spread(late[slots == slot])
