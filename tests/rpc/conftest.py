import asyncio

import pytest

from tickwell.rpc.access import Tokens, new_token
from tickwell.store import keys
from tickwell.store.base import Put
from tickwell.v1.token_pb2 import Token


@pytest.fixture
async def tokens(embedded_store):
    tokens = Tokens(embedded_store)
    running = asyncio.create_task(tokens.run())
    await tokens.ready()
    yield tokens
    running.cancel()


@pytest.fixture
def issue(embedded_store):
    async def issue(name, role="ROLE_ADMIN", apps=()):
        secret, stored = new_token(Token(name=name, role=role, apps=apps))
        await embedded_store.txn({}, [Put(keys.TOKENS + name, stored.SerializeToString())])
        return secret

    return issue
