"""Who holds the scheduler role, and calls to that scheduler."""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import DecodeError, Message

from tickwell.broker.catalog import Catalog
from tickwell.broker.rounds import Rounds
from tickwell.internal.v1.control_pb2 import AwaitDefinitionsRequest
from tickwell.internal.v1.control_pb2_grpc import ControlServiceStub
from tickwell.internal.v1.stored_pb2 import Cluster, Member
from tickwell.model.errors import Unavailable
from tickwell.rpc.channels import bearer, dial
from tickwell.rpc.status import to_error
from tickwell.rpc.tls import Tls
from tickwell.store import keys
from tickwell.store.base import Item, Store
from tickwell.store.mirror import Mirror

# Longer than the role's lease, so that a call outlasts a frozen holder.
PATIENCE_SECONDS = 8.0
_VACANCY_SECONDS = 3.0
_TRY_SECONDS = 5.0
_CONFIRM_SECONDS = 30.0
_PAUSE_SECONDS = 0.05
# A scheduler refuses the secret while one of the two is starting over after a restore.
_PASSING = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNAUTHENTICATED,
)


def _member(item: Item | None) -> Member | None:
    try:
        return None if item is None else Member.FromString(item.value or b"")
    except DecodeError:
        return None


class Holder:
    def __init__(self, store: Store, cluster: Cluster, catalog: Catalog, tls: Tls) -> None:
        self.election = Mirror(store, keys.ELECTION)
        self._store = store
        self._catalog = catalog
        self._tls = tls
        self._metadata = bearer(cluster.secret)
        self._links: dict[str, tuple[grpc.aio.Channel, ControlServiceStub]] = {}
        self._confirm = Rounds(self._confirm_definitions)

    @property
    def member(self) -> Member | None:
        return _member(self.election.items.get(keys.ROLE))

    @property
    def epoch(self) -> int:
        """0 while the role is vacant."""
        item = self.election.items.get(keys.ROLE)
        return item.revision if item else 0

    @property
    def members(self) -> dict[str, Member]:
        """Every running scheduler, the holder included, by name."""
        found = (_member(item) for key, item in self.election.items.items() if key.startswith(keys.MEMBERS))
        return {member.name: member for member in found if member is not None}

    async def run(self) -> None:
        try:
            await self.election.run()
        finally:
            for channel, _ in self._links.values():
                await channel.close()

    async def call(self, method_name: str, request: Message, *, patience: float = PATIENCE_SECONDS) -> Any:
        """Calls ControlService on the holder, across a takeover. The request must be safe to repeat."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + patience
        vacant_until = clock() + _VACANCY_SECONDS
        while True:
            member = self.member
            if member is not None:
                timeout = min(_TRY_SECONDS, deadline - clock())
                response, fault = await self._try(member, method_name, request, timeout)
                if response is not None:
                    return response
                vacant_until = clock() + _VACANCY_SECONDS
                if clock() + _PAUSE_SECONDS >= deadline:
                    raise _silent(member, fault)
            elif clock() + _PAUSE_SECONDS >= min(deadline, vacant_until):
                raise Unavailable(
                    "no scheduler holds the role; start one with `tickwell scheduler`", reason="NO_SCHEDULER"
                )
            await asyncio.sleep(_PAUSE_SECONDS)

    async def await_definitions(self) -> None:
        """Returns once no scheduler can open a run under definitions older than the catalog's."""
        await self._confirm.next()

    async def _confirm_definitions(self) -> None:
        clock = asyncio.get_running_loop().time
        deadline = clock() + _CONFIRM_SECONDS
        request = AwaitDefinitionsRequest(revision=self._catalog.revision)
        while True:
            try:
                # The mirror may lag. Whoever claims after this read loads the definitions up to its claim.
                member = _member(next(iter((await self._store.range(keys.ROLE)).items), None))
                if member is None:
                    return
                response, fault = await self._try(member, "AwaitDefinitions", request, 1.0)
                if response is not None:
                    return
                why = _silent(member, fault).message
            except Unavailable as error:
                why = error.message
            if clock() >= deadline:
                raise Unavailable(
                    f"the change is saved, but may not be in force yet: {why}", reason="WRITE_NOT_CONFIRMED"
                )
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _try(self, member: Member, method: str, request: Message, timeout: float) -> tuple[Any, str]:
        """The response, or None and a fault that another try may not meet."""
        stub = await self._stub(member)
        try:
            return await getattr(stub, method)(request, metadata=self._metadata, timeout=timeout), ""
        except grpc.aio.AioRpcError as error:
            if error.code() not in _PASSING:
                raise to_error(error) from None
            return None, error.code().name

    async def _stub(self, member: Member) -> ControlServiceStub:
        # A channel for each process, so that a restarted scheduler inherits no reconnect back-off.
        if member.instance not in self._links:
            channel = dial(member.address, self._tls)
            self._links[member.instance] = channel, ControlServiceStub(channel)
        stub = self._links[member.instance][1]
        if len(self._links) > 8:
            oldest = next(instance for instance in self._links if instance != member.instance)
            await self._links.pop(oldest)[0].close()
        return stub


def _silent(member: Member, fault: str) -> Unavailable:
    return Unavailable(
        f"scheduler {member.name} does not answer at {member.address} ({fault}); "
        "check that it runs and that the broker can reach its --advertise address",
        reason="SCHEDULER_UNREACHABLE",
    )
