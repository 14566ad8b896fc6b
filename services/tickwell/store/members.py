"""The members of an etcd cluster, and which of them a call goes to.

One gRPC channel over several addresses never leaves a frozen member, so each member has its own. A call that
fails moves later calls on to the next member. A watch or a slow call stays where it is until that member
fails a probe which another passes: leaving costs a fresh listing, and gains nothing when all are slow.
"""

import asyncio
import http.client
import logging
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import grpc
from aetcd import rpc

from tickwell.model.errors import InvalidArgument, Unavailable
from tickwell.store.base import MAX_PAGE_BYTES
from tickwell.store.certificates import Certificates
from tickwell.store.open import StoreOptions

log = logging.getLogger(__name__)

CALL_SECONDS = 2.0
PROBE_SECONDS = 1.0
LOGIN_SECONDS = 5.0  # etcd hashes the password slowly, on purpose

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", MAX_PAGE_BYTES),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # etcd hangs up on pings that are under five seconds apart, or that come without a stream.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 0),
    ("grpc.http2.max_pings_without_data", 0),
]
# Without this, a member that has no leader leaves calls and watches hanging.
_NEEDS_LEADER = (("hasleader", "true"),)
_STALE_LOGIN = re.compile("invalid auth token|revision of auth store is old|user name is empty")
_QUOTA_METRIC = re.compile(rb"^etcd_server_quota_backend_bytes (\S+)$", re.MULTILINE)
_NO_ANSWER = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
}

# Starts a call on a member, given gRPC's `timeout` and `metadata` as keywords.
Send = Callable[..., Awaitable[Any]]


class Member:
    def __init__(self, url: str, options: StoreOptions) -> None:
        self.url = url
        self.metadata: tuple[tuple[str, str], ...] = _NEEDS_LEADER
        self._options = options
        self._login = asyncio.Lock()
        self._certificates = Certificates(options.etcd_cert, options.etcd_key, options.etcd_ca, "--etcd")
        self._address, self._secure = _parse(url, any(self._certificates[:3]))
        target = f"dns:///{self._address}"
        if self._secure:
            self.channel = grpc.aio.secure_channel(target, self._certificates.for_client(), _CHANNEL_OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(target, _CHANNEL_OPTIONS)
        self.kv = rpc.KVStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)

    async def call(self, send: Send, timeout: float) -> Any:
        """Makes one call, logging in first if etcd asks for that: it has then done nothing."""
        used = self.metadata
        try:
            return await send(self, timeout=timeout, metadata=used)
        except grpc.aio.AioRpcError as error:
            if not (self._options.etcd_user and _STALE_LOGIN.search(error.details() or "")):
                raise
        async with self._login:
            if self.metadata is used:
                request = rpc.AuthenticateRequest(
                    name=self._options.etcd_user, password=self._options.etcd_password
                )
                response = await rpc.AuthStub(self.channel).Authenticate(request, timeout=LOGIN_SECONDS)
                self.metadata = (*_NEEDS_LEADER, ("token", response.token))
        return await send(self, timeout=timeout, metadata=self.metadata)

    def read_quota(self) -> int:
        """The size limit, or 0 if the member does not tell. Before 3.6 only its metrics do. Blocks."""
        try:
            if self._secure:
                connection: http.client.HTTPConnection = http.client.HTTPSConnection(
                    self._address, timeout=CALL_SECONDS, context=self._certificates.context()
                )
            else:
                connection = http.client.HTTPConnection(self._address, timeout=CALL_SECONDS)
            with closing(connection):
                connection.request("GET", "/metrics")
                found = _QUOTA_METRIC.search(connection.getresponse().read(MAX_PAGE_BYTES))
        except (OSError, http.client.HTTPException, InvalidArgument):
            return 0
        return max(0, int(float(found[1]))) if found else 0


