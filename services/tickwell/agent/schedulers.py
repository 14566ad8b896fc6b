"""A stream to every scheduler, spares included, so that a takeover needs no new connection."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Any

import grpc

from tickwell.agent.links import REFUSALS, Credentials
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.internal.v1.dispatch_pb2_grpc import DispatchServiceStub
from tickwell.model.errors import TickwellError
from tickwell.rpc.channels import dial
from tickwell.rpc.status import to_error

log = logging.getLogger(__name__)

# Longer than a holder takes to give up on the name's previous owner.
REFUSED_SECONDS = 20
UNWRITTEN_REPORTS = 10_000


class Stream:
    """One connection to one scheduler, with its one writer."""

    def __init__(
        self, address: str, call: "grpc.aio.StreamStreamCall[pb.AgentMessage, pb.SchedulerMessage]"
    ) -> None:
        self.address = address
        self.closed = False
        self._call = call
        self._unwritten: asyncio.Queue[pb.AgentMessage] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())

    def send(self, message: pb.AgentMessage) -> None:
        self._unwritten.put_nowait(message)
        if self._unwritten.qsize() > UNWRITTEN_REPORTS:
            log.warning("the scheduler at %s reads nothing; connecting again", self.address)
            self.close()

    def close(self) -> None:
        self.closed = True
        self._writer.cancel()
        self._call.cancel()

    async def _write(self) -> None:
        # The reader learns why a stream broke.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                await self._call.write(await self._unwritten.get())


class Schedulers:
    def __init__(
        self,
        credentials: Credentials,
        receive: Callable[[Stream, pb.SchedulerMessage], None],
        detach: Callable[[Stream], None],
        refused: Callable[[TickwellError], None],
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._credentials = credentials
        self._receive = receive
        self._detach = detach
        self._refused = refused
        self._spawn = spawn
        self.addresses: set[str] = set()
        self.streams: set[Stream] = set()
        # What a broker and a scheduler last named. Either may be behind the other.
        self._named: dict[bool, set[str]] = {}

    def learn(self, addresses: Iterable[str], *, from_broker: bool) -> None:
        self._named[from_broker] = named = set(addresses)
        for address in named - self.addresses:
            self.addresses.add(address)
            self._spawn(self._keep(address))

    async def _keep(self, address: str) -> None:
        pause, complaint, refused_since = 0.05, "", None
        while any(address in named for named in self._named.values()):
            began = time.monotonic()
            error = await self._attach(address)
            if time.monotonic() - began > 1:
                pause, complaint, refused_since = 0.05, "", None
            if error:
                refused = isinstance(error, REFUSALS)
                refused_since = (refused_since or began) if refused else None
                if error.code != complaint:
                    complaint = error.code
                    log.log(logging.WARNING if refused else logging.INFO, "scheduler %s: %s", address, error)
            if error and refused_since and began - refused_since > REFUSED_SECONDS:
                self._refused(error)
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
        self.addresses.remove(address)

    async def _attach(self, address: str) -> TickwellError | None:
        """Returns once the stream has ended. What it had not read by then is never read."""
        try:
            channel = dial(address, self._credentials.tls)
        except TickwellError as error:
            return error
        async with channel:
            call = DispatchServiceStub(channel).Attach(metadata=self._credentials.metadata)
            stream = Stream(address, call)
            stream.send(pb.AgentMessage(hello=self._credentials.hello))
            self.streams.add(stream)
            try:
                async for message in call:
                    if message.HasField("peers"):
                        self.learn(message.peers.addresses, from_broker=False)
                    self._receive(stream, message)
                    if stream.closed:
                        break
            except grpc.RpcError as error:
                # gRPC reports a write that raced the stream's end as INTERNAL, in place of the true status.
                return None if error.code() is grpc.StatusCode.INTERNAL else to_error(error, "it")
            except asyncio.CancelledError:
                # This is also how gRPC tells a reader that the call was closed from our side.
                if (reader := asyncio.current_task()) and reader.cancelling():
                    raise
            finally:
                self.streams.remove(stream)
                stream.close()
                self._detach(stream)
        return None
