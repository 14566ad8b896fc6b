"""Steers the role by writing two keys. The schedulers do the rest, and manage without them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from tickwell.broker.balancer import role
from tickwell.broker.balancer.ledger import Ledger
from tickwell.broker.balancer.rules import Rule, Rulebook
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.internal.v1.stored_pb2 import Handover, Succession
from tickwell.model.errors import Conflict, DeadlineExceeded, FailedPrecondition, TickwellError
from tickwell.model.times import now_ms
from tickwell.rpc.tasks import first
from tickwell.store import keys
from tickwell.store.base import Delete, LeaseGone, Put

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

_ROUND_SECONDS = 0.25
# The holder waits up to 30 s for running grids.
_MOVE_SECONDS = 40


class Steering:
    def __init__(self, broker: "Broker", ledger: Ledger, book: Callable[[], Rulebook]) -> None:
        self.automatic = broker.options.role_policy == "auto"
        self._broker = broker
        self._holder = broker.holder
        self._ledger = ledger
        self._book = book
        self._damper = role.Damper()

    def _state(self, name: str) -> ServerState:
        record = self._ledger.record(name)
        return record.state if record else ServerState()

    def _candidates(self) -> dict[str, role.Candidate]:
        return {
            name: role.Candidate(name, member.priority, state.health, state.strained)
            for name, member in self._holder.members.items()
            if member.ready and name not in self._broker.catalog.drained
            for state in [self._state(name)]
        }

    def _heir(self, holder: str) -> str | None:
        return role.heir(spare for spare in self._candidates().values() if spare.name != holder)

    def _giving_up(self, name: str, for_ms: int = 0) -> Rule | None:
        """A flow that has had this server give up the role for at least so long."""
        state = self._state(name)
        for rule in self._book().rules.values():
            active = rule.gives_up and rule.is_active_in(state.flows.get(rule.name))
            if active and abs(now_ms() - state.flows[rule.name].started_at) >= for_ms:
                return rule
        return None

    def why_kept(self, name: str) -> str:
        """Why a server on which a flow gives up the role still has it. Nothing if it has not."""
        member = self._holder.member
        if member is None or member.name != name:
            return ""
        if not self.automatic:
            return "it keeps the role, since the broker runs with --role-policy manual"
        if self._heir(name) is None:
            return "it keeps the role, since no ready spare is free of the condition"
        return "the role will move; moves that follow each other closely are spaced out"

    async def run(self) -> None:
        """A duty of the leading broker."""
        if self.automatic:
            await first(self._repeat(self._rank), self._repeat(self._relieve))

    async def _repeat(self, duty: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await duty()
            except (TickwellError, LeaseGone) as error:
                log.warning("the role cannot be steered for now: %s", error)
                await asyncio.sleep(5)
            await asyncio.sleep(_ROUND_SECONDS)

    async def _rank(self) -> None:
        order = Succession(names=role.succession(self._candidates().values())).SerializeToString()
        item = self._holder.election.items.get(keys.SUCCESSION)
        if order != (item.value if item else b""):
            leadership = self._broker.leadership
            put = Put(keys.SUCCESSION, order, leadership.lease)
            await self._broker.store.txn({keys.LEADING_BROKER: leadership.epoch}, [put])

    async def _relieve(self) -> None:
        member = self._holder.member
        if member is None or not (rule := self._giving_up(member.name, role.SETTLE_MS)):
            return
        heir = self._heir(member.name)
        if heir and not self._damper.wait(_clock_ms()):
            log.info("flow %s is active on %s, so the role moves to %s", rule.name, member.name, heir)
            await self._move(heir, only_epoch=self._holder.epoch)
            self._damper.moved(_clock_ms())

    async def promote(self, name: str) -> None:
        """Returns once that server holds the role."""
        if self._holds(name):
            return
        if self.automatic and (rule := self._giving_up(name)):
            raise FailedPrecondition(
                f"flow {rule.name} is active on {name} and would give the role up again; "
                "wait for it to end, or change the flow",
                reason="FLOW_GIVES_UP",
                field="name",
            )
        await self._move(name)

    def _holds(self, name: str) -> bool:
        member = self._holder.member
        return member is not None and member.name == name

    async def _move(self, name: str, only_epoch: int = 0) -> None:
        deadline = time.monotonic() + _MOVE_SECONDS
        asked_epoch = revision = 0
        try:
            while not self._holds(name) and only_epoch in (0, self._holder.epoch):
                if time.monotonic() > deadline:
                    raise DeadlineExceeded(
                        f"the role has not moved to {name} in {_MOVE_SECONDS}s; see `tickwell status`",
                        reason="ROLE_NOT_MOVED",
                    )
                epoch = self._holder.epoch if self._is_ready(name) else 0
                if epoch and epoch != asked_epoch and (revision := await self._request(name, epoch)):
                    asked_epoch = epoch
                await asyncio.sleep(0.02)
        finally:
            # A request left behind would move the role at some moment that nobody chose.
            if revision and asked_epoch == self._holder.epoch:
                with contextlib.suppress(TickwellError):
                    await self._broker.store.txn({keys.HANDOVER: revision}, [Delete(keys.HANDOVER)])

    def _is_ready(self, name: str) -> bool:
        """False while its scheduler loads, as a former holder does. Raises if waiting would not help."""
        member = self._holder.members.get(name)
        if name in self._broker.catalog.drained:
            reason, why = "SERVER_DRAINED", f"is drained; run `tickwell server resume {name}` first"
        elif member is None:
            reason, why = "NO_SCHEDULER", "has no scheduler; start one there with `tickwell scheduler`"
        else:
            return member.ready
        raise FailedPrecondition(f"server {name} {why}", reason=reason, field="name")

    async def _request(self, name: str, epoch: int) -> int:
        """The revision of the request, or 0 if the election has moved on."""
        item = self._holder.election.items.get(keys.HANDOVER)
        pending = Handover.FromString(item.value or b"") if item else Handover()
        if pending.epoch == epoch and pending.to != name and pending.to in self._candidates():
            raise Conflict(f"the role is moving to {pending.to}; try again once it has", reason="ROLE_MOVING")
        put = Put(
            keys.HANDOVER, Handover(to=name, epoch=epoch).SerializeToString(), self._broker.leadership.lease
        )
        expect = {keys.ROLE: epoch, keys.HANDOVER: item.revision if item else 0}
        try:
            outcome = await self._broker.store.txn(expect, [put])
        except LeaseGone:
            return 0
        return outcome.revision if outcome.succeeded else 0


def _clock_ms() -> int:
    return int(time.monotonic() * 1000)
