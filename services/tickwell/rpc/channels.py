"""Channels to Tickwell's own services. Clients import this, so it stays light."""

import grpc

from tickwell.model import limits
from tickwell.model.errors import Unauthenticated
from tickwell.rpc.tls import Tls

_BOTH_ENDS = [
    ("grpc.max_send_message_length", limits.MESSAGE_BYTES),
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
CHANNEL_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A new channel then makes a new attempt, instead of inheriting another's failure and back-off.
    ("grpc.use_local_subchannel_pool", 1),
]
SERVER_OPTIONS = [
    *_BOTH_ENDS,
    ("grpc.so_reuseport", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
]


def credentials_for(address: str, tls: Tls) -> grpc.ChannelCredentials | None:
    return Tls(ca=tls.ca).certificates.for_client() if tls.dials_tls(address) else None


def dial(address: str, tls: Tls | None = None) -> grpc.aio.Channel:
    if credentials := credentials_for(address, tls or Tls()):
        return grpc.aio.secure_channel(f"dns:///{address}", credentials, CHANNEL_OPTIONS)
    return grpc.aio.insecure_channel(f"dns:///{address}", CHANNEL_OPTIONS)


def bearer(token: str) -> tuple[tuple[str, str], ...]:
    """The metadata that carries a token."""
    token = token.strip()
    if not (token.isascii() and token.isprintable()):
        raise Unauthenticated(
            "the token holds characters that no token has: copy it again", reason="BAD_TOKEN"
        )
    return (("authorization", f"Bearer {token}"),) if token else ()
