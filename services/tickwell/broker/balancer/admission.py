"""Whether an agent may join under the name that it asks for."""

import asyncio
import time

from tickwell.broker.balancer.exchange import Exchange
from tickwell.broker.balancer.ledger import Ledger
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.model import limits
from tickwell.model.errors import AlreadyExists, InvalidArgument, LimitExceeded
from tickwell.model.names import check_name
from tickwell.rpc.access import Caller

# An agent reports each second.
_ANSWER_SECONDS = 2.5


def check_hello(hello: Hello, caller: Caller) -> None:
    """Also notes its token, and narrows an agent that names no app to those of the token."""
    check_name(hello.name, "name")
    if not hello.incarnation:
        raise InvalidArgument("a stream must open with a hello that has one", field="hello.incarnation")
    if hello.ByteSize() > limits.HELLO_BYTES:
        raise LimitExceeded(
            f"the agent's apps, labels and handlers take {hello.ByteSize():,} bytes and the limit is "
            f"{limits.HELLO_BYTES:,}; divide them among several agents",
            reason="HELLO_TOO_LARGE",
        )
    for app in hello.apps:
        caller.require(app)
    if not hello.apps:
        hello.apps.extend(sorted(caller.apps))
    hello.token = caller.name


async def await_name(hello: Hello, ledger: Ledger, exchange: Exchange) -> None:
    """Returns as soon as the name is free, or its owner is found dead or silent."""
    name = hello.name
    silent = hello.incarnation
    while (owner := _owner(name, ledger)) not in ("", hello.incarnation, silent):
        if await _answers(name, owner, ledger, exchange):
            raise AlreadyExists(
                f"an agent named {name} is running already; stop it, or give this one another --name",
                reason="NAME_TAKEN",
                field="name",
            )
        silent = owner
    if ledger.record(name) is None and len(ledger.names()) >= limits.SERVERS:
        raise LimitExceeded(
            f"the cluster has {limits.SERVERS:,} servers, which is the limit; use fewer, with larger pools",
            reason="TOO_MANY_SERVERS",
        )


def _owner(name: str, ledger: Ledger) -> str:
    record = ledger.record(name)
    return ledger.hello(name).incarnation if record and not record.state.left_at else ""


async def _answers(name: str, owner: str, ledger: Ledger, exchange: Exchange) -> bool:
    """Whether the owner sends another sample, to this broker or to another."""
    post = ledger.posts.get(name)
    deadline = (post.link.heard if post and post.link else time.monotonic()) + _ANSWER_SECONDS
    if not await exchange.learn([name], urgent=True) and not post:
        return False
    last = exchange.series(name).time
    while _owner(name, ledger) == owner and time.monotonic() < deadline:
        await asyncio.sleep(0.05 if post else 0.3)
        await exchange.learn([name], urgent=True)
        if exchange.series(name).time > last:
            return _owner(name, ledger) == owner
    return False
