"""One run of very many tasks, beside jobs that must stay on time."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

from suite.plan import Plan, sleep_until, soon
from suite.record import audit
from suite.stage import PATIENCE, Stage
from suite.usage import Usage

# One job alone would give too few runs for a p99.
NEIGHBOURS = 20


def grid(options, folder):
    tasks = options.size(1_000_000)
    with Stage(options, folder) as stage, ThreadPoolExecutor(1) as thread:
        jobs = stage.client.jobs
        jobs.put("grid/wide", handler="fan_out", distribution="grid", params={"tasks": tasks})
        plan = Plan(NEIGHBOURS, 1000, soon(0.5))
        jobs.put_many(plan.definitions(stage.handler))
        sleep_until(plan.first / 1000 + 1)
        usage, began = Usage(stage.pids()), time.time()
        outcome = thread.submit(lambda: (jobs.run("grid/wide").wait(PATIENCE), time.time()))
        while wait([outcome], 0.5).not_done:
            usage.sample()
        usage.sample()
        costs, (run, ended) = usage.summary(), outcome.result()
        stage.record.await_on_time(ended, 10, hold=0)
    beside = audit(plan, stage.record.rows(), round(began * 1000), round(ended * 1000))
    costs.pop("growth", None)
    yield {
        "tasks": tasks,
        "state": run.state,
        "succeeded": sum(level.succeeded for level in run.levels if level.name == "nothing"),
        "seconds": ended - began,
        "per_s": tasks / (ended - began),
        "jobs_beside": beside,
    } | costs
