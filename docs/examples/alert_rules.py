"""Monitoring rules, one job each, so that a slow rule delays no other and never piles up on itself."""

import asyncio
import sys

from tickwell import Client, Context, handler

# The query, the limit, and the seconds that the query takes.
RULES = {
    "api-errors": ("rate(http_errors[1m])", 5, 0.01),
    "queue-depth": ("max(queue_depth)", 1000, 0.01),
    "yearly-trend": ("deriv(revenue[365d])", 50, 150),
}


async def query(expression: str, seconds: float) -> float:
    """Stands in for a call to your metrics store."""
    await asyncio.sleep(seconds)
    return len(expression)


@handler
async def evaluate_rule(ctx: Context) -> dict[str, float | bool]:
    value = await query(ctx.params["query"], ctx.params["seconds"])
    firing = value > ctx.params["limit"]
    if firing:
        ctx.log.warning("%s is %s, above %s", ctx.params["query"], value, ctx.params["limit"])
    return {"value": value, "firing": firing}


if __name__ == "__main__":
    with Client() as tickwell:
        for name, (expression, limit, seconds) in RULES.items():
            job = tickwell.jobs.put(
                name,
                app="rules",
                every=sys.argv[1],
                handler="evaluate_rule",
                params={"query": expression, "limit": limit, "seconds": seconds},
                overlap="skip",
                timeout="5m",
            )
            print(f"{job.name}: {job.schedule_text}")
