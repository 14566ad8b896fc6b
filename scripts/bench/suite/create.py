"""Creating jobs that are not due for a day."""

import asyncio
import time

import uvloop

from suite.plan import job_name
from suite.stage import Stage, timed

CALLERS = 128


def create(options, folder):
    with Stage(options, folder) as stage:
        for way, share in (("apply", 1), ("batch", 1), ("single", 0.1)):
            yield measure(stage, way, max(1, round(options.size(100_000) * share)))


def dormant(app, count):
    return ({"app": app, "name": job_name(n), "handler": "nothing", "every": "1d"} for n in range(count))


def measure(stage, way, count):
    jobs, cpu = dormant(way, count), time.process_time()
    if way == "apply":
        seconds = stage.apply(jobs)
    elif way == "batch":
        seconds = timed(lambda: stage.client.jobs.put_many(jobs))
    else:
        seconds = uvloop.run(_singly(stage, jobs))
    cpu = time.process_time() - cpu
    assert stage.client.apps.get(way).job_count == count
    return {"way": way, "created": count, "seconds": seconds, "per_s": count / seconds, "driver_cpu_s": cpu}


async def _singly(stage, jobs):
    async with stage.cluster.async_client() as client:

        async def caller():
            for job in jobs:
                await client.jobs.create(**job)

        await client.status()
        began = time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(CALLERS)))
        return time.perf_counter() - began
