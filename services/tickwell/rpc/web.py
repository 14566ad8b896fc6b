"""An HTTP listener. It is apart from the gRPC server, since importing aiohttp takes a while."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from tickwell.rpc.server import cannot_listen
from tickwell.rpc.tls import join_address, split_address


@asynccontextmanager
async def serve_app(
    app: web.Application, address: str, flag: str, context: ssl.SSLContext | None = None
) -> AsyncIterator[str]:
    """Listens during the block, and gives the address that it bound."""
    host, port = split_address(address, flag)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=context).start()
        except OSError as error:
            raise cannot_listen(address, flag, error) from None
        yield join_address(host, runner.addresses[0][1])
    finally:
        await runner.cleanup()
