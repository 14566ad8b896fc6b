"""A Rig's handlers, one that lasts long enough for a fault to find it running, and a run's several steps."""

import asyncio
import json
import os

from balancer.handlers import SERVER, note
from tickwell import handler

STEPS = os.open(f"steps-{SERVER}.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@handler
async def linger(ctx):
    await note(ctx)
    await asyncio.sleep(0.3)


def _step(ctx, name, seen=None):
    at = round(ctx.scheduled_at.timestamp() * 1000)
    os.write(STEPS, json.dumps([ctx.job, at, ctx.attempt, name, seen]).encode() + b"\n")


@handler
async def before(ctx):
    _step(ctx, "before")


@handler
async def shard(ctx):
    _step(ctx, f"shard {ctx.item}")
    await asyncio.sleep(0.1 * ctx.item)
    return ctx.item


@handler
async def after(ctx):
    _step(ctx, "after", sorted(result.value for result in ctx.results if result.ok))
