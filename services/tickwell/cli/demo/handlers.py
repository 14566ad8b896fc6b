"""The demo's handlers. Their names start with demo_, so that they take none that a user wants."""

import asyncio
import math
import random
from datetime import UTC, datetime

from tickwell import Context, Map, gauge, handler

_backlog: list[int] = []


@handler
async def demo_heartbeat(ctx: Context) -> dict[str, int]:
    late = datetime.now(UTC) - ctx.scheduled_at
    return {"late_ms": round(late.total_seconds() * 1000)}


@handler
async def demo_switch(ctx: Context) -> None:
    ctx.log.info("turning device %s %s", ctx.params["device"], ctx.params["state"])


@handler
async def demo_poll_orders(ctx: Context) -> dict[str, int]:
    await asyncio.sleep(random.uniform(0.2, 1.0))
    orders = random.sample(range(1000, 10000), random.randint(3, 12))
    ctx.log.info("new orders: %s", orders)
    _backlog.extend(orders)
    del _backlog[:-1000]
    gauge("demo_backlog", len(_backlog))
    return {"orders": len(orders), "backlog": len(_backlog)}


@handler
async def demo_clear_backlog(ctx: Context) -> dict[str, int]:
    await asyncio.sleep(5)
    cleared = len(_backlog)
    _backlog.clear()
    gauge("demo_backlog", 0)
    return {"cleared": cleared}


@handler
async def demo_upload(ctx: Context) -> dict[str, int]:
    ctx.log.info("uploading")
    await asyncio.sleep(random.uniform(0.05, 0.3))
    if random.random() < 0.25:
        raise ConnectionError("the demo's pretend server hung up")
    return {"bytes": random.randint(10_000, 90_000)}


@handler
def demo_split(ctx: Context) -> Map:
    below = ctx.params["below"]
    step = math.ceil(below / ctx.params["slices"])
    return Map(demo_count, ([start, min(start + step, below)] for start in range(2, below, step)))


@handler
async def demo_count(ctx: Context) -> int:
    start, end = ctx.item
    await asyncio.sleep(random.uniform(0.1, 1.0))  # so that there is progress to watch
    sieve = bytearray([1]) * (end - start)
    for factor in range(2, math.isqrt(end) + 1):
        first = max(factor * factor, math.ceil(start / factor) * factor) - start
        sieve[first::factor] = bytes(len(sieve[first::factor]))
    return sum(sieve)


@handler
def demo_total(ctx: Context) -> dict[str, int]:
    return {"primes": sum(each.value for each in ctx.results if each.ok and each.level == "demo_count")}
