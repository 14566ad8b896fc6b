"""The broker's HTTP port: the console, /metrics and /healthz."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from tickwell.broker.context import Broker
from tickwell.console.app import Console
from tickwell.console.connection import connect
from tickwell.model.errors import PermissionDenied, TickwellError, Unauthenticated
from tickwell.rpc import telemetry
from tickwell.rpc.access import Tokens, secret_in
from tickwell.rpc.permissions import READ, authorize
from tickwell.rpc.tls import is_loopback, split_address
from tickwell.rpc.web import serve_app
from tickwell.sdk.client import AsyncClient

_READ_METRICS = READ._replace(cluster_wide=True)
_REFUSALS = {Unauthenticated: 401, PermissionDenied: 403}
_RELAYED = ("Forwarded", "X-Forwarded-For")


@asynccontextmanager
async def serve_http(broker: Broker, grpc_address: str) -> AsyncIterator[str]:
    """Listens for as long as the context lasts, and gives the address that it bound."""
    listen, tls = broker.options.http, broker.options.tls
    host, _ = split_address(listen, "--http")
    context = tls.http_context(listen)
    async with await connect(grpc_address, tls) as client:
        app = build_app(broker, client, local=is_loopback(host) and context is None)
        async with serve_app(app, listen, "--http", context) as bound:
            yield bound


def build_app(broker: Broker, client: AsyncClient, *, local: bool) -> web.Application:
    """`local` is plain HTTP on loopback, which only this machine reaches."""

    async def healthz(request: web.Request) -> web.Response:
        if broker.stopping.is_set():
            return web.Response(status=503, text="stopping\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        try:
            if not local or any(header in request.headers for header in _RELAYED):
                await _check_scraper(broker.tokens, request.headers.get("Authorization", ""))
        except TickwellError as error:
            status = _REFUSALS.get(type(error), 503)
            return web.Response(status=status, text=f"{error}\n", headers={"WWW-Authenticate": "Bearer"})
        headers = {"Content-Type": telemetry.PROMETHEUS_CONTENT_TYPE}
        return web.Response(body=telemetry.prometheus_text().encode(), headers=headers)

    console = Console(client, local=local)
    console.add_open("GET", "/healthz", healthz)
    console.add_open("HEAD", "/healthz", healthz)
    console.add_open("GET", "/metrics", metrics)
    return console.app


async def _check_scraper(tokens: Tokens, authorization: str) -> None:
    if not (secret := secret_in(authorization)):
        raise Unauthenticated(
            "/metrics needs the header `Authorization: Bearer TOKEN`, with a viewer's token"
        )
    authorize(_READ_METRICS, await tokens.authenticate(secret), "/metrics")