class Members:
    def __init__(self, options: StoreOptions, probe_key: bytes) -> None:
        self.all = [Member(url, options) for url in options.etcd]
        self.current = self.all[0]
        self._probe_request = rpc.RangeRequest(key=probe_key, count_only=True)
        self._guarded: dict[Member, set[Callable[[], object]]] = {member: set() for member in self.all}
        self._probing: dict[Member, asyncio.Task[None]] = {}

    def probe(self, member: Member, **call: Any) -> Any:
        """A linearizable read, which only a member in touch with a quorum answers."""
        return member.kv.Range(self._probe_request, **call)

    async def call(self, send: Send, timeout: float = CALL_SECONDS, *, once: bool = False) -> Any:
        """Tries each member in turn, or with `once` only one. etcd's own refusals stay gRPC errors."""
        if once and self.current.channel.get_state() is not grpc.ChannelConnectivity.READY:
            await self.call(self.probe)  # The one try is not spent on a member that is known to be down.
        for _ in range(1 if once else len(self.all)):
            member = self.current
            try:
                return await self._call_member(member, send, timeout)
            except Unavailable as error:
                cause = error.message
                self._leave(member)
        raise Unavailable(
            f"etcd does not answer ({cause}): check that it runs with a quorum, and that --etcd names it",
            reason="STORE_UNAVAILABLE",
        )

    async def _call_member(self, member: Member, send: Send, timeout: float = CALL_SECONDS) -> Any:
        try:
            async with asyncio.timeout(None) as scope:
                slow = timeout > CALL_SECONDS
                with self.guard(member, lambda: scope.reschedule(0)) if slow else nullcontext():
                    return await member.call(send, timeout)
        except TimeoutError:
            raise Unavailable(f"{member.url}: it has stopped answering") from None
        except grpc.aio.AioRpcError as error:
            if error.code() in _NO_ANSWER:
                raise Unavailable(f"{member.url}: {cause_of(error)}") from None
            raise

    @contextmanager
    def guard(self, member: Member, abandon: Callable[[], object]) -> Iterator[None]:
        """Calls `abandon` if, during the block, the member falls silent while another answers."""
        self._guarded[member].add(abandon)
        if len(self.all) > 1 and member not in self._probing:
            self._probing[member] = asyncio.create_task(self._keep_probing(member))
        try:
            yield
        finally:
            self._guarded[member].discard(abandon)

    async def close(self) -> None:
        for task in self._probing.values():
            task.cancel()
        for member in self.all:
            await member.channel.close()

    async def _keep_probing(self, member: Member) -> None:
        guarded = self._guarded[member]
        while guarded:
            await asyncio.sleep(PROBE_SECONDS)
            if await self._answers(member):
                continue
            answers = dict(zip(self.all, await asyncio.gather(*map(self._answers, self.all)), strict=True))
            if not answers[member] and any(answers.values()):
                log.warning("etcd at %s does not answer; moving to another member", member.url)
                if not answers[self.current]:
                    self.current = next(other for other in self.all if answers[other])
                while guarded:
                    guarded.pop()()
        del self._probing[member]

    async def _answers(self, member: Member) -> bool:
        try:
            await member.call(self.probe, PROBE_SECONDS)
        except grpc.aio.AioRpcError:
            return False
        return True

    def _leave(self, member: Member) -> None:
        if self.current is member:
            self.current = self.all[(self.all.index(member) + 1) % len(self.all)]


def cause_of(error: grpc.aio.AioRpcError) -> str:
    """gRPC's account of a failure, less the layers that it wraps around the cause."""
    if error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
        return "no answer in time"
    return re.sub(r"(?s)^.*last error: \w+: \S+ |^etcdserver: ", "", error.details() or "").partition("\n")[0]


def _parse(url: str, has_certificates: bool) -> tuple[str, bool]:
    """HOST:PORT, and whether to use TLS."""
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        port = parts.port
        if parts.scheme not in ("", "http", "https") or not parts.hostname or parts.path.strip("/"):
            raise ValueError(url)
    except ValueError:
        raise InvalidArgument(
            f"{url!r} is no etcd URL: write it as http://HOST:2379", field="--etcd"
        ) from None
    if parts.username:
        raise InvalidArgument("a URL holds a user: use --etcd-user and --etcd-password", field="--etcd")
    if parts.scheme == "http" and has_certificates:
        raise InvalidArgument(f"{url} would not use the certificates given: write https://", field="--etcd")
    return parts.netloc if port else f"{parts.netloc}:2379", parts.scheme == "https" or has_certificates
