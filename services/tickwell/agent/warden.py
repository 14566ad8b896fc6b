"""The warden: a small process beside the agent, for the two things that an agent cannot do itself.

It ends the process groups of commands and workers once the agent is gone, however it went. And it
vouches to the schedulers for an agent that is alive but silent, as when a handler holds the
interpreter lock. It reads lines from the agent and from the agent's children:

    +GROUP          a process group to end; it is forgotten once it is empty
    =JSON           an agent's heartbeat: a Beat
    -INCARNATION    that agent has stopped
"""

import json
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

from tickwell.model import limits

SILENT_SECONDS = 3
KILL_AFTER_SECONDS = 1
# Lines gather in the pipe for this long, so that the warden is not woken for every command.
GATHER_SECONDS = 0.02


class Beat(NamedTuple):
    name: str
    incarnation: str
    token: str
    schedulers: list[str]
    ca: str | None
    cert: str | None
    insecure: bool


def signal_group(group: int, number: int) -> bool:
    """False if the group has no process left that we may signal."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def main() -> None:
    # A service manager signals the whole unit, and the agent then still needs its warden.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    agent = int(sys.argv[1])
    groups: set[int] = set()
    beats: dict[str, tuple[float, Beat]] = {}
    unread = b""
    next_round = 0.0
    while True:
        if select.select([0], [], [], 1)[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                _hear(line, groups, beats)
            time.sleep(GATHER_SECONDS)
        elif os.getppid() != agent:
            # Something that the agent forked still holds the pipe open.
            break
        if (now := time.monotonic()) >= next_round:
            next_round = now + 0.9
            groups = {group for group in groups if signal_group(group, 0)}
            if silent := to_vouch_for(beats, now):
                threading.Thread(target=_vouch, args=(agent, silent), daemon=True).start()
    _end(groups)
    os._exit(0)


def to_vouch_for(beats: dict[str, tuple[float, Beat]], now: float) -> list[Beat]:
    return [beat for heard, beat in beats.values() if SILENT_SECONDS < now - heard < limits.VOUCH_MS / 1000]


def _hear(line: bytes, groups: set[int], beats: dict[str, tuple[float, Beat]]) -> None:
    kind, rest = line[:1], line[1:]
    with suppress(ValueError):
        if kind == b"+":
            groups.add(int(rest))
        elif kind == b"=":
            beat = Beat(*json.loads(rest))
            beats[beat.incarnation] = time.monotonic(), beat
        else:
            beats.pop(rest.decode(), None)


def _end(groups: set[int]) -> None:
    deadline = time.monotonic() + KILL_AFTER_SECONDS
    groups = {group for group in groups if signal_group(group, signal.SIGTERM)}
    while groups and time.monotonic() < deadline:
        time.sleep(0.02)
        groups = {group for group in groups if signal_group(group, 0)}
    for group in groups:
        signal_group(group, signal.SIGKILL)


def _vouch(agent: int, beats: list[Beat]) -> None:
    # Most wardens never need these, and they would triple its size.
    import psutil

    try:
        if psutil.Process(agent).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE):
            return
    except psutil.Error:
        return

    import asyncio

    from tickwell.internal.v1.dispatch_pb2 import VouchRequest
    from tickwell.internal.v1.dispatch_pb2_grpc import DispatchServiceStub
    from tickwell.rpc.channels import bearer, dial
    from tickwell.rpc.tls import Tls

    async def tell(beat: Beat, address: str) -> None:
        async with dial(address, Tls(cert=beat.cert, ca=beat.ca, insecure=beat.insecure)) as channel:
            request = VouchRequest(name=beat.name, incarnation=beat.incarnation)
            await DispatchServiceStub(channel).Vouch(request, metadata=bearer(beat.token), timeout=0.8)

    async def tell_all() -> None:
        calls = (tell(beat, address) for beat in beats for address in beat.schedulers)
        await asyncio.gather(*calls, return_exceptions=True)

    asyncio.run(tell_all())
