"""Handlers that keep no record. They stand apart so that isolated workers import nothing else."""

from tickwell import Map, handler


@handler
async def nothing(ctx):
    pass


@handler(isolated=True)
def nothing_isolated(ctx):
    pass


@handler
def fan_out(ctx):
    return Map(nothing, range(ctx.params["tasks"]))
