"""Which tokens may take a server's name while its agent is away.

Flows, drains and `servers:` pins go by name, so a name stays with the apps that its last agent served: a
token must cover them all. That admits the same token again, and its successor. The brokers keep each server's
last hello until they forget the server. An agent can dial a scheduler without them, so both check.
"""

from collections.abc import Collection

from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.model.errors import AlreadyExists
from tickwell.rpc.access import Caller, Tokens
from tickwell.store import keys
from tickwell.store.base import Store


def check_claim(tokens: Tokens, last: Hello, caller: Caller) -> None:
    """Revoking the last agent's token frees the name. So does making that token again with fewer apps."""
    owner = tokens.named(last.token)
    if owner and _covers(owner.apps, last.apps) and not _covers(caller.apps, last.apps):
        raise AlreadyExists(
            f"the name {last.name} is kept for an agent that serves apps which token {caller.name} does not "
            "cover; give this one another --name, or revoke the token that the other one used",
            reason="NAME_RESERVED",
            field="name",
        )


async def check_stored_claim(store: Store, tokens: Tokens, name: str, caller: Caller) -> None:
    """For a service that does not follow the directory."""
    if caller.apps:
        await tokens.ready()
        for item in (await store.range(keys.HELLOS + name)).items:
            check_claim(tokens, Hello.FromString(item.value or b""), caller)


def _covers(scope: Collection[str], apps: Collection[str]) -> bool:
    """For both, none means all."""
    return not scope or (bool(apps) and set(apps) <= set(scope))
