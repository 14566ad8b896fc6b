"""Handlers for the console's tests."""

import asyncio

from tickwell import Map, handler


@handler
async def echo(ctx):
    ctx.log.info("%s", ctx.params)
    return ctx.params


@handler
async def fail(ctx):
    raise ValueError(ctx.params["message"])


@handler
async def chatter(ctx):
    for line in range(10_000):
        ctx.log.info("line %d", line)
        await asyncio.sleep(0.02)


@handler
async def split(ctx):
    return Map(piece, range(5))


@handler
async def piece(ctx):
    return 1 / ctx.item
