"""CalendarService."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from tickwell.broker import paging
from tickwell.broker.context import Broker
from tickwell.broker.edits import masks, shared
from tickwell.model.names import check_name
from tickwell.model.validate import check_calendar
from tickwell.store import keys
from tickwell.v1 import calendar_pb2 as pb
from tickwell.v1.calendar_pb2_grpc import CalendarServiceServicer


class CalendarServicer(CalendarServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._catalog = broker.catalog
        self._write = broker.writer.write

    async def PutCalendar(self, request: pb.PutCalendarRequest, context: Any) -> pb.Calendar:
        calendar = masks.strip(request.calendar)
        check_calendar(calendar)
        await self._write(lambda draft: shared.put_calendar(draft, calendar))
        return calendar

    async def ListCalendars(self, request: pb.ListCalendarsRequest, context: Any) -> pb.ListCalendarsResponse:
        await self._catalog.fresh()
        known = self._catalog.calendars
        shown, token = paging.page_of_messages(
            known, known.__getitem__, request.page_size, request.page_token
        )
        return pb.ListCalendarsResponse(calendars=shown, next_page_token=token)

    async def DeleteCalendar(self, request: pb.DeleteCalendarRequest, context: Any) -> Empty:
        check_name(request.name, "name")
        await self._write(lambda draft: shared.delete(draft, keys.CALENDARS, request.name))
        return Empty()
