"""UplinkService: agents join, report their load and hand in their output."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from tickwell.broker.balancer.admission import check_hello
from tickwell.broker.balancer.link import Link
from tickwell.broker.balancer.post import Post
from tickwell.broker.context import Broker
from tickwell.internal.v1.uplink_pb2 import JoinRequest, JoinResponse, PutOutputsRequest, PutOutputsResponse
from tickwell.internal.v1.uplink_pb2_grpc import UplinkServiceServicer
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded
from tickwell.model.times import now_ms
from tickwell.rpc.access import caller


class UplinkServicer(UplinkServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def Join(self, requests: AsyncIterator[JoinRequest], context: Any) -> AsyncIterator[JoinResponse]:
        requests = aiter(requests)
        first = await anext(requests, JoinRequest())
        check_hello(first.hello, caller())
        async with self._broker.directory.joined(first.hello, caller()) as (post, link):
            _hear(post, link, first)
            listening = asyncio.create_task(_listen(post, link, requests))
            try:
                async for response in link.responses():
                    yield response
            finally:
                listening.cancel()

    async def PutOutputs(self, request: PutOutputsRequest, context: Any) -> PutOutputsResponse:
        await self._broker.history.put_outputs(request.server, request.outputs, caller())
        return PutOutputsResponse()


async def _listen(post: Post, link: Link, requests: AsyncIterator[JoinRequest]) -> None:
    try:
        async for request in requests:
            _hear(post, link, request)
    finally:
        link.end()


def _hear(post: Post, link: Link, request: JoinRequest) -> None:
    if post.link is not link or not request.HasField("load"):
        return
    gauges = request.load.gauges
    if len(gauges) > limits.AGENT_GAUGES or any(len(name) > limits.NAME_LENGTH for name in gauges):
        message = f"publish at most {limits.AGENT_GAUGES} gauges, each with a short name"
        link.end(LimitExceeded(message, reason="TOO_MANY_GAUGES", field="load.gauges"))
        return
    link.heard = time.monotonic()
    post.hear(request, now_ms())
