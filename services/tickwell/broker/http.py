"""The broker's HTTP port: the console, /metrics and /healthz."""

import os
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from aiohttp import web

from tickwell.model.errors import FailedPrecondition
from tickwell.rpc import telemetry

if TYPE_CHECKING:
    from tickwell.broker.context import Broker


@asynccontextmanager
async def serve_http(broker: "Broker", grpc_address: str) -> AsyncIterator[str]:
    """Listens for as long as the context lasts, and gives the address that it bound."""
    listen, tls = broker.options.http, broker.options.tls
    host, _, port = listen.rpartition(":")

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=telemetry.prometheus_text(), content_type="text/plain")

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/metrics", metrics)])
    context = None
    if tls.cert:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(tls.cert, tls.key)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port), ssl_context=context).start()
        except OSError as error:
            raise FailedPrecondition(
                f"cannot listen on {listen} ({os.strerror(error.errno or 0)}); choose another with --http",
                reason="CANNOT_LISTEN",
            ) from None
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
