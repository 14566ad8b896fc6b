"""AsyncClient. Client, in blocking.py, is derived from it."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from tickwell.home import check_token, find_broker, private_file
from tickwell.model.codec import from_plain
from tickwell.model.errors import InvalidArgument, TickwellError
from tickwell.model.limits import MIB
from tickwell.rpc.tls import Tls
from tickwell.sdk.applying import ApplyProgress, ManifestLike, apply
from tickwell.sdk.arguments import seconds
from tickwell.sdk.definitions import AsyncApps, AsyncCalendars, AsyncChannels, AsyncFlows
from tickwell.sdk.jobs import AsyncJobs
from tickwell.sdk.link import Brokers, Link
from tickwell.sdk.operations import AsyncAlerts, AsyncServers, AsyncTokens
from tickwell.sdk.record import DurationLike
from tickwell.sdk.runs import AsyncRuns
from tickwell.sdk.wire import AsyncWire, Wire
from tickwell.v1 import cluster_pb2
from tickwell.v1.records import ApplyResult, RestoreResult, Status


class AsyncClient:
    """Tickwell's API, for use on one event loop. It connects on first use."""

    _wire: ClassVar[Wire] = AsyncWire()

    def __init__(
        self,
        broker: str | Sequence[str] | None = None,
        *,
        token: str | None = None,
        token_file: Path | str | None = None,
        tls_ca: Path | str | None = None,
        insecure: bool = False,
        timeout: DurationLike = 30,
        home: Path | str | None = None,
    ) -> None:
        """With no arguments, uses TICKWELL_BROKER and TICKWELL_TOKEN, else the local `tickwell up`.

        `broker` is HOST:PORT, or several, among which the client moves by itself.
        Beyond loopback it uses TLS, trusting `tls_ca` or the public authorities, unless `insecure`.
        `timeout` bounds each call with its retries, but not waits, logs, apply, backup or restore.
        """
        find = partial(find_broker, broker, token, token_file, home)
        insecure = insecure or os.environ.get("TICKWELL_INSECURE", "").lower() in ("1", "true", "yes", "on")
        tls = Tls(ca=tls_ca or os.environ.get("TICKWELL_TLS_CA"), insecure=insecure)
        self._attach(Link(Brokers(self._wire, find, tls), _positive(timeout)))

    def _attach(self, link: Link) -> None:
        self._link = link
        self.jobs = AsyncJobs(link)
        self.runs = AsyncRuns(link, self.jobs.timezone)
        self.apps = AsyncApps(link)
        self.calendars = AsyncCalendars(link)
        self.channels = AsyncChannels(link)
        self.flows = AsyncFlows(link)
        self.servers = AsyncServers(link)
        self.alerts = AsyncAlerts(link)
        self.tokens = AsyncTokens(link)

    def with_options(self, *, token: str | None = None, timeout: DurationLike | None = None) -> "AsyncClient":
        """A cheap copy with another token or timeout. It shares this client's connections: close only one."""
        twin, link = copy.copy(self), self._link
        twin._attach(
            Link(
                link.brokers,
                link.timeout if timeout is None else _positive(timeout),
                link.token if token is None else check_token(token),
            )
        )
        return twin

    async def status(self, *, with_series: bool = False) -> Status:
        """The cluster's counts, and whatever needs attention."""
        return Status(await self._link.call(cluster_pb2.GetStatusRequest(with_series=with_series)))

    async def apply(
        self,
        manifest: ManifestLike,
        *,
        name: str = "",
        dry_run: bool = False,
        set: str = "",
        prune: bool = False,
        on_progress: Callable[[ApplyProgress], object] = lambda progress: None,
    ) -> ApplyResult:
        """Checks a whole manifest, and then writes it. If it is interrupted, apply it again.

        `manifest` is a path, bytes or a mapping. `name` stands for it in errors.
        `prune` deletes the jobs that were applied under `set` before and that the manifest no longer has.
        """
        head = from_plain(cluster_pb2.ApplyRequest, {"dry_run": dry_run, "set": set, "prune": prune})
        return await apply(self._link, manifest, name, head, on_progress)

    async def backup(self, path: Path | str) -> int:
        """Writes every definition and token to a file that only its owner can read. Returns its size.

        The file appears whole or not at all.
        """
        pieces = self._link.stream(cluster_pb2.BackupRequest, cluster_pb2.BackupRequest, repeatable=False)
        with private_file(Path(path)) as file:
            async with aclosing(pieces):
                async for piece in pieces:
                    file.write(piece.data)
            return file.tell()

    async def restore(self, path: Path | str, *, replace: bool = False) -> RestoreResult:
        """Replaces every definition and token with a backup's. A cluster that has jobs needs `replace`."""
        # Read here: gRPC would turn an error in its iterator into a cancelled call.
        data = await self._link.brokers.wire.compute(Path(path).read_bytes)
        starts = range(0, len(data) or 1, MIB)
        request = partial(cluster_pb2.RestoreRequest, replace=replace)
        response = await self._link.upload(
            cluster_pb2.RestoreRequest, lambda: (request(data=data[start : start + MIB]) for start in starts)
        )
        # Brokers start over after a restore. Waiting here spares the next client a refused connection.
        await self._link.brokers.wire.sleep(0.25)
        with suppress(TickwellError):
            await self.tokens.caller()
        return RestoreResult(response)

    async def close(self) -> None:
        await self._link.brokers.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _positive(timeout: DurationLike) -> float:
    if not (limit := seconds(timeout)):
        raise InvalidArgument(f"{timeout!r} leaves no time for an answer; try 30s", field="timeout")
    return limit
