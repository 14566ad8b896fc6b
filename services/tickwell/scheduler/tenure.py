"""A scheduler's life within one generation: a spare, then the holder, then a spare again."""

import asyncio
import logging
import time
from functools import partial

from tickwell.internal.v1.stored_pb2 import Member
from tickwell.model.times import now_ms
from tickwell.rpc.tasks import first
from tickwell.scheduler import metrics
from tickwell.scheduler.core import Core
from tickwell.scheduler.desk import Desk
from tickwell.scheduler.election import Election
from tickwell.scheduler.journal import Deposed, Journal
from tickwell.scheduler.standby import Standby
from tickwell.scheduler.term import Term, mono_ms
from tickwell.scheduler.trimming import Trimmer
from tickwell.store import keys
from tickwell.store.base import Item, Store

log = logging.getLogger(__name__)

# After a handover, the new holder has the machine to itself for this long before the old one replays.
REST_SECONDS = 0.5


class Tenure:
    def __init__(
        self, store: Store, election: Election, desk: Desk, generation: str, *, compact: bool
    ) -> None:
        self._store = store
        self._election = election
        self._desk = desk
        self._generation = generation
        self._compact = compact
        self._standby = desk.standby = Standby(store)
        self._since = 0.0

    async def run(self, stop: asyncio.Event) -> None:
        """Returns after a stop, once the role is in other hands or vacant."""
        await first(self._serve(stop), self._standby.run(), self._heed_stop(stop))

    async def _heed_stop(self, stop: asyncio.Event) -> None:
        await stop.wait()
        self._election.set_ready(False)
        while (term := self._desk.term) is not None and not term.stuck:
            term.wake()
            await asyncio.sleep(0.1)

    async def _serve(self, stop: asyncio.Event) -> None:
        standby, election = self._standby, self._election
        cluster = await standby.read(keys.CLUSTER)
        self._since = time.monotonic()
        while True:
            epoch, head = await first(
                self._stand_by(cluster.revision if cluster else 0), standby.follow(), self._heed_agents()
            )
            try:
                await self._hold(Journal(self._store, epoch, head), epoch, stop)
            except Deposed:
                log.warning("no longer holding the role under epoch %d", epoch)
            except Exception:
                log.exception("giving up the role after a fault, to start again from the journal")
            election.set_ready(False)
            if stop.is_set():
                return
            await election.resign(epoch)
            await asyncio.sleep(REST_SECONDS)
            standby.start_over()

    async def _stand_by(self, cluster_revision: int) -> tuple[int, Item | None]:
        await self._standby.catch_up()
        self._election.set_ready(True)
        epoch = await self._election.win(cluster_revision, self._standby.catalog.drained)
        # Nothing opens until the definitions and the journal have reached the claim.
        return epoch, await self._standby.catch_up()

    async def _heed_agents(self) -> None:
        """A holder that reaches the store but no agent would keep its lease, and run nothing."""
        desk, election = self._desk, self._election
        while True:
            await desk.complained.wait()
            desk.complained.clear()
            needed = partial(desk.all_complain, epoch := election.holder()[1])
            if needed() and election.me.ready and election.me.name not in self._standby.catalog.drained:
                await election.ask_for_role(epoch, needed)

    async def _hold(self, journal: Journal, epoch: int, stop: asyncio.Event) -> None:
        standby, election, desk = self._standby, self._election, self._desk
        core = Core(standby.ledger, election.me.name, self._generation, epoch, now_ms(), mono_ms())
        term = Term(core, journal, self._since)
        trimmer = Trimmer(self._store, journal, compact=self._compact)
        log.info("holding the role under epoch %d, with %d jobs", epoch, len(standby.catalog.jobs))
        metrics.terms.add(1)
        metrics.holding.add(core.state)
        standby.on_definitions, desk.problems = term.wake, trimmer.problems
        desk.begin(term)

        def successor() -> Member | None:
            return election.successor(epoch, standby.catalog.drained, stopping=stop.is_set())

        try:
            await first(term.run(successor, stop), trimmer.run(), self._heed_election(term))
        finally:
            desk.term = standby.on_definitions = None
            term.end()
            metrics.holding.discard(core.state)

    async def _heed_election(self, term: Term) -> None:
        while True:
            await self._election.mirror.changed()
            term.wake()
