"""What the Python peers share: the plan that they read, and the record that they write."""

import gc
import os
import struct
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import perf_counter, sleep, time

_pack = struct.Struct("<Iqd").pack
_rows = []


def note(job):
    _rows.append(_pack(job, 0, time()))


def keep_record():
    def write_off():
        with open(f"record-{os.getpid()}", "ab", buffering=0) as file:
            while True:
                sleep(0.1)
                rows = _rows[:]
                del _rows[: len(rows)]
                file.write(b"".join(rows))

    threading.Thread(target=write_off, daemon=True).start()


def load(create):
    """Calls `create(number, first, every, cron)` for each job. The collector then leaves them be."""
    gc.disable()
    jobs = [line.split(" ", 2) for line in Path("plan.txt").read_text().splitlines()]
    began = perf_counter()
    for number, (first, every, cron) in enumerate(jobs):
        create(
            number, datetime.fromtimestamp(int(first) / 1000, UTC), timedelta(milliseconds=int(every)), cron
        )
    print("loaded", perf_counter() - began, flush=True)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
