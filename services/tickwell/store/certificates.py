"""PEM files, checked before gRPC sees them: it would only log a bad one and fail every handshake."""

import ssl
from pathlib import Path
from typing import NamedTuple

import grpc

from tickwell.model.errors import InvalidArgument


class Certificates(NamedTuple):
    cert: Path | str | None
    key: Path | str | None
    ca: Path | str | None
    flags: str  # what their flags start with, such as "--tls"

    def context(self, purpose: ssl.Purpose = ssl.Purpose.SERVER_AUTH) -> ssl.SSLContext:
        cert, key, ca, flags = self
        if bool(cert) != bool(key):
            raise InvalidArgument(f"give both {flags}-cert and {flags}-key, or neither")
        try:
            context = ssl.create_default_context(purpose, cafile=ca)
        except OSError as error:
            raise InvalidArgument(
                f"cannot use {ca} ({_cause(error)}): name a PEM file of CA certificates", field=f"{flags}-ca"
            ) from None
        try:
            if cert:
                context.load_cert_chain(cert, key, password="")
        except OSError as error:
            raise InvalidArgument(
                f"cannot use {cert} with {key} ({_cause(error)}): "
                "name a PEM certificate and its key, which must have no passphrase",
                field=f"{flags}-cert",
            ) from None
        return context

    def for_client(self) -> grpc.ChannelCredentials:
        self.context()
        ca, key, cert = (Path(path).read_bytes() if path else None for path in (self.ca, self.key, self.cert))
        return grpc.ssl_channel_credentials(ca, key, cert)

    def for_server(self) -> grpc.ServerCredentials:
        self.context()
        key, cert = (Path(path or "").read_bytes() for path in (self.key, self.cert))
        return grpc.ssl_server_credentials([(key, cert)])


def _cause(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "not PEM").lower().replace("_", " ")
    return error.strerror or str(error)
