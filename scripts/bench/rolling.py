"""Restarts two brokers, three schedulers and three agents under load, and audits the runs.

    .venv/bin/python scripts/bench/rolling.py [--rate 2000] [--rounds 1]

It exits non-zero if the handlers' own record or the history shows a run missing, doubled, skipped or lost.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from balancer.rig import Rig
from harness import Cluster, Etcd, Postgres


def measure(options, folder):
    jobs, every_ms = options.rate * options.every, options.every * 1000
    with Etcd(folder / "etcd") as etcd, Postgres(folder) as postgres, Cluster(folder, etcd) as cluster:
        rig = Rig(cluster, postgres.new_database())
        rig.load("roll", jobs, every_ms)
        time.sleep(2 * options.every + 1)
        began = time.time()
        for _ in range(options.rounds):
            rig.roll()
        rolled = time.time() - began
        time.sleep(options.every)
        audit = rig.audit("roll", jobs, every_ms)

    late = audit.lateness
    print(f"{options.rate:,} runs/s; {options.rounds} round(s) of restarts took {rolled:.0f} s")
    print(f"handlers: {len(late):,} runs, {audit.missing} missing, {audit.doubled} doubled")
    print(f"history: {dict(Counter((run.state, run.reason) for run in audit.mishaps)) or 'all succeeded'}")
    p50, p99, worst = (late[int(share * (len(late) - 1))] * 1000 for share in (0.5, 0.99, 1))
    print(f"lateness: p50 {p50:.0f} ms, p99 {p99:.0f} ms, worst {worst:.0f} ms")
    return not (audit.missing or audit.doubled or audit.mishaps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rate", type=int, default=2000, help="runs a second")
    parser.add_argument("--every", type=int, default=1, help="each job's period in seconds")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the logs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if measure(arguments, arguments.keep or Path(scratch)) else 1)
