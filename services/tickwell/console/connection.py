"""The console's client, which calls the broker that it lives in.

Under TLS that broker's certificate may name no address of this host, and its authority may be unknown here.
So the client trusts that very certificate, under whichever name the certificate holds.
"""

import asyncio
import ssl
from types import SimpleNamespace
from typing import Any

import grpc

from tickwell.model.errors import InvalidArgument
from tickwell.rpc.tls import Tls, join_address, split_address
from tickwell.sdk.client import AsyncClient
from tickwell.sdk.wire import AsyncWire, Endpoint

_TIMEOUT_SECONDS = 20
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
# Every call replaces it with the user's own. It keeps the SDK from looking for the local admin's.
_NOBODY = "not-signed-in"


async def connect(grpc_address: str, tls: Tls) -> AsyncClient:
    host, port = split_address(grpc_address)
    host = _WILDCARDS.get(host, host)
    options: dict[str, Any] = {"token": _NOBODY, "timeout": _TIMEOUT_SECONDS}
    if not tls.cert:
        return AsyncClient(join_address(host, port), insecure=True, **options)
    name = await _certified_name(host, port, tls)

    class PinnedClient(AsyncClient):
        _wire = _NamingWire(name)

    return PinnedClient(join_address(host, port), tls_ca=tls.cert, **options)


class _NamingWire(AsyncWire):
    def __init__(self, name: str) -> None:
        self._option = ("grpc.ssl_target_name_override", name)

    def open(self, address: str, tls: Tls) -> Endpoint:
        def secure_channel(target: str, credentials: Any, options: Any) -> grpc.aio.Channel:
            return grpc.aio.secure_channel(target, credentials, [*options, self._option])

        return Endpoint(SimpleNamespace(secure_channel=secure_channel), address, tls)


async def _certified_name(host: str, port: int, tls: Tls) -> str:
    """The standard library reads a certificate's names only from a handshake."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.load_verify_locations(tls.cert)
    context.set_alpn_protocols(["h2"])
    try:
        _, writer = await asyncio.open_connection(host, port, ssl=context)
    except ssl.SSLCertVerificationError as error:
        raise InvalidArgument(
            f"cannot use {tls.cert} ({error.verify_message}); give a server certificate that is valid now",
            field="--tls-cert",
        ) from None
    certificate = writer.get_extra_info("peercert")
    writer.transport.abort()
    fields = [*certificate.get("subjectAltName", ()), *(part[0] for part in certificate["subject"])]
    name: str = next((value for kind, value in fields if kind in ("DNS", "IP Address", "commonName")), host)
    return f"[{name}]" if ":" in name else name.replace("*", "console")
