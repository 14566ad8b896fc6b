"""Tokens written straight to the store: a cluster's first one, and those of `up`."""

from tickwell.internal.v1.stored_pb2 import StoredToken
from tickwell.model.errors import AlreadyExists
from tickwell.model.names import check_name
from tickwell.rpc.access import new_token
from tickwell.store import keys
from tickwell.store.base import Put, Store
from tickwell.store.cluster import join
from tickwell.v1.token_pb2 import Token


async def create_token(store: Store, token: Token, *, replace: bool = False) -> tuple[str, StoredToken]:
    check_name(token.name, "name")
    for app in token.apps:
        check_name(app, "app")
    await join(store)
    secret, stored = new_token(token)
    key = keys.TOKENS + token.name
    if not (await store.txn({} if replace else {key: 0}, [Put(key, stored.SerializeToString())])).succeeded:
        raise AlreadyExists(
            f"there is a token called {token.name}; revoke it, or choose another name", field="name"
        )
    return secret, stored
