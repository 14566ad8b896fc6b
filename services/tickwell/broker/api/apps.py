"""AppService."""

from typing import Any

from google.protobuf.empty_pb2 import Empty

from tickwell.broker import paging
from tickwell.broker.context import Broker
from tickwell.broker.draft import Draft
from tickwell.broker.edits import apps, jobs, shared
from tickwell.broker.views import show_app
from tickwell.model.names import check_name
from tickwell.rpc.access import Caller, caller
from tickwell.store import keys
from tickwell.v1 import app_pb2 as pb
from tickwell.v1.app_pb2_grpc import AppServiceServicer


class AppServicer(AppServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._catalog = broker.catalog
        self._writer = broker.writer

    async def GetApp(self, request: pb.GetAppRequest, context: Any) -> pb.App:
        _admit(request.name)
        await self._catalog.fresh()
        stored = self._catalog.app(request.name)
        if stored is None:
            raise shared.not_found(keys.APPS, request.name)
        return show_app(self._catalog, stored, with_sub_apps=True)

    async def ListApps(self, request: pb.ListAppsRequest, context: Any) -> pb.ListAppsResponse:
        catalog, scope = self._catalog, caller().apps
        await catalog.fresh()
        shown, token = paging.page_of_messages(
            catalog.apps.keys() & scope if scope else catalog.apps,
            lambda name: show_app(catalog, catalog.apps[name], with_sub_apps=False),
            request.page_size,
            request.page_token,
        )
        return pb.ListAppsResponse(apps=shown, next_page_token=token)

    async def UpdateApp(self, request: pb.UpdateAppRequest, context: Any) -> pb.App:
        who, patch, mask = _admit(request.app.name), request.app, request.update_mask
        stored = await self._writer.write(lambda draft: apps.update_app(draft, patch, mask, who))
        return show_app(self._catalog, stored, with_sub_apps=True)

    async def DeleteApp(self, request: pb.DeleteAppRequest, context: Any) -> Empty:
        name = request.name
        _admit(name)
        if request.force:
            await self._catalog.fresh()
            apps.check_delete(Draft(self._catalog, 0), name)
            for held in self._catalog.jobs.keys_of(name):
                await self._writer.write_each(jobs.delete_job, held)
        await self._writer.write(lambda draft: apps.delete_app(draft, name))
        return Empty()


def _admit(name: str) -> Caller:
    check_name(name, "name")
    who = caller()
    who.require(name)
    return who
