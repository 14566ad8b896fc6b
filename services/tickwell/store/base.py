"""The narrow store that everything above stands on. etcd and the embedded store both implement it.

Keys are text, relative to the cluster's prefix. A call that gets no answer raises `Unavailable`, and a write
may then still land. A write to a full store raises `StoreFull`; etcd may have applied the very write that
filled it, so that outcome is unknown too. Early 3.4 releases refuse even a transaction that only deletes.
"""

from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple, Protocol

from tickwell.model.errors import LimitExceeded

MAX_OPS = 512
MAX_COMPARES = 64
MAX_REQUEST_BYTES = 1536 * 1024
MAX_PAGE_BYTES = 64 * 1024 * 1024
DEFAULT_QUOTA = 2 * 1024**3


class StoreFull(LimitExceeded):
    pass


class Compacted(Exception):
    """The revision asked for is gone, or lies in the future of a store that was restored. List again."""


class LeaseGone(Exception):
    """A put named a lease that has expired."""


class Item(NamedTuple):
    """A key as read, or a change to it. `value` is None only in a watch, for a deletion."""

    key: str
    value: bytes | None
    revision: int


class Page(NamedTuple):
    items: list[Item]
    revision: int
    more: bool


class Put(NamedTuple):
    key: str
    value: bytes
    lease: int = 0


class Delete(NamedTuple):
    """One key, or with `end` every key from `key` up to but not including it."""

    key: str
    end: str = ""


class Outcome(NamedTuple):
    succeeded: bool
    revision: int
    # If it did not succeed: those of the compared keys that exist, as they were at that instant.
    current: dict[str, Item]


class Usage(NamedTuple):
    size: int
    in_use: int
    quota: int
    full: bool


def check_counts(expect: dict[str, int], ops: Sequence[Put | Delete]) -> None:
    if len(ops) > MAX_OPS or len(expect) > MAX_COMPARES:
        raise LimitExceeded(
            f"a transaction has over {MAX_OPS} operations or {MAX_COMPARES} compares: split it"
        )


class Store(Protocol):
    kind: str  # "etcd" or "embedded"

    async def range(self, start: str, end: str = "", *, limit: int = 0, revision: int = 0) -> Page:
        """Reads one key, or those from `start` up to `end`, in order. Linearizable.

        A page that would be too large holds fewer than `limit` items, and says `more`.
        """

    async def txn(self, expect: dict[str, int], ops: Sequence[Put | Delete] = ()) -> Outcome:
        """Applies `ops` at one revision if each key was last written at the revision given (0: is absent).

        It is sent once. Whether to send it again after `Unavailable` is the caller's decision.
        """

    def watch(self, prefix: str, after: int) -> AsyncGenerator[list[Item], None]:
        """Yields every change past a revision, in order, never splitting one revision over two lists."""

    async def grant(self, ttl: int) -> int:
        """Makes a lease of `ttl` seconds."""

    async def renew(self, lease: int) -> bool:
        """False if the lease is gone."""

    async def revoke(self, lease: int) -> None:
        """Ends a lease and deletes its keys. One that is gone already is no error."""

    async def compact(self, revision: int) -> None:
        """Forgets superseded values up to a revision. One that is compacted already is no error."""

    async def usage(self) -> Usage: ...

    async def reclaim(self) -> bool:
        """Tries to make a full store writable again (compact, defragment, clear the alarm)."""

    async def close(self) -> None: ...
