"""History as the rest of the broker sees it."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from tickwell.broker.history import activations, generations
from tickwell.broker.history.archive import read_gaps
from tickwell.broker.history.archiver import Archiver, read_head
from tickwell.broker.history.audit import Audit
from tickwell.broker.history.database import Database, HistoryDown
from tickwell.broker.history.health import Health, describe_gap
from tickwell.broker.history.jobs import Jobs, app_of
from tickwell.broker.history.outputs import Piece, Place, put_outputs
from tickwell.broker.history.progress import Progress
from tickwell.broker.history.reader import Answer, Finished, Reader
from tickwell.broker.history.search import Search
from tickwell.broker.history.view import Views
from tickwell.broker.history.waits import pause
from tickwell.internal.v1.journal_pb2 import Totals
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.internal.v1.uplink_pb2 import Output
from tickwell.model.errors import FailedPrecondition, InvalidArgument, NotFound, Unavailable
from tickwell.model.names import check_name
from tickwell.model.runs import RunId
from tickwell.model.times import now_ms
from tickwell.rpc.access import Caller
from tickwell.rpc.tasks import first
from tickwell.store import keys
from tickwell.store.base import StoreFull
from tickwell.v1.cluster_pb2 import Status
from tickwell.v1.flow_pb2 import Activation
from tickwell.v1.job_service_pb2 import JobStats
from tickwell.v1.run_pb2 import Run, RunState
from tickwell.v1.run_service_pb2 import LogChunk

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

T = TypeVar("T")

_ARCHIVE_SECONDS = 10.0  # longer than it takes another broker to lead
_OUTPUT_SECONDS = 5.0  # for an output that is on its way; longer than an agent takes to reconnect
_LIST_OUTPUT_SECONDS = 0.03
_OUTPUT_LATE_MS = 30_000  # after this long it is no longer taken to be on its way


def no_such_run(run: RunId) -> NotFound:
    return NotFound(
        f"there is no run {run}, or retention has dropped it; `tickwell run list` shows those that exist",
        reason="RUN_NOT_FOUND",
        field="id",
    )


class History:
    def __init__(self, broker: "Broker") -> None:
        self.database = Database(broker.options.history)
        self._broker, self._views, self._jobs = broker, Views(), Jobs(broker.catalog)
        self.progress = Progress(self.database, self._views, broker.cluster.generation)
        self.audit = Audit(self.database)
        self._reader = Reader(self._views, self._jobs)
        self._archiver = Archiver(broker, self.database, self._views, self._jobs, self.progress)
        self._health = Health(broker, self.database, self._views, self.progress, self._archiver)
        self._output_arrived = asyncio.Event()
        self._accepting_since = now_ms()  # until then, agents may have had nowhere to put outputs

    async def open(self) -> None:
        cluster = self._broker.cluster
        await self.database.open(cluster.generation, restoring=cluster.restoring and not cluster.adopting)
        # Only a cluster that has never had a history can be waiting for a restore.
        if self.database.foreign and (await self._broker.store.range(keys.ARCHIVED)).items:
            raise FailedPrecondition(
                f"{self.database.sql.address} holds the history of another cluster, and this one has its "
                "own; check --history, --etcd and --prefix",
                reason="FOREIGN_HISTORY",
                field="history",
            )
        with suppress(Unavailable, StoreFull):  # the archiver tries again
            await generations.reserve_uids(self._broker, self.database)

    async def run(self) -> None:
        archiving = self._broker.leadership.while_leading(self._archiver.run)
        await first(archiving, self.progress.run(), self.audit.run(), self._health.run())

    async def close(self) -> None:
        await self.audit.close()
        await self.database.close()

    # Runs

    async def reach(self, position: int) -> bool:
        """Waits a while for history to hold the journal up to a position, and says whether it does."""
        return await self.progress.reached(position, _ARCHIVE_SECONDS)

    async def stats(self, stored: StoredJob) -> JobStats:
        await self.progress.reached(0, 2)  # just after a restore, for its totals
        stats, _ = await self._with_outputs(
            lambda: self.database.read(self._reader.stats, stored, now_ms()),
            lambda answer: answer[1],
            _LIST_OUTPUT_SECONDS,
        )
        return stats

    async def recent_states(self, jobs: Sequence[StoredJob]) -> dict[int, list[RunState.ValueType]]:
        """By uid, newest first."""
        return await self.database.read(self._reader.recent_states, jobs)

    async def find(self, run: RunId) -> Finished | None:
        """A run that is archived already, with its result."""
        answer = await self._with_outputs(
            lambda: self.database.read(self._reader.get, run), _awaited, _OUTPUT_SECONDS
        )
        return answer.runs[0] if answer.runs else None

    async def when_archived(self, run: RunId, position: int) -> Finished:
        """A run that has ended by this position of the journal, if it ever existed."""
        reached = self.progress.position >= position
        if not (finished := await self.find(run)) and not reached:
            reached = await self.reach(position)
            finished = await self.find(run)
        if finished:
            return finished
        if reached:
            raise no_such_run(run)
        raise Unavailable(
            f"run {run} is not open, and history is behind; try again shortly, or see `tickwell status`",
            reason="HISTORY_BEHIND",
        )

    async def run_when_archived(self, run: RunId, position: int) -> Run:
        return (await self.when_archived(run, position)).run

    async def search(self, search: Search) -> Answer:
        # The runs of a whole cluster never stop arriving, so there is always one more output to wait for.
        seconds = _LIST_OUTPUT_SECONDS if search.uid else 0
        return await self._with_outputs(
            lambda: self.database.read(self._reader.page, search), _awaited, seconds
        )

    async def gaps(self, since: int) -> list[str]:
        """A warning for each of the latest gaps that end after a time."""
        gaps = await self.database.read(read_gaps)
        return [describe_gap(start, until) for start, until, _ in gaps[:3] if until >= since]

    async def job_of(self, uid: int) -> str:
        """APP/NAME, also of a deleted job, or empty."""
        return self._jobs.name(uid) or (await self.database.read(self._reader.names, [uid]))[uid]

    # Outputs

    async def put_outputs(self, server: str, outputs: Sequence[Output], caller: Caller) -> None:
        check_name(server, "server")
        if any((output.uid | output.seq) >> 63 for output in outputs):
            raise InvalidArgument("one names a run that cannot exist; upgrade the agent", field="outputs")
        sent = await self._covered(outputs, caller) if caller.apps else outputs
        if not sent:
            return
        try:
            await self.database.write(put_outputs, self.database.sql, server, sent, now_ms())
        except HistoryDown as error:
            self._health.wrote(error)
            self._accepting_since = now_ms()
            raise
        self._health.wrote(None)
        self._output_arrived.set()
        self._output_arrived = asyncio.Event()

    async def fill_tasks(self, run: Run) -> None:
        """Adds to an open run the items, results and errors of those of its tasks that have ended."""
        if run.tasks:
            await self.database.read(self._reader.fill_tasks, run)

    async def logs(self, run: RunId, received_since: int = 0) -> AsyncIterator[tuple[Piece, LogChunk]]:
        """A piece may come more than once."""
        place: Place = ()
        while page := await self.database.read(self._reader.logs, run, place, received_since):
            for place, chunk in page:
                yield place[1:], chunk

    async def _covered(self, sent: Sequence[Output], caller: Caller) -> Sequence[Output]:
        """Refuses another app's outputs, and passes over those of jobs that nobody knows."""
        names = {uid: self._jobs.name(uid) or "" for uid in {output.uid for output in sent}}
        if unknown := [uid for uid, name in names.items() if not name]:
            await self._jobs.reach(max(unknown))
            names |= await self.database.read(self._reader.names, unknown)
        for app in {app_of(name) for name in names.values() if name}:
            caller.require(app)
        return [output for output in sent if names[output.uid]] if unknown else sent

    async def _with_outputs(
        self, read: Callable[[], Awaitable[T]], awaited: Callable[[T], int], seconds: float
    ) -> T:
        """Reads again until the outputs that are on their way are in, through any broker."""
        start = time.monotonic()
        while True:
            arrived = self._output_arrived
            answer = await read()
            waited = time.monotonic() - start
            ended = awaited(answer)
            if (
                not ended
                or max(ended, self._accepting_since) < now_ms() - _OUTPUT_LATE_MS
                or waited >= seconds
            ):
                return answer
            await pause(min(0.005 + waited / 2, seconds - waited), arrived)

    # The rest of the broker's records

    async def report(self, apps: Collection[str], with_series: bool) -> Status:
        """History's fields and problems alone, to merge into a Status. No `apps` means all."""
        return await self._health.report(apps, with_series)

    async def record_activation(self, flow: str, activation: Activation) -> None:
        """Call it again with `ended_at` when the activation ends. Safe to repeat."""
        await self.database.write(activations.put_activation, flow, activation)

    async def activations(self, flow: str, limit: int = 50) -> list[Activation]:
        """Newest first."""
        return await self.database.read(activations.read_activations, flow, limit)

    # Backup and restore

    async def export_totals(self) -> Totals:
        """Every job's totals, by rising uid. Deleted jobs may be among them."""
        await self.reach(await read_head(self._broker.store))
        return await self.database.read(generations.export_totals, self._views)

    async def import_totals(self, generation: str, totals: Totals) -> None:
        """Every restore calls it before it ends, with the uids of the new generation."""
        await self.database.write(generations.stage_totals, generation, totals)

    async def legacy(self) -> generations.Legacy | None:
        """What a restore would adopt, or None if history is this cluster's own."""
        database, cluster = self.database, self._broker.cluster
        if not (database.foreign or cluster.adopting):
            return None
        legacy = await database.read_even_foreign(generations.read_legacy, database.sql, self._views)
        # The brokers may have been given an empty database since an adoption was cut short.
        return None if legacy.generation == cluster.generation else legacy

    async def adopt(self) -> None:
        """Opens a foreign history, once the catalog gives none of its uids another meaning."""
        self.database.foreign = False
        await self.database.write(generations.record_loss, now_ms())


def _awaited(answer: Answer) -> int:
    return answer.awaited
