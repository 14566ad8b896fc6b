"""AlertService."""

from typing import Any

from tickwell.broker import paging
from tickwell.broker.alerts import outbox
from tickwell.broker.api.scope import narrow
from tickwell.broker.context import Broker
from tickwell.v1.alert_pb2 import Alert, ListAlertsRequest, ListAlertsResponse, TestAlertRequest
from tickwell.v1.alert_pb2_grpc import AlertServiceServicer


class AlertServicer(AlertServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def ListAlerts(self, request: ListAlertsRequest, context: Any) -> ListAlertsResponse:
        job, apps = narrow(request.job, request.app)
        size, before = paging.page_size(request.page_size), paging.id_before(request.page_token)
        return await self._broker.history.database.read(outbox.page, apps, job, size, before)

    async def TestAlert(self, request: TestAlertRequest, context: Any) -> Alert:
        return await self._broker.alerts.test(request.channel)
