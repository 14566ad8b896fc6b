import asyncio

import pytest

from harness import async_eventually
from tickwell.agent.service import AgentOptions, serve
from tickwell.model.errors import Unavailable
from tickwell.rpc.access import Tokens
from tickwell.rpc.server import Server, _Refusal
from tickwell.rpc.tls import Tls


async def test_an_agent_waits_for_a_broker_that_is_loading_but_not_for_one_that_is_gone(
    embedded_store, monkeypatch
):
    asked, service = [], _Refusal.service
    monkeypatch.setattr(_Refusal, "service", lambda *call: asked.append(call) or service(*call))
    server = Server("127.0.0.1:0", Tls(), Tokens(embedded_store), str)
    server.refuse_all(Unavailable("loading", reason="BROKER_LOADING"))
    options = AgentOptions(brokers=[await server.start()], token="any", name="a", connect_timeout=0.2)
    agent = asyncio.create_task(serve(options, asyncio.Event()))
    await async_eventually(lambda: len(asked) >= 5)  # which takes longer than its timeout
    assert not agent.done()
    await server.stop(0)
    with pytest.raises(Unavailable):
        await agent
