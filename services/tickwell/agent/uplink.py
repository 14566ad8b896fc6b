"""The link to one of the brokers. It moves to the next when that one fails or falls silent."""

import asyncio
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING

import grpc

from tickwell.agent.links import REFUSALS, Credentials
from tickwell.internal.v1 import uplink_pb2 as pb
from tickwell.internal.v1.uplink_pb2_grpc import UplinkServiceStub
from tickwell.model.errors import LimitExceeded, TickwellError, Unavailable
from tickwell.rpc.channels import dial
from tickwell.rpc.status import to_error

if TYPE_CHECKING:
    from tickwell.internal.v1.uplink_pb2_grpc import UplinkServiceAsyncStub

log = logging.getLogger(__name__)

# A broker speaks at least every two seconds.
SILENT_SECONDS = 5
# After the start a refusal may be passing, as while a backup is restored.
REFUSED_SECONDS = 20
PUT_SECONDS = 30


class Uplink:
    def __init__(
        self,
        brokers: Sequence[str],
        credentials: Credentials,
        sample: Callable[[], pb.JoinRequest],
        hear: Callable[[pb.JoinResponse], None],
    ) -> None:
        self.joined = asyncio.Event()
        self._heard_at = time.monotonic()
        self._brokers = brokers
        self._credentials = credentials
        self._sample = sample
        self._hear = hear
        self._stub: UplinkServiceAsyncStub | None = None

    @property
    def connected(self) -> bool:
        return self._stub is not None

    async def run(self, connect_timeout: float) -> None:
        """Raises if it is refused, or if no broker answers at the start. Otherwise runs for ever."""
        give_up_at = time.monotonic() + connect_timeout
        pause, refused_since = 0.05, None
        for attempt, address in enumerate(itertools.cycle(self._brokers), 1):
            began = time.monotonic()
            error = await self._join(address)
            refused = isinstance(error, REFUSALS)
            if error.reason == "BROKER_LOADING":
                give_up_at = time.monotonic() + connect_timeout
            if not self.joined.is_set():
                overdue = time.monotonic() > give_up_at and attempt >= len(self._brokers)
                if refused or overdue or isinstance(error, LimitExceeded):
                    raise error
            elif self._heard_at > began:
                log.warning("lost the broker; runs go on, and their output waits here: %s", error)
                pause = 0.05
            refused_since = (refused_since or time.monotonic()) if refused else None
            if refused_since and began - refused_since > REFUSED_SECONDS:
                raise error
            if attempt % len(self._brokers) == 0:
                await asyncio.sleep(pause)
                pause = min(pause * 2, 0.5)

    async def put(self, outputs: list[pb.Output]) -> None:
        if self._stub is None:
            raise Unavailable("no broker is connected")
        request = pb.PutOutputsRequest(server=self._credentials.hello.name, outputs=outputs)
        try:
            await self._stub.PutOutputs(request, metadata=self._credentials.metadata, timeout=PUT_SECONDS)
        except grpc.RpcError as error:
            raise to_error(error, "the broker") from None
        except asyncio.CancelledError:
            # Closing the channel, to move to another broker, cancels its calls.
            if (caller := asyncio.current_task()) and caller.cancelling():
                raise
            raise Unavailable("the link to the broker was closed") from None

    async def _join(self, address: str) -> TickwellError:
        peer = f"the broker at {address}"
        async with dial(address, self._credentials.tls) as channel:
            stub = UplinkServiceStub(channel)
            call = stub.Join(self._requests(), metadata=self._credentials.metadata)
            try:
                async with asyncio.timeout(SILENT_SECONDS) as silence:
                    async for response in call:
                        silence.reschedule(asyncio.get_running_loop().time() + SILENT_SECONDS)
                        if self._stub is None and self.joined.is_set():
                            log.info("joined %s", peer)
                        self._stub, self._heard_at = stub, time.monotonic()
                        self._hear(response)
                        self.joined.set()
            except grpc.RpcError as error:
                return to_error(error, peer)
            except TimeoutError:
                return Unavailable(f"{peer} does not answer: check that it runs, and its address")
            finally:
                self._stub = None
                call.cancel()
        return Unavailable(f"{peer} closed the link")

    async def _requests(self) -> AsyncIterator[pb.JoinRequest]:
        first = self._sample()
        first.hello.CopyFrom(self._credentials.hello)
        yield first
        while True:
            await asyncio.sleep(1)
            yield self._sample()
