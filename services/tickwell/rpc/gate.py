"""What every call passes through: authentication, the permission table, the audit hook and error mapping.

Handlers are wrapped once, when they are registered. A gRPC interceptor would look them up again on each call.
"""

import asyncio
import inspect
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any

import grpc

from tickwell.model.errors import TickwellError, Unauthenticated, Unavailable
from tickwell.rpc.access import Caller, Tokens, current_caller, secret_in, unknown_token
from tickwell.rpc.permissions import CLOSED, RULES, Rule, authorize
from tickwell.rpc.status import to_status
from tickwell.store.base import Compacted
from tickwell.v1.token_pb2 import ROLE_UNSPECIFIED

log = logging.getLogger(__name__)

# Given the caller, the method's short name and the request: of a stream, its first message.
OnWrite = Callable[[Caller, str, Any], Awaitable[None] | None]
Context = grpc.aio.ServicerContext[Any, Any]

_BROKER = Caller("broker", ROLE_UNSPECIFIED)
_KINDS: dict[tuple[bool, bool], tuple[str, Any]] = {
    (False, False): ("unary_unary", grpc.unary_unary_rpc_method_handler),
    (False, True): ("unary_stream", grpc.unary_stream_rpc_method_handler),
    (True, False): ("stream_unary", grpc.stream_unary_rpc_method_handler),
    (True, True): ("stream_stream", grpc.stream_stream_rpc_method_handler),
}


class Gate:
    def __init__(self, tokens: Tokens, secret: Callable[[], str], on_write: OnWrite | None) -> None:
        self._tokens = tokens
        self._secret = secret
        self._on_write = on_write

    def guard(self, service: str, method: str, handler: Any) -> Any:
        """The same gRPC method handler, behind the gate."""
        rule = RULES.get(f"/{service}/{method}", CLOSED)
        kind, make = _KINDS[handler.request_streaming, handler.response_streaming]
        behavior = getattr(handler, kind)
        on_write = self._on_write if rule.audited else None

        async def guarded(request: Any, context: Context) -> Any:
            try:
                caller = await self._admit(rule, method, context)
                current_caller.set(caller)
                if handler.response_streaming:
                    # Headers would go with the first write. If that is cancelled, gRPC tries to send them
                    # again with the status, fails, and leaves the client waiting for ever.
                    await context.send_initial_metadata(())
                if on_write and handler.request_streaming:
                    request = _Remembering(request)
                async with _audited(on_write, caller, method, request) if on_write else nullcontext():
                    if kind == "unary_unary":
                        response = await behavior(request, context)
                    else:
                        response = await self._stream(caller, behavior(request, context), context)
            except grpc.aio.AbortError:
                raise
            except Exception as error:
                if not context.done():
                    await context.abort(*to_status(_explain(error, method)))
                return None
            return response

        return make(guarded, handler.request_deserializer, handler.response_serializer)

    async def _admit(self, rule: Rule, method: str, context: Context) -> Caller:
        header = next(
            (value for key, value in context.invocation_metadata() or () if key == "authorization"), ""
        )
        if not (secret := secret_in(str(header))):
            raise Unauthenticated(
                "the call has no token: set TICKWELL_TOKEN, or send `authorization: Bearer TOKEN`",
                reason="NO_TOKEN",
            )
        if rule.by_secret:
            if not secrets.compare_digest(secret.encode(errors="replace"), self._secret().encode()):
                raise Unauthenticated(f"only this cluster's brokers may call {method}", reason="BAD_SECRET")
            return _BROKER
        caller = await self._tokens.authenticate(secret)
        authorize(rule, caller, method)
        return caller

    async def _stream(self, caller: Caller, work: Any, context: Context) -> Any:
        """Runs a streaming handler of either style, for as long as its token stands."""
        revocation = asyncio.timeout(None)
        watching = self._tokens.watching(caller, lambda: revocation.reschedule(0))
        try:
            async with revocation:
                with nullcontext() if caller is _BROKER else watching:
                    if not inspect.isasyncgen(work):
                        return await work
                    async with aclosing(work):
                        async for message in work:
                            await context.write(message)
                    return None
        finally:
            if revocation.expired():
                raise unknown_token()


class _Remembering:
    """A request stream that keeps its first message."""

    def __init__(self, requests: AsyncIterator[Any]) -> None:
        self.first: Any = None
        self._requests = aiter(requests)

    def __aiter__(self) -> "_Remembering":
        return self

    async def __anext__(self) -> Any:
        request = await anext(self._requests)
        if self.first is None:
            self.first = request
        return request


@asynccontextmanager
async def _audited(on_write: OnWrite, caller: Caller, method: str, request: Any) -> AsyncIterator[None]:
    """A call that was cut off, or got no answer from the store, may have changed something all the same."""

    async def record(action: str) -> None:
        written = request.first if isinstance(request, _Remembering) else request
        if recording := on_write(caller, action, written):
            await recording

    try:
        yield
    except (asyncio.CancelledError, Unavailable, Unauthenticated, grpc.aio.InternalError):
        await record(f"{method} (unconfirmed)")
        raise
    await record(method)


def _explain(error: BaseException, method: str) -> TickwellError:
    match error:
        case TickwellError():
            return error
        case ExceptionGroup():
            return _explain(error.exceptions[0], method)
        case Compacted():
            return Unavailable("the store was compacted during the call: try again", reason="COMPACTED")
        case grpc.aio.InternalError():  # a write to a client that has gone
            return Unavailable("the stream has broken: try again")
    log.error("%s failed", method, exc_info=error)
    return TickwellError(f"{method} failed unexpectedly: the service's log has the cause")
