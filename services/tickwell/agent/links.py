"""What the links to brokers and to schedulers share."""

from typing import NamedTuple

from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.model.errors import AlreadyExists, InvalidArgument, PermissionDenied, Unauthenticated
from tickwell.rpc.tls import Tls

# Answers that asking again will not change, unless a previous owner of the name is timing out.
REFUSALS = (AlreadyExists, InvalidArgument, PermissionDenied, Unauthenticated)


class Credentials(NamedTuple):
    hello: Hello
    metadata: tuple[tuple[str, str], ...]
    tls: Tls
