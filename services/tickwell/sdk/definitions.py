"""What a manifest defines besides jobs: apps, calendars, channels and flows."""

from typing import Unpack

from google.protobuf.field_mask_pb2 import FieldMask

from tickwell.model.codec import from_plain
from tickwell.sdk.link import Link
from tickwell.sdk.pages import AsyncListing
from tickwell.v1 import alert_pb2, app_pb2, calendar_pb2, flow_pb2
from tickwell.v1.records import App, AppFields, Calendar, CalendarFields, Channel, Flow, FlowFields


class AsyncApps:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def get(self, name: str) -> App:
        return App(await self._link.call(from_plain(app_pb2.GetAppRequest, {"name": name})))

    def list(self) -> AsyncListing[App]:
        """Leaves out `sub_apps`."""
        return AsyncListing(self._link, app_pb2.ListAppsRequest(), App)

    async def update(self, name: str, **fields: Unpack[AppFields]) -> App:
        """Changes the fields given, and creates the app if need be. None clears a field."""
        app = from_plain(app_pb2.App, {**fields, "name": name})
        mask = FieldMask(paths=[field for field in fields if field != "etag"])
        request = app_pb2.UpdateAppRequest(app=app, update_mask=mask)
        return App(await self._link.call(request, repeatable=not app.etag))

    async def delete(self, name: str, *, force: bool = False) -> None:
        """An app that has jobs is deleted, with them, only by `force`."""
        await self._link.call(
            from_plain(app_pb2.DeleteAppRequest, {"name": name, "force": force}), deletes=True
        )


class AsyncCalendars:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def put(self, name: str, **fields: Unpack[CalendarFields]) -> Calendar:
        calendar = from_plain(calendar_pb2.Calendar, {**fields, "name": name})
        return Calendar(await self._link.call(calendar_pb2.PutCalendarRequest(calendar=calendar)))

    def list(self) -> AsyncListing[Calendar]:
        return AsyncListing(self._link, calendar_pb2.ListCalendarsRequest(), Calendar)

    async def delete(self, name: str) -> None:
        await self._link.call(from_plain(calendar_pb2.DeleteCalendarRequest, {"name": name}), deletes=True)


class AsyncChannels:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def put(self, name: str, url: str) -> Channel:
        """`url` is a JSON webhook, or any Apprise URL."""
        channel = from_plain(alert_pb2.Channel, {"name": name, "url": url})
        return Channel(await self._link.call(alert_pb2.PutChannelRequest(channel=channel)))

    def list(self) -> AsyncListing[Channel]:
        """Only admins see the URLs."""
        return AsyncListing(self._link, alert_pb2.ListChannelsRequest(), Channel)

    async def delete(self, name: str) -> None:
        await self._link.call(from_plain(alert_pb2.DeleteChannelRequest, {"name": name}), deletes=True)


class AsyncFlows:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def put(self, name: str, **fields: Unpack[FlowFields]) -> Flow:
        """`for_` stands for `for`, which Python reserves."""
        given = {key.removesuffix("_"): value for key, value in fields.items()}
        flow = from_plain(flow_pb2.Flow, {**given, "name": name})
        return Flow(await self._link.call(flow_pb2.PutFlowRequest(flow=flow)))

    async def get(self, name: str) -> Flow:
        """With its standing on each server, and its latest activations."""
        return Flow(await self._link.call(from_plain(flow_pb2.GetFlowRequest, {"name": name})))

    def list(self) -> AsyncListing[Flow]:
        return AsyncListing(self._link, flow_pb2.ListFlowsRequest(), Flow)

    async def delete(self, name: str) -> None:
        """What the flow had set reverts."""
        await self._link.call(from_plain(flow_pb2.DeleteFlowRequest, {"name": name}), deletes=True)
