"""Waiting for events, for a while."""

import asyncio


async def pause(seconds: float | None, *unless: asyncio.Event) -> None:
    """Returns when the time is up, or as soon as one of the events is set."""
    if any(event.is_set() for event in unless):
        return
    waits = [asyncio.create_task(event.wait()) for event in unless]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
