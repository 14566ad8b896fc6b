"""Calls to whichever broker answers.

- A request that never left, because there was no connection, may always go to the next broker.
- One that may have arrived is sent again only if the caller says that a repeat is harmless.
- A frozen broker is noticed by the channel's keep-alive pings, or by its connect timeout, and then
  counts as one that is down.
- A client that has never had an answer gives up as soon as every broker has failed it, so a wrong address
  is reported at once. One that has had an answer is patient, and so rides out a restart.
"""

import threading
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing
from functools import cache
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from tickwell.home import Target
from tickwell.model.errors import DeadlineExceeded, FailedPrecondition, NotFound, TickwellError, Unavailable
from tickwell.rpc.channels import bearer
from tickwell.rpc.status import to_error
from tickwell.rpc.tls import Tls
from tickwell.sdk.wire import Endpoint, Method, Wire

PATIENCE = 10.0  # seconds: longer than a takeover or a broker's restart
# A broker that shuts down cancels the calls that outlast its grace.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


@cache
def method_of(descriptor: Any) -> Method:
    """Every method has a request type of its own, declared in its service's file."""
    services = descriptor.file.services_by_name.values()
    [found] = [each for service in services for each in service.methods if each.input_type is descriptor]
    shape = "_".join(
        "stream" if side else "unary" for side in (found.client_streaming, found.server_streaming)
    )
    path = f"/{found.containing_service.full_name}/{found.name}"
    return Method(path, shape, GetMessageClass(descriptor), GetMessageClass(found.output_type))


class Brokers:
    """The channels that a client and its copies share, and which of them to try first."""

    def __init__(self, wire: Wire, find: Callable[[], Target], tls: Tls) -> None:
        self.wire = wire
        self.answered = False
        self._find = find
        self._tls = tls
        self._target: Target | None = None
        self._turn = 0
        self._endpoints: dict[str, Endpoint] = {}
        self._lock = threading.Lock()
        self._closed = False

    def pick(self) -> tuple[Endpoint, Target]:
        with self._lock:
            if self._closed:
                raise FailedPrecondition(
                    "this client has been closed; make a new one", reason="CLIENT_CLOSED"
                )
            target = self._target = self._target or self._find()
            address = target.brokers[self._turn % len(target.brokers)]
            if address not in self._endpoints:
                tls = Tls(ca=self._tls.ca or target.ca, insecure=self._tls.insecure or target.insecure)
                self._endpoints[address] = self.wire.open(address, tls)
            return self._endpoints[address], target

    def pass_over(self, endpoint: Endpoint, target: Target) -> None:
        with self._lock:
            # From the one that failed, so that many calls failing together move on by one broker.
            self._turn = target.brokers.index(endpoint.address) + 1
            self._target = None  # A local `up` may come back on another port.

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            endpoints, self._endpoints = self._endpoints, {}
        for endpoint in endpoints.values():
            await self.wire.close(endpoint)


class _Attempts:
    """Decides, after each failure of one call, whether it is tried again."""

    def __init__(self, brokers: Brokers, timeout: float | None, repeatable: bool) -> None:
        self.brokers = brokers
        self.timeout = timeout
        self.repeatable = repeatable
        self.may_have_landed = False
        self._started = time.monotonic()
        self._give_up = 0.0
        self._failures = 0

    def remaining(self) -> float | None:
        return None if self.timeout is None else self._started + self.timeout - time.monotonic()

    def progressed(self) -> None:
        self.brokers.answered = True
        self._failures = 0

    async def pick(self) -> tuple[Endpoint, Target]:
        while True:
            try:
                return self.brokers.pick()
            except Unavailable as error:
                await self._pause(error, brokers=1)

    async def failed(self, failure: Any, endpoint: Endpoint, target: Target) -> None:
        code, details = failure.code(), failure.details() or ""
        from_broker = any(key == "grpc-status-details-bin" for key, _ in failure.trailing_metadata() or ())
        if from_broker:
            self.brokers.answered = True
        elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
            if len(target.brokers) > 1:
                self.brokers.pass_over(endpoint, target)
            raise DeadlineExceeded(
                f"the broker at {endpoint.address} did not answer within {self.timeout or 0:g}s; "
                "check it, or allow a longer timeout"
            ) from None
        if code not in _TRANSIENT:
            raise to_error(failure) from None

        self.brokers.pass_over(endpoint, target)
        unsent = not from_broker and details.startswith(
            ("failed to connect", "errors resolving", "DNS resolution")
        )
        self.may_have_landed |= not unsent
        error = to_error(failure, f"the broker at {', '.join(target.brokers)}")
        if not (unsent or self.repeatable):
            raise error from None
        await self._pause(error, len(target.brokers))

    async def _pause(self, error: TickwellError, brokers: int) -> None:
        self._failures += 1
        now = time.monotonic()
        if self._failures == 1:
            self._give_up = now + PATIENCE
        rounds, untried = divmod(self._failures, brokers)
        if untried:
            return
        pause = min(0.025 * 2**rounds, 0.5)
        remaining = self.remaining()
        if (
            not self.brokers.answered
            or now > self._give_up
            or (remaining is not None and remaining < 2 * pause)
        ):
            raise error from None
        await self.brokers.wire.sleep(pause)


class Link:
    def __init__(self, brokers: Brokers, timeout: float, token: str | None = None) -> None:
        self.brokers = brokers
        self.timeout = timeout
        self.token = token

    async def call(self, request: Message, *, repeatable: bool = True, deletes: bool = False) -> Any:
        attempts = _Attempts(self.brokers, self.timeout, repeatable)
        try:
            return await self._exchange(method_of(request.DESCRIPTOR), lambda: request, attempts)
        except NotFound:
            if deletes and attempts.may_have_landed:
                return None
            raise

    async def upload(self, kind: type[Message], requests: Callable[[], Iterator[Message]]) -> Any:
        return await self._exchange(
            method_of(kind.DESCRIPTOR), requests, _Attempts(self.brokers, None, repeatable=False)
        )

    async def stream(
        self,
        kind: type[Message],
        request: Callable[[], Message | Iterator[Message]],
        *,
        timeout: float | None = None,
        repeatable: bool = True,
    ) -> AsyncGenerator[Any, None]:
        """`request` is called for each attempt, after which the responses start over."""
        attempts = _Attempts(self.brokers, timeout, repeatable)
        while True:
            endpoint, target = await attempts.pick()
            call = endpoint.start(
                method_of(kind.DESCRIPTOR),
                request(),
                attempts.remaining(),
                bearer(self.token or target.token),
            )
            try:
                async with aclosing(self.brokers.wire.responses(call)) as responses:
                    async for response in responses:
                        attempts.progressed()
                        yield response
                return
            except grpc.RpcError as failure:
                await attempts.failed(failure, endpoint, target)

    async def _exchange(
        self, method: Method, request: Callable[[], Message | Iterator[Message]], attempts: _Attempts
    ) -> Any:
        while True:
            endpoint, target = await attempts.pick()
            try:
                call = endpoint.start(
                    method, request(), attempts.remaining(), bearer(self.token or target.token)
                )
                response = await self.brokers.wire.response(call)
            except grpc.RpcError as failure:
                await attempts.failed(failure, endpoint, target)
            else:
                attempts.progressed()
                return response
