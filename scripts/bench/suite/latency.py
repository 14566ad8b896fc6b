"""What one user waits for."""

import time

from suite.record import spread
from suite.stage import Stage, timed

JOB = "bench/manual"


def trigger(options, folder):
    with Stage(options, folder) as stage:
        stage.client.jobs.put(JOB, handler="nothing")
        yield _repeat(lambda: stage.client.jobs.run(JOB).result(30), options.seconds or 5)


def cli(options, folder):
    with Stage(options, folder) as stage:
        stage.client.jobs.put(JOB, handler="nothing")
        yield {"command": "job get"} | _repeat(
            lambda: stage.cluster.cli("job", "get", JOB), options.seconds or 4
        )


def _repeat(call, seconds):
    call()
    times, deadline = [], time.monotonic() + seconds
    while time.monotonic() < deadline:
        times.append(timed(call))
        # An uneven pause, so that calls neither ride on the one before nor fall in step with a timer.
        time.sleep(0.02 + len(times) % 17 / 1000)
    return {"calls": len(times)} | spread(times)
