"""The agent's handlers. A run adds three values to a list, which a thread writes off ten times a second.

They read the task behind the context, since `scheduled_at` would make a datetime for every run.
"""

import atexit
import os
import threading
from time import sleep, time

import numpy as np

from suite.plan import APP, DIGITS
from suite.record import ROW
from tickwell import handler

_pending = []
_add = _pending.extend  # atomic, so threads need no lock
_writing = threading.Lock()
_PLACES = 10 ** np.arange(DIGITS, dtype=np.uint32)[::-1]


@handler
async def note(ctx):
    task = ctx._task
    _add((task.job, task.at, time()))


@handler
def note_plain(ctx):
    task = ctx._task
    _add((task.job, task.at, time()))


def write_off():
    with _writing:
        if not (values := _pending[:]):
            return
        del _pending[: len(values)]
        rows = np.empty(len(values) // 3, ROW)
        names = np.frombuffer("".join(values[::3]).encode(), np.uint8).reshape(len(rows), -1)
        rows["job"] = (names[:, len(APP) + 1 :] - ord("0")) @ _PLACES
        rows["due"], rows["started"] = values[1::3], values[2::3]
        with open(f"record-{os.getpid()}", "ab") as file:
            file.write(rows.tobytes())


def _keep_writing():
    while True:
        sleep(0.1)
        write_off()


threading.Thread(target=_keep_writing, name="record", daemon=True).start()
atexit.register(write_off)
