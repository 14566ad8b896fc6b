"""The broker's end of one agent's Join stream."""

import asyncio
import time
from collections.abc import AsyncIterator

from tickwell.internal.v1.dispatch_pb2 import Peers
from tickwell.internal.v1.uplink_pb2 import JoinResponse, Settings
from tickwell.model.errors import TickwellError

_HEARTBEAT_SECONDS = 1.5


class Link:
    """Holds only the latest of what is to be sent, so an agent that does not read costs no memory."""

    def __init__(self) -> None:
        self.heard = time.monotonic()
        self.settings: Settings | None = None
        self._peers: Peers | None = None
        self._next = JoinResponse()
        self._spoke = self.heard
        self._wake = asyncio.Event()
        self._ended = False
        self._fault: TickwellError | None = None

    def tell_peers(self, peers: Peers) -> None:
        if peers != self._peers:
            self._peers = peers
            self._next.peers.CopyFrom(peers)
            self._next.peers.SetInParent()
            self._wake.set()

    def tell_settings(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings = settings
            self._next.settings.CopyFrom(settings)
            self._wake.set()

    def beat(self, clock: float) -> None:
        if clock - self._spoke >= _HEARTBEAT_SECONDS:
            self._wake.set()

    def end(self, fault: TickwellError | None = None) -> None:
        if not self._ended:
            self._ended, self._fault = True, fault
            self._wake.set()

    async def responses(self) -> AsyncIterator[JoinResponse]:
        while True:
            await self._wake.wait()
            self._wake.clear()
            if self._fault:
                raise self._fault
            if self._ended:
                return
            response, self._next = self._next, JoinResponse()
            self._spoke = time.monotonic()
            yield response
