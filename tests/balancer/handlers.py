"""What the agents of a Rig run. Files in their working folder steer them, since a gate would stop a job."""

import asyncio
import json
import logging
import os
import threading
import time
from pathlib import Path

from tickwell import gauge, handler

SERVER = os.environ["RIG_SERVER"]
RECORD = os.open(f"record-{SERVER}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@handler
async def note(ctx):
    at = round(ctx.scheduled_at.timestamp() * 1000)
    level = logging.getLogger("tickwell").getEffectiveLevel()
    row = [ctx.job, ctx.run_id, at, ctx.server, ctx.item, time.time(), level]
    os.write(RECORD, json.dumps(row).encode() + b"\n")


@handler
async def hold(ctx):
    await note(ctx)
    while not Path(f"release-{ctx.job.replace('/', '-')}").exists():
        await asyncio.sleep(0.02)


@handler
def burn(ctx):
    deadline = time.monotonic() + 60
    while not Path(f"release-{ctx.job.replace('/', '-')}").exists() and time.monotonic() < deadline:
        sum(range(20_000))


def _publish_gauge():
    path = Path(f"gauge-{SERVER}")
    while True:
        gauge("pressure", float(path.exists()))
        time.sleep(0.05)


threading.Thread(target=_publish_gauge, daemon=True).start()
