"""The handlers of the server that the SDK's and the CLI's tests share."""

import asyncio

from tickwell import Client, Map, handler


@handler
async def echo(ctx):
    ctx.log.info("echoing %s", ctx.params)
    return ctx.params


@handler
def fail(ctx):
    raise RuntimeError(ctx.params.get("text", "broken"))


@handler
async def linger(ctx):
    ctx.log.info("lingering")
    await asyncio.sleep(600)


@handler
def split(ctx):
    return Map(square, range(ctx.params["count"]))


@handler
async def square(ctx):
    return ctx.item**2


@handler
def total(ctx):
    return sum(result.value for result in ctx.results if result.level == "square")


@handler
def ask_from_thread(ctx):
    with Client() as client:
        return client.jobs.get(ctx.job).name


@handler
async def ask_from_loop(ctx):
    return ask_from_thread(ctx)
