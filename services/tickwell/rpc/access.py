"""Tokens, and who is calling. The store holds only a hash of each secret."""

import asyncio
import base64
import hashlib
import logging
import re
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from tickwell.internal.v1.stored_pb2 import StoredToken
from tickwell.model import limits
from tickwell.model.errors import PermissionDenied, TickwellError, Unauthenticated, Unavailable
from tickwell.rpc.tasks import first
from tickwell.store import keys
from tickwell.store.base import Item, Store
from tickwell.store.mirror import Mirror
from tickwell.v1.token_pb2 import Role, Token

log = logging.getLogger(__name__)

# A secret carries its token's name, so that one not seen yet costs a single read.
_SECRET = re.compile(r"tw_([A-Z2-7]{2,1024})_[0-9a-f]{48}", re.IGNORECASE | re.ASCII)
_LOOKUPS_AT_ONCE = 4
_MISS_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    role: Role.ValueType
    apps: frozenset[str] = frozenset()  # empty means all
    digest: bytes = field(default=b"", repr=False)
    revision: int = 0  # of its token in the store

    def sees(self, app: str) -> bool:
        return not self.apps or app in self.apps

    def require(self, app: str) -> None:
        if not self.sees(app):
            raise PermissionDenied(
                f"token {self.name} is limited to {', '.join(sorted(self.apps))}: "
                f"use one that covers the app {app}",
                reason="APP_NOT_COVERED",
            )


current_caller: ContextVar[Caller] = ContextVar("caller")


def caller() -> Caller:
    """Who made the gRPC call that is being served."""
    return current_caller.get()


def new_token(token: Token) -> tuple[str, StoredToken]:
    """Makes a secret, and the record to store under `keys.TOKENS + token.name`."""
    name = base64.b32encode(token.name.encode()).decode().rstrip("=").lower()
    secret = f"tw_{name}_{secrets.token_hex(24)}"
    stored = StoredToken(token=token, digest=_digest(secret))
    if not token.HasField("created_at"):
        stored.token.created_at.GetCurrentTime()
    return secret, stored


def secret_in(authorization: str) -> str:
    """Of a header that says `Bearer SECRET`, else nothing."""
    scheme, _, secret = authorization.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


def unknown_token() -> Unauthenticated:
    return Unauthenticated(
        "the token is unknown or has been revoked: ask an admin to run `tickwell token create`",
        reason="BAD_TOKEN",
    )


class Tokens:
    """Every token, kept in memory so that a call costs one hash, and works while the store is down."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._mirror = Mirror(store, keys.TOKENS)
        self._checked: dict[bytes, tuple[Item, Caller]] = {}
        self._streams: dict[Callable[[], object], Caller] = {}
        self._lookups = asyncio.Semaphore(_LOOKUPS_AT_ONCE)
        self._waiting = 0

    async def run(self) -> None:
        await first(self._end_revoked_streams(), self._mirror.run())

    async def _end_revoked_streams(self) -> None:
        while True:
            await self._mirror.changed()
            self._checked.clear()
            for end, holder in list(self._streams.items()):
                if self._revoked(holder):
                    del self._streams[end]
                    end()

    async def ready(self) -> None:
        await self._mirror.ready()

    async def reached(self, revision: int) -> None:
        """Returns once this process acts on the write to a token that was made at `revision`."""
        await self._mirror.reached(revision)

    def named(self, name: str) -> Token | None:
        item = self._mirror.items.get(keys.TOKENS + name)
        return stored.token if item and (stored := _decode(item)) else None

    async def authenticate(self, secret: str) -> Caller:
        digest = _digest(secret)
        if (checked := self._checked.get(digest)) and self._mirror.items.get(checked[0].key) is checked[0]:
            return checked[1]
        key = _key_of(secret)
        if (item := self._mirror.items.get(key)) and (found := _caller_of(item, digest)):
            self._checked[digest] = (item, found)
            return found
        return await self._look_up(key, digest)

    @contextmanager
    def watching(self, holder: Caller, end: Callable[[], object]) -> Iterator[None]:
        """Calls `end` if the token is revoked during the block."""
        if self._revoked(holder):
            raise unknown_token()
        self._streams[end] = holder
        try:
            yield
        finally:
            self._streams.pop(end, None)

    def _revoked(self, holder: Caller) -> bool:
        item = self._mirror.items.get(keys.TOKENS + holder.name)
        if self._mirror.revision < holder.revision or (item and item.revision == holder.revision):
            return False
        return not (item and _caller_of(item, holder.digest))

    async def _look_up(self, key: str, digest: bytes) -> Caller:
        """Finds a token that was made a moment ago. Wrong ones cannot flood the store through this."""
        if self._waiting >= limits.TOKEN_LOOKUPS:
            raise Unavailable("too many unknown tokens are being checked: try again", reason="TOKEN_LOOKUPS")
        self._waiting += 1
        try:
            async with self._lookups:
                for item in (await self._store.range(key)).items:
                    if found := _caller_of(item, digest):
                        return found
                await asyncio.sleep(_MISS_SECONDS)
        except TickwellError:
            raise Unavailable(
                "the token is not known here, and the store does not answer: try again",
                reason="STORE_UNAVAILABLE",
            ) from None
        finally:
            self._waiting -= 1
        raise unknown_token()


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _key_of(secret: str) -> str:
    if match := _SECRET.fullmatch(secret):
        try:
            return (
                keys.TOKENS + base64.b32decode(match[1] + "=" * (-len(match[1]) % 8), casefold=True).decode()
            )
        except ValueError:
            pass
    raise unknown_token()


def _decode(item: Item) -> StoredToken | None:
    try:
        return StoredToken.FromString(item.value or b"")
    except DecodeError:
        log.error("the stored token %s cannot be read: revoke it and make another", item.key)
        return None


def _caller_of(item: Item, digest: bytes) -> Caller | None:
    stored = _decode(item)
    if stored is None or not secrets.compare_digest(stored.digest, digest):
        return None
    return Caller(stored.token.name, stored.token.role, frozenset(stored.token.apps), digest, item.revision)
