"""Handlers that keep their own tally, in the file that their params name."""

import asyncio
from pathlib import Path

from tickwell import Context, Map, handler


@handler
async def tallied(ctx: Context):
    fails = ctx.scheduled_at.microsecond // 1000 % 3 == 0
    with open(ctx.params["tally"], "a") as tally:
        tally.write(f"{ctx.job} {ctx.run_id} {'failed' if fails else 'succeeded'}\n")
    if fails:
        raise ValueError("every third")


@handler
async def echo(ctx: Context):
    ctx.log.info("begun")
    while "until" in ctx.params and not Path(ctx.params["until"]).exists():
        await asyncio.sleep(0.02)
    ctx.log.info("done")
    if ctx.params.get("fail"):
        raise ValueError("as asked")
    return ctx.params.get("value")


@handler
async def split(ctx: Context):
    return Map(echo, range(3))
