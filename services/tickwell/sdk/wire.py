"""The two ways in which a call can wait.

The SDK is written once, as coroutines over a `Wire`. `AsyncWire` suspends them on the event loop.
`BlockingWire` blocks instead and never suspends, so `Client` runs the same coroutines to their end on the
caller's own thread: it needs no loop or thread of its own, and is at home inside anyone else's.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import grpc
from google.protobuf.message import Message

from tickwell.rpc.channels import CHANNEL_OPTIONS, credentials_for
from tickwell.rpc.tls import Tls

T = TypeVar("T")
Metadata = tuple[tuple[str, str], ...]

# Someone is waiting for each of these calls, so a frozen broker is given up sooner than between services.
_IMPATIENT = {
    "grpc.min_reconnect_backoff_ms": 3000,  # gRPC's name for the connect timeout
    "grpc.keepalive_time_ms": 2000,
    "grpc.keepalive_timeout_ms": 3000,
    "grpc.http2.ping_timeout_ms": 3000,
    "grpc.keepalive_permit_without_calls": 0,
}


class Method(NamedTuple):
    path: str
    shape: str  # the channel's name for it: unary_unary, unary_stream, stream_unary or stream_stream
    request: type[Message]
    response: type[Message]


class Endpoint:
    """One broker's channel, with its methods bound on first use."""

    def __init__(self, module: Any, address: str, tls: Tls) -> None:
        self.address = address
        options = list((dict(CHANNEL_OPTIONS) | _IMPATIENT).items())
        if credentials := credentials_for(address, tls):
            self.channel = module.secure_channel(f"dns:///{address}", credentials, options)
        else:
            self.channel = module.insecure_channel(f"dns:///{address}", options)
        self._bound: dict[str, Any] = {}

    def start(
        self, method: Method, request: Message | Iterator[Message], timeout: float | None, metadata: Metadata
    ) -> Any:
        if (bound := self._bound.get(method.path)) is None:
            bind = getattr(self.channel, method.shape)
            bound = bind(method.path, method.request.SerializeToString, method.response.FromString)
            self._bound[method.path] = bound
        return bound(request, timeout=timeout, metadata=metadata)


class Wire(Protocol):
    def open(self, address: str, tls: Tls) -> Endpoint: ...
    async def close(self, endpoint: Endpoint) -> None: ...
    async def response(self, call: Any) -> Any: ...
    def responses(self, call: Any) -> AsyncGenerator[Any, None]: ...
    async def sleep(self, seconds: float) -> None: ...
    async def compute(self, work: Callable[[], T]) -> T: ...


class AsyncWire:
    def open(self, address: str, tls: Tls) -> Endpoint:
        return Endpoint(grpc.aio, address, tls)

    async def close(self, endpoint: Endpoint) -> None:
        await endpoint.channel.close()

    async def response(self, call: Any) -> Any:
        return await call

    async def responses(self, call: Any) -> AsyncGenerator[Any, None]:
        try:
            async for response in call:
                yield response
        finally:
            call.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)


class BlockingWire:
    def open(self, address: str, tls: Tls) -> Endpoint:
        return Endpoint(grpc, address, tls)

    async def close(self, endpoint: Endpoint) -> None:
        endpoint.channel.close()

    async def response(self, call: Any) -> Any:
        return call

    async def responses(self, call: Any) -> AsyncGenerator[Any, None]:
        try:
            for response in call:
                yield response
        finally:
            call.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def compute(self, work: Callable[[], T]) -> T:
        return work()
