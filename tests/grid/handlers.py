"""What the agents of the grid tests run. They note what they do in files of their working folder."""

import asyncio
import os
import time
from pathlib import Path

from tickwell import Map, handler


def _note(ctx, what, text=""):
    with open(f"{ctx.job.replace('/', '-')}.{what}", "a") as file:
        file.write(f"{ctx.run_id} {ctx.server} {text}\n")


@handler
def root(ctx):
    return Map(branch, range(ctx.params["branches"]))


@handler
async def branch(ctx):
    size = ctx.params["leaves"]
    return Map(leaf, (ctx.item * size + number for number in range(size)))


@handler
async def leaf(ctx):
    params = ctx.params
    if ctx.item in params.get("bad", ()):
        raise ValueError(f"cannot take {ctx.item}")
    if ctx.server == params.get("stuck_on") and ctx.attempt == 1 and ctx.item % 1000 == 500:
        await stick(ctx)
    return [ctx.item, ctx.server]


@handler
def total(ctx):
    _note(ctx, "reduced")
    leaves = [result for result in ctx.results if result.level == "leaf"]
    values = [result.value for result in leaves if result.ok]
    return {
        "sum": sum(item for item, _ in values),
        "servers": sorted({server for _, server in values}),
        "errors": sorted(result.error for result in leaves if not result.ok),
    }


@handler
def spread(ctx):
    return Map({"stick": stick, "bulky": bulky}[ctx.params["to"]], range(ctx.params["count"]))


@handler
async def stick(ctx):
    _note(ctx, "began", ctx.item)
    try:
        while not Path(f"{ctx.job.replace('/', '-')}.release").exists():
            await asyncio.sleep(0.05)
    finally:
        _note(ctx, "ended", ctx.item)


@handler
async def bulky(ctx):
    return str(ctx.item % 10) * ctx.params["bytes"]


@handler
def weigh(ctx):
    return {str(r.index): [r.value[0], len(r.value)] for r in ctx.results if r.level == "bulky"}


@handler
async def recurse(ctx):
    return Map(recurse, range(ctx.params["width"]))


@handler
def unfit(ctx):
    return Map(leaf, [1, os])


@handler
def half_second(ctx):
    began = time.time()
    time.sleep(0.5)
    _note(ctx, "ran", f"{began} {time.time()}")
