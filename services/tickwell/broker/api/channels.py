"""ChannelService."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from tickwell.broker import paging
from tickwell.broker.context import Broker
from tickwell.broker.edits import masks, rights, shared
from tickwell.model.names import check_name
from tickwell.model.validate import check_channel
from tickwell.rpc.access import caller
from tickwell.store import keys
from tickwell.v1 import alert_pb2 as pb
from tickwell.v1.alert_pb2_grpc import ChannelServiceServicer


class ChannelServicer(ChannelServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._catalog = broker.catalog
        self._write = broker.writer.write

    async def PutChannel(self, request: pb.PutChannelRequest, context: Any) -> pb.Channel:
        channel = masks.strip(request.channel)
        check_channel(channel)
        await self._write(lambda draft: shared.put_channel(draft, channel))
        return channel

    async def ListChannels(self, request: pb.ListChannelsRequest, context: Any) -> pb.ListChannelsResponse:
        await self._catalog.fresh()
        known, admin = self._catalog.channels, rights.is_admin(caller())
        shown, token = paging.page_of_messages(
            known,
            lambda name: known[name] if admin else pb.Channel(name=name),
            request.page_size,
            request.page_token,
        )
        return pb.ListChannelsResponse(channels=shown, next_page_token=token)

    async def DeleteChannel(self, request: pb.DeleteChannelRequest, context: Any) -> Empty:
        check_name(request.name, "name")
        await self._write(lambda draft: shared.delete(draft, keys.CHANNELS, request.name))
        return Empty()
