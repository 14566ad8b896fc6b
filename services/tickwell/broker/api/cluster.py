"""ClusterService."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from tickwell.broker import bulk
from tickwell.broker.backup.restore import restore
from tickwell.broker.backup.snapshot import back_up
from tickwell.broker.context import Broker
from tickwell.broker.status import status
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded
from tickwell.rpc.access import caller
from tickwell.rpc.tasks import cancel
from tickwell.v1 import cluster_pb2 as pb
from tickwell.v1.cluster_pb2_grpc import ClusterServiceServicer

_PROGRESS_SECONDS = 0.2


class ClusterServicer(ClusterServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker

    async def GetStatus(self, request: pb.GetStatusRequest, context: Any) -> pb.Status:
        return await status(self._broker, caller(), request.with_series)

    async def Apply(
        self, requests: AsyncIterator[pb.ApplyRequest], context: Any
    ) -> AsyncIterator[pb.ApplyResponse]:
        first = request = await anext(aiter(requests), None) or pb.ApplyRequest()
        intake, size = bulk.Intake(caller(), first.set, prune=first.prune), 0
        while True:
            size += request.ByteSize()
            if size > limits.MANIFEST_BYTES:
                raise LimitExceeded(
                    f"the manifest is over {limits.MANIFEST_BYTES // limits.MIB:,} MiB; apply it in parts",
                    reason="MANIFEST_TOO_LARGE",
                )
            await intake.add(request.manifest)
            if (following := await anext(aiter(requests), None)) is None:
                break
            request = following
        plan = await intake.plan(self._broker.catalog)
        if not first.dry_run:
            # The requests of a client that was cut off end as if they were whole, but this write then fails.
            # So half a manifest never prunes the other half.
            yield plan.report(done=False)
            writing = asyncio.create_task(plan.write(self._broker))
            try:
                while not (await asyncio.wait([writing], timeout=_PROGRESS_SECONDS))[0]:
                    yield plan.report(done=False)
                writing.result()
            finally:
                await cancel({writing})
        yield plan.report(done=True)

    async def Backup(self, request: pb.BackupRequest, context: Any) -> AsyncIterator[pb.BackupResponse]:
        async for data in back_up(self._broker):
            yield pb.BackupResponse(data=data)

    async def Restore(self, requests: AsyncIterator[pb.RestoreRequest], context: Any) -> pb.RestoreResponse:
        return await restore(self._broker, requests, caller())
