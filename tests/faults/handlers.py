"""A Rig's handlers, and one that lasts long enough for a fault to find it running."""

import asyncio

from balancer.handlers import note
from tickwell import handler


@handler
async def linger(ctx):
    await note(ctx)
    await asyncio.sleep(0.3)
