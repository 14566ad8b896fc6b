"""The agent's end of worker.py: one worker process, and the line to it."""

import asyncio
import pickle
import shlex
import socket
from collections.abc import Callable, Iterable
from typing import Any

from tickwell.agent.children import Child, clean_environment, pauses, python_command
from tickwell.agent.worker import HEADER_BYTES, frame


def ignore(data: bytes) -> None:
    """What a worker prints between tasks belongs in no run's log."""


class Worker:
    """What it prints goes to `write`."""

    def __init__(self, child: Child, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.child = child
        self.write: Callable[[bytes], None] = ignore
        self.idle_since = 0.0
        self._ending: asyncio.Task[None] | None = None
        self._reader = reader
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(child.output, self._relay)

    @classmethod
    async def start(cls) -> "Worker":
        ours, theirs = socket.socketpair()
        with theirs:
            reader, writer = await asyncio.open_unix_connection(sock=ours)
            command = shlex.join(python_command("tickwell.agent.worker", theirs.fileno()))
            try:
                child = Child(f"exec {command}", clean_environment(), keep=[theirs.fileno()])
            except OSError:
                writer.close()
                raise
        return cls(child, reader, writer)

    @property
    def dead(self) -> bool:
        return self.child.process.poll() is not None

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def send_all(self, messages: Iterable[object]) -> None:
        """Only as fast as the worker reads them, so that a reducer's results are never all copied at once."""
        for message in messages:
            self.send(message)
            await self._writer.drain()

    async def receive(self) -> Any:
        """The next message, after what was printed before it. Raises EOFError or OSError if none can come."""
        size = int.from_bytes(await self._reader.readexactly(HEADER_BYTES))
        message = pickle.loads(await self._reader.readexactly(size))
        self.child.drain(self.write)
        return message

    def end(self) -> asyncio.Future[None]:
        """Ends its process group, whether or not anyone awaits that. Safe to repeat."""
        self._ending = self._ending or asyncio.create_task(self._end())
        return asyncio.shield(self._ending)

    async def _end(self) -> None:
        self._writer.transport.abort()
        for _, pause in zip(self.child.ending(), pauses(), strict=False):
            await asyncio.sleep(pause)
        self._loop.remove_reader(self.child.output)
        self.child.close(self.write)

    def _relay(self) -> None:
        self.child.drain(self.write, chunks=1)
        if self.child.silent:
            self._loop.remove_reader(self.child.output)
