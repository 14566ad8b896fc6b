import asyncio
from contextlib import ExitStack
from functools import partial

import pytest

from harness import async_eventually
from tickwell.model import limits
from tickwell.model.errors import PermissionDenied, Unauthenticated, Unavailable
from tickwell.rpc.access import Tokens, new_token
from tickwell.store import keys
from tickwell.store.base import Delete, Put
from tickwell.v1.token_pb2 import ROLE_VIEWER, Token


async def test_a_token_names_its_caller_and_only_its_hash_is_stored(embedded_store, tokens, issue):
    secret = await issue("team.a-1", "ROLE_VIEWER", ["iot"])
    caller = await tokens.authenticate(secret)
    assert (caller.name, caller.role, caller.sees("iot"), caller.sees("other")) == (
        "team.a-1",
        ROLE_VIEWER,
        True,
        False,
    )
    with pytest.raises(PermissionDenied, match="limited to iot"):
        caller.require("other")
    assert secret[-48:].encode() not in (await embedded_store.range(keys.TOKENS + "team.a-1")).items[0].value


async def test_near_misses_are_refused(embedded_store, tokens, issue):
    secret = await issue("a")
    await embedded_store.txn({}, [Put(keys.TOKENS + "damaged", b"\xff")])
    same_name, damaged = (new_token(Token(name=name))[0] for name in ("a", "damaged"))
    for wrong in (
        "",
        "é",
        secret[:-1],
        secret + "0",
        secret.upper(),
        "tw_aaa_" + "0" * 48,
        same_name,
        damaged,
    ):
        with pytest.raises(Unauthenticated):
            await tokens.authenticate(wrong)


async def test_a_token_that_has_not_arrived_yet_works_at_once(embedded_store, issue):
    behind = Tokens(embedded_store)
    caller = await behind.authenticate(await issue("new"))
    with behind.watching(caller, pytest.fail):
        assert caller.name == "new"


async def test_lookups_of_unknown_tokens_are_bounded_and_delay_no_known_one(tokens, issue):
    secret = await issue("known")
    await tokens.reached((await tokens.authenticate(secret)).revision)
    wrong = new_token(Token(name="unknown"))[0]
    waiting = [asyncio.create_task(tokens.authenticate(wrong)) for _ in range(limits.TOKEN_LOOKUPS)]
    await asyncio.sleep(0)
    with pytest.raises(Unavailable, match="too many unknown tokens"):
        await tokens.authenticate(wrong)
    assert (await tokens.authenticate(secret)).name == "known"
    assert all(task.cancel() for task in waiting)


async def test_known_tokens_outlast_the_store_and_unknown_ones_are_told_to_retry(
    embedded_store, tokens, issue
):
    secret = await issue("known")
    await tokens.reached((await tokens.authenticate(secret)).revision)
    await embedded_store.close()
    assert (await tokens.authenticate(secret)).name == "known"
    with pytest.raises(Unavailable):
        await tokens.authenticate(new_token(Token(name="unknown"))[0])


async def test_deleting_or_replacing_a_token_revokes_it_and_rewriting_it_does_not(
    embedded_store, tokens, issue
):
    secrets = {name: await issue(name) for name in ("deleted", "replaced", "rewritten")}
    ended = set()
    with ExitStack() as streams:
        for name, secret in secrets.items():
            streams.enter_context(
                tokens.watching(await tokens.authenticate(secret), partial(ended.add, name))
            )
        [same] = (await embedded_store.range(keys.TOKENS + "rewritten")).items
        await embedded_store.txn({}, [Put(same.key, same.value), Delete(keys.TOKENS + "deleted")])
        await issue("replaced")
        await async_eventually(lambda: len(ended) >= 2)
    assert ended == {"deleted", "replaced"}
    for name in ended:
        with pytest.raises(Unauthenticated):
            await tokens.authenticate(secrets[name])
