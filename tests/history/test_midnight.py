"""Real processes on the real clock, in a time zone whose midnight the test puts a moment ahead."""

import struct
import time
from collections import Counter
from pathlib import Path

from harness import Cluster, eventually

ZONE, DAY = "Test/Midnight", 86_400


def fixed_zone(offset):
    """A TZif file with no transitions."""
    return struct.pack(">4s16x6LlBB4s", b"TZif", 0, 0, 0, 0, 1, 4, offset, 0, 0, b"TST")


def test_counters_turn_over_at_the_job_s_midnight_and_survive_a_kill(tmp_path):
    # The services import this in place of tzdata, and read a zone's file when a job first names it.
    tzdata, tally = tmp_path / "path/tzdata", tmp_path / "tally"
    (tzdata / "zoneinfo/Test").mkdir(parents=True)
    (tzdata / "__init__.py").touch()
    (tzdata / "zones").write_text(f"UTC {ZONE}")
    (tzdata / "zoneinfo/UTC").write_bytes(fixed_zone(0))
    with Cluster(tmp_path, env={"PYTHONPATH": str(tzdata.parent)}) as cluster:
        server = cluster.up("--module", Path(__file__).with_name("handlers.py"))
        client, midnight = cluster.client(), int(time.time()) + 2
        (tzdata / "zoneinfo" / ZONE).write_bytes(fixed_zone(-midnight % DAY))
        client.jobs.put("j", handler="tallied", every=0.1, timezone=ZONE, params={"tally": str(tally)})
        eventually(lambda: client.jobs.stats("j").today.successes and time.time() > midnight + 0.5, 60)
        client.jobs.pause("j")
        eventually(lambda: not client.runs.list("j", state=["queued", "running"]).all(), 60)
        server.kill(children=True)
        server.start()

        def agree():
            listed, stats = client.runs.list("j").all(), client.jobs.stats("j")
            own = {tuple(line.split()[1:]) for line in tally.read_text().splitlines()}
            assert {(run.id, run.state) for run in listed if run.started_at} == own
            for counts, after in ((stats.yesterday, False), (stats.today, True)):
                states = Counter()
                for run in listed:
                    states[run.state] += run.count * ((run.finished_at.timestamp() >= midnight) == after)
                assert (counts.triggers, counts.successes, counts.failures) == (
                    states.total(),
                    states["succeeded"],
                    states["failed"],
                )
            return True

        eventually(agree, 60)
