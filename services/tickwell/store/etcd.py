"""The store on etcd 3.4 or later, through aetcd's stubs."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from typing import Any, Self

import grpc
from aetcd import rpc

from tickwell.model.errors import (
    FailedPrecondition,
    InvalidArgument,
    LimitExceeded,
    TickwellError,
    Unavailable,
)
from tickwell.store import keys
from tickwell.store.base import (
    DEFAULT_QUOTA,
    MAX_REQUEST_BYTES,
    Compacted,
    Delete,
    Item,
    LeaseGone,
    Outcome,
    Page,
    Put,
    StoreFull,
    Usage,
    check_counts,
)
from tickwell.store.members import CALL_SECONDS, Member, Members, Send, cause_of
from tickwell.store.open import StoreOptions

log = logging.getLogger(__name__)

OPEN_SECONDS = 5.0
RENEW_SECONDS = 1.0  # leaves a 4 s lease the time to try every member
SLOW_SECONDS = 30.0
DEFRAGMENT_SECONDS = 300.0
QUOTA_SECONDS = 60.0
GROUP_OPS = 64  # with the compares, within what etcd allows a nested transaction
SMALL_REQUEST_BYTES = 256 * 1024


class _PageTooLarge(LimitExceeded):
    pass


class _Refused(FailedPrecondition):
    pass


class EtcdStore:
    kind = "etcd"

    def __init__(self, options: StoreOptions) -> None:
        # The slash keeps the cluster "a" out of the keys of the cluster "ab".
        self._prefix = (options.prefix.rstrip("/") + "/").encode()
        self._members = Members(options, self._key(keys.CLUSTER))
        self._told_quota = options.quota
        self._quota = (0, -QUOTA_SECONDS)  # as etcd gave it, and when
        self._full = False
        self._defragmented_at = 0  # a revision

    @classmethod
    async def open(cls, options: StoreOptions) -> Self:
        if bool(options.etcd_user) != bool(options.etcd_password):
            raise InvalidArgument("give both --etcd-user and --etcd-password, or neither")
        store, deadline = cls(options), time.monotonic() + OPEN_SECONDS
        while True:
            try:
                await store.range(keys.CLUSTER)
            except TickwellError as error:
                if not isinstance(error, Unavailable) or time.monotonic() > deadline:
                    await store.close()
                    raise
                await asyncio.sleep(0.1)
            else:
                return store

    async def range(self, start: str, end: str = "", *, limit: int = 0, revision: int = 0) -> Page:
        request = rpc.RangeRequest(
            key=self._key(start), range_end=self._key(end) if end else b"", limit=limit, revision=revision
        )
        try:
            response = await self._call(
                lambda member, **call: member.kv.Range(request, **call), SLOW_SECONDS if end else CALL_SECONDS
            )
        except _PageTooLarge:
            if limit <= 1:
                raise
            return await self.range(start, end, limit=max(1, limit // 8), revision=revision)
        return Page(self._items(response.kvs), revision or response.header.revision, response.more)

    async def txn(self, expect: dict[str, int], ops: Sequence[Put | Delete] = ()) -> Outcome:
        request = rpc.TxnRequest()
        for key, revision in expect.items():
            request.compare.add(key=self._key(key), target=rpc.Compare.MOD, mod_revision=revision)
            request.failure.add().request_range.key = self._key(key)
        check_counts(expect, ops)
        size, group = 0, request.success
        for number, op in enumerate(ops):
            # etcd takes 128 operations in one list, but counts a nested transaction as one.
            if len(ops) > GROUP_OPS and not number % GROUP_OPS:
                group = request.success.add().request_txn.success
            if isinstance(op, Put):
                put = group.add().request_put
                put.key, put.value, put.lease = self._key(op.key), op.value, op.lease
                size += len(op.value)
            else:
                delete = group.add().request_delete_range
                delete.key, delete.range_end = self._key(op.key), self._key(op.end) if op.end else b""
                size += SMALL_REQUEST_BYTES if op.end else 0
        response = await self._call(
            lambda member, **call: member.kv.Txn(request, **call),
            CALL_SECONDS if size < SMALL_REQUEST_BYTES else SLOW_SECONDS,
            once=True,
        )
        if response.succeeded:
            self._full = self._full and not any(isinstance(op, Put) for op in ops)
            return Outcome(True, response.header.revision, {})
        current = self._items([kv for read in response.responses for kv in read.response_range.kvs])
        return Outcome(False, response.header.revision, {item.key: item for item in current})

    async def watch(self, prefix: str, after: int) -> AsyncGenerator[list[Item], None]:
        # Reading at `after` first refuses a future revision, on which a watch would stay silent, and one just
        # before a compaction, whose deletions some releases drop. It also renews the login.
        check = rpc.RangeRequest(key=self._key(prefix), revision=after, count_only=True)

        async def choose(member: Member, **call: Any) -> Member:
            await member.kv.Range(check, **call)
            return member

        member = await self._call(choose)
        create = rpc.WatchCreateRequest(
            key=self._key(prefix),
            range_end=self._key(keys.end_of(prefix)),
            start_revision=after + 1,
            fragment=True,
        )
        stream = member.watch.Watch(metadata=member.metadata)
        try:
            with self._members.guard(member, stream.cancel):
                await stream.write(rpc.WatchRequest(create_request=create))
                held: list[Item] = []
                while (response := await stream.read()) is not grpc.aio.EOF:
                    if response.compact_revision:
                        raise Compacted
                    if response.canceled:
                        break
                    changes = held + self._changes(response.events)
                    whole = len(changes)
                    # The last revision of a fragment may go on in the next.
                    while response.fragment and whole and changes[whole - 1].revision == changes[-1].revision:
                        whole -= 1
                    held = changes[whole:]
                    if whole:
                        yield changes[:whole]
        except (grpc.aio.AioRpcError, grpc.aio.UsageError, asyncio.InvalidStateError):
            pass
        except asyncio.CancelledError:
            # gRPC reports a stream that the guard has cancelled as if the task had been.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            stream.cancel()
        raise Unavailable(f"the watch on etcd at {member.url} has ended", reason="STORE_UNAVAILABLE")

    async def grant(self, ttl: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=ttl)
        return int((await self._call(lambda member, **call: member.lease.LeaseGrant(request, **call))).ID)

    async def renew(self, lease: int) -> bool:
        async def keep_alive(member: Member, **call: Any) -> bool:
            stream = member.lease.LeaseKeepAlive(iter([rpc.LeaseKeepAliveRequest(ID=lease)]), **call)
            answers = [response.TTL > 0 async for response in stream]
            if not answers:
                raise Unavailable(f"{member.url}: no answer to a renewal")
            return bool(answers[0])

        return bool(await self._call(keep_alive, RENEW_SECONDS))

    async def revoke(self, lease: int) -> None:
        request = rpc.LeaseRevokeRequest(ID=lease)
        with suppress(LeaseGone):
            await self._call(lambda member, **call: member.lease.LeaseRevoke(request, **call))

    async def compact(self, revision: int, *, wait: bool = False) -> None:
        request = rpc.CompactionRequest(revision=revision, physical=wait)
        with suppress(Compacted):
            await self._call(
                lambda member, **call: member.kv.Compact(request, **call),
                DEFRAGMENT_SECONDS if wait else SLOW_SECONDS,
            )

    async def usage(self) -> Usage:
        try:
            status = await self._call(_status)
        except _Refused:  # Some releases tell only their root user.
            return Usage(0, 0, await self._known_quota() or DEFAULT_QUOTA, self._full)
        full = any("NOSPACE" in alarm for alarm in status.errors)
        return Usage(status.dbSize, status.dbSizeInUse, await self._known_quota() or DEFAULT_QUOTA, full)

    async def reclaim(self) -> bool:
        try:
            return not (await self.usage()).full or await self._reclaim()
        except TickwellError as error:
            log.warning("cannot free space in etcd: %s", error)
            return False

    async def close(self) -> None:
        await self._members.close()

    async def _reclaim(self) -> bool:
        revision = (await self.range(keys.CLUSTER)).revision
        # Defragmenting stops a member for a while, so it is not repeated until something has been deleted.
        if revision != self._defragmented_at:
            await self.compact(revision, wait=True)
            for member in self._members.all:
                await self._defragment(member)
            self._defragmented_at = revision
        self._quota = (self._quota[0], -QUOTA_SECONDS)
        usage = await self.usage()
        if await self._known_quota() and usage.size + MAX_REQUEST_BYTES > usage.quota:
            return False
        for alarm in (await self._alarm(action=rpc.AlarmRequest.GET)).alarms:
            if alarm.alarm == rpc.NOSPACE:
                await self._alarm(
                    action=rpc.AlarmRequest.DEACTIVATE, memberID=alarm.memberID, alarm=rpc.NOSPACE
                )
        log.warning("etcd was full; it has been compacted and defragmented, and takes writes again")
        return True

    async def _defragment(self, member: Member) -> None:
        def send(member: Member, **call: Any) -> Any:
            return member.maintenance.Defragment(rpc.DefragmentRequest(), **call)

        try:
            # A member answers no probe while it defragments, so it is asked before and then trusted.
            await member.call(self._members.probe, CALL_SECONDS)
            await member.call(send, DEFRAGMENT_SECONDS)
        except grpc.aio.AioRpcError as error:
            log.warning(
                "cannot defragment etcd at %s (%s): run `etcdctl defrag`", member.url, cause_of(error)
            )

    async def _alarm(self, **fields: int) -> Any:
        request = rpc.AlarmRequest(**fields)
        return await self._call(lambda member, **call: member.maintenance.Alarm(request, **call))

    async def _known_quota(self) -> int:
        quota, read_at = self._quota
        if not self._told_quota and time.monotonic() - read_at >= QUOTA_SECONDS:
            quota = await asyncio.to_thread(self._members.current.read_quota) or quota
            self._quota = (quota, time.monotonic())
        return self._told_quota or quota

    async def _call(self, send: Send, timeout: float = CALL_SECONDS, *, once: bool = False) -> Any:
        try:
            return await self._members.call(send, timeout, once=once)
        except grpc.aio.UsageError:
            raise Unavailable("the store has been closed", reason="STORE_UNAVAILABLE") from None
        except grpc.aio.AioRpcError as error:
            refusal = _translate(error)
            self._full = self._full or isinstance(refusal, StoreFull)
            raise refusal from None

    def _key(self, key: str) -> bytes:
        return self._prefix + key.encode()

    def _items(self, kvs: Any) -> list[Item]:
        skip = len(self._prefix)
        return [Item(kv.key[skip:].decode(errors="replace"), kv.value, kv.mod_revision) for kv in kvs]

    def _changes(self, events: Any) -> list[Item]:
        items = self._items([event.kv for event in events])
        return [
            item._replace(value=None) if event.type == rpc.Event.DELETE else item
            for event, item in zip(events, items, strict=True)
        ]


def _status(member: Member, **call: Any) -> Any:
    return member.maintenance.Status(rpc.StatusRequest(), **call)


def _translate(error: grpc.aio.AioRpcError) -> Exception:
    """etcd gives one code to several errors, so its own clients tell them apart by their text too."""
    cause = cause_of(error)
    if error.code() is grpc.StatusCode.OUT_OF_RANGE:
        return Compacted()
    if "lease not found" in cause:
        return LeaseGone()
    if "space exceeded" in cause:
        return StoreFull(
            "etcd is full: compact and defragment it, or raise its --quota-backend-bytes, "
            "then run `etcdctl alarm disarm`",
            reason="STORE_FULL",
        )
    if "too many requests" in cause:
        return Unavailable("etcd is overloaded: try again", reason="STORE_UNAVAILABLE")
    if "Received message larger than max" in cause:
        return _PageTooLarge("a read from etcd is too large: read it in pages")
    if "too many operations" in cause or "too large" in cause or "larger than max" in cause:
        return LimitExceeded(
            f"etcd refused a write ({cause}): keep its request limits at their defaults or above"
        )
    if "duplicate key" in cause:
        return InvalidArgument("a transaction writes one key twice")
    return _Refused(
        f"etcd refused access ({cause}): check --etcd-user and --etcd-password, or --etcd-cert, "
        "and that this user may read and write everything under --prefix",
        reason="STORE_REFUSED",
    )
