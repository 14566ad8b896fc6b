"""A lease that renews itself for as long as its `async with` lasts."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Self

from tickwell.model.errors import TickwellError
from tickwell.store.base import Store

log = logging.getLogger(__name__)

RENEWALS_PER_TTL = 4
RETRY_SECONDS = 0.1
REVOKE_SECONDS = 2.0


class Lease:
    """`lost` is set once the store says that the lease is gone, or has not renewed it for a whole `ttl`."""

    def __init__(self, store: Store, ttl: int) -> None:
        self.id = 0
        self.lost = asyncio.Event()
        self._store = store
        self._ttl = ttl

    async def __aenter__(self) -> Self:
        asked = time.monotonic()
        self.id = await self._store.grant(self._ttl)
        self._renewing = asyncio.create_task(self._renew(asked))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._renewing.cancel()
        self.lost.set()
        # A lease that cannot be revoked expires by itself.
        with suppress(TickwellError, TimeoutError):
            async with asyncio.timeout(REVOKE_SECONDS):
                await self._store.revoke(self.id)

    async def _renew(self, confirmed: float) -> None:
        pause = self._ttl / RENEWALS_PER_TTL
        while True:
            await asyncio.sleep(pause)
            asked = time.monotonic()
            try:
                if not await self._store.renew(self.id):
                    break
                confirmed, pause = asked, self._ttl / RENEWALS_PER_TTL
            except TickwellError as error:
                pause = RETRY_SECONDS
                if time.monotonic() - confirmed > self._ttl:
                    log.warning("giving up a lease that could not be renewed for %d s: %s", self._ttl, error)
                    break
        self.lost.set()
