"""Errors on the wire: a canonical code, with the reason and the field in google.rpc details.

Those messages are imported on the first error, so that a client that meets none starts sooner.
"""

import re
from typing import Any

import grpc

from tickwell.model import errors
from tickwell.model.errors import DeadlineExceeded, TickwellError, Unavailable

DOMAIN = "tickwell"
_DETAILS = "grpc-status-details-bin"
# Clients drop trailers past 8 KiB, and the text is in them three times.
_MESSAGE_BYTES = 1000
_FIELD_BYTES = 200
_BY_CODE = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, TickwellError) and "code" in vars(kind)
}


def to_status(error: TickwellError) -> tuple[grpc.StatusCode, str, tuple[tuple[str, bytes], ...]]:
    """The arguments of `context.abort`."""
    from google.rpc import error_details_pb2, status_pb2

    code = grpc.StatusCode[error.code]
    message, field = _shorten(error.message, _MESSAGE_BYTES), _shorten(error.field, _FIELD_BYTES)
    status = status_pb2.Status(code=code.value[0], message=f"{field}: {message}" if field else message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.reason, domain=DOMAIN))
    if field:
        bad = error_details_pb2.BadRequest()
        bad.field_violations.add(field=field, description=message)
        status.details.add().Pack(bad)
    return code, status.message, ((_DETAILS, status.SerializeToString()),)


def to_error(error: grpc.RpcError, peer: str = "the service") -> TickwellError:
    """The error that a service raised or, if the call never got that far, what to do about `peer`."""
    from google.rpc import error_details_pb2, status_pb2

    kind, message = _BY_CODE.get(error.code().name, TickwellError), error.details() or error.code().name
    trailers: Any = error.trailing_metadata() or ()
    packed = next((value for key, value in trailers if key == _DETAILS), None)
    if not isinstance(packed, bytes):
        return _transport_error(error.code(), message, peer) or kind(message)
    info, bad = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in status_pb2.Status.FromString(packed).details:
        if not detail.Unpack(info):
            detail.Unpack(bad)
    for violation in bad.field_violations:
        return kind(violation.description, reason=info.reason, field=violation.field)
    return kind(message, reason=info.reason)


def _transport_error(code: grpc.StatusCode, details: str, peer: str) -> TickwellError | None:
    if code is grpc.StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(f"{peer} did not answer in time: check its load and its log")
    if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
        return None
    cause = re.sub(r"(?s)^.*last error: \w+: (ipv\d:)?", "", details).partition("\n")[0]
    if re.search("(?i)handshake|certificate|peer name|hostname", cause):
        remedy = "check that --tls-ca signed its certificate, or give --insecure if it has no TLS"
    elif re.search("(?i)closed|reset|end of tcp", cause):
        remedy = "check that it runs, and give --tls-ca if it uses TLS"
    else:
        remedy = "check that it runs, and its address"
    return Unavailable(f"cannot reach {peer} ({cause}): {remedy}", reason="UNREACHABLE")


def _shorten(text: str, size: int) -> str:
    """Cuts from the middle, since the remedy comes last."""
    data = text.encode(errors="replace")
    if len(data) > size:
        data = data[: size // 2] + b" ... " + data[-size // 2 :]
    return data.decode(errors="ignore")
