"""A gRPC server whose every method is behind the gate. Only health and reflection are open."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from tickwell.model.errors import FailedPrecondition, TickwellError
from tickwell.rpc.access import Tokens
from tickwell.rpc.channels import SERVER_OPTIONS
from tickwell.rpc.gate import Context, Gate, OnWrite
from tickwell.rpc.status import to_status
from tickwell.rpc.tls import Tls, join_address, split_address

Servicer = TypeVar("Servicer")


def cannot_listen(address: str, flag: str, error: OSError) -> FailedPrecondition:
    if error.errno == errno.EADDRINUSE:
        return FailedPrecondition(
            f"{address} is in use: stop what listens there, or choose another port",
            reason="PORT_IN_USE",
            field=flag,
        )
    return FailedPrecondition(
        f"cannot listen on {address} ({error.strerror}): choose another address", field=flag
    )


class _Registration:
    """Stands in for the server in a generated `add_..._to_server`, to collect the handlers."""

    service: str
    handlers: dict[str, Any]

    def add_generic_rpc_handlers(self, _: object) -> None:
        pass

    def add_registered_method_handlers(self, service: str, handlers: dict[str, Any]) -> None:
        self.service, self.handlers = service, handlers


class Server:
    def __init__(
        self,
        listen: str,
        tls: Tls,
        tokens: Tokens,
        secret: Callable[[], str],
        on_write: OnWrite | None = None,
    ) -> None:
        self._listen = listen
        self._credentials = tls.certificates.for_server() if tls.serves_tls(listen) else None
        self._gate = Gate(tokens, secret, on_write)
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        self._health = _Health()

    def add(self, servicer: Servicer, add_fn: Callable[[Servicer, Any], None]) -> None:
        found = _Registration()
        add_fn(servicer, found)
        guarded = {name: self._gate.guard(found.service, name, each) for name, each in found.handlers.items()}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(found.service, guarded)])
        self._health.services.append(found.service)

    def refuse_all(self, error: TickwellError) -> None:
        """Answers every call but health and reflection with an error, for a service that is not ready."""
        self._server.add_generic_rpc_handlers([_Refusal(error)])
        self.set_serving(False)

    async def start(self) -> str:
        """Returns the address, with the port that was bound."""
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [*self._health.services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self._server)
        host, port = split_address(self._listen)
        address = join_address(host, port)
        try:
            _try_binding(host, port)
            if self._credentials:
                port = self._server.add_secure_port(address, self._credentials)
            else:
                port = self._server.add_insecure_port(address)
        except OSError as error:
            raise cannot_listen(address, "--listen", error) from None
        except RuntimeError:  # It was taken in between.
            raise cannot_listen(address, "--listen", OSError(errno.EADDRINUSE, "")) from None
        await self._server.start()
        return join_address(host, port)

    def set_serving(self, serving: bool) -> None:
        """What health checks are told. A server starts out serving."""
        self._health.set(serving)

    async def stop(self, grace: float | None) -> None:
        self.set_serving(False)
        await self._server.stop(grace)


class _Refusal(grpc.GenericRpcHandler):
    def __init__(self, error: TickwellError) -> None:
        self._error = error

    def service(self, details: Any) -> Any:
        return (
            None
            if details.method.startswith("/grpc.")
            else grpc.stream_stream_rpc_method_handler(self._refuse)
        )

    async def _refuse(self, _: object, context: Context) -> None:
        await context.abort(*to_status(self._error))


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """One status for all services. Unlike gRPC's own servicer, a watcher that never reads holds up no one."""

    def __init__(self) -> None:
        self.services: list[str] = []
        self._serving = True
        self._changed = asyncio.Event()

    def set(self, serving: bool) -> None:
        if serving != self._serving:
            self._serving = serving
            self._changed.set()
            self._changed = asyncio.Event()

    async def Check(self, request: Any, context: Context) -> Any:
        response = self._status(request.service)
        if response.status == response.SERVICE_UNKNOWN:
            await context.abort(grpc.StatusCode.NOT_FOUND, "no such service")
        return response

    async def Watch(self, request: Any, context: Context) -> AsyncIterator[Any]:
        while True:
            changed = self._changed
            yield self._status(request.service)
            await changed.wait()

    def _status(self, service: str) -> Any:
        if service and service not in self.services:
            return health_pb2.HealthCheckResponse(status="SERVICE_UNKNOWN")
        return health_pb2.HealthCheckResponse(status="SERVING" if self._serving else "NOT_SERVING")


def _try_binding(host: str, port: int) -> None:
    """gRPC neither says why it cannot bind, nor minds if only one of a name's addresses is free."""
    failures = []
    addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, _, _, _, address in addresses:
        try:
            socket.create_server(address, family=family).close()
        except OSError as error:
            failures.append(OSError(error.errno, os.strerror(error.errno or 0)))
    for failure in failures:
        if failure.errno == errno.EADDRINUSE or len(failures) == len(addresses):
            raise failure
