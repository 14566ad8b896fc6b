"""This broker's posts, and the writing of their state to the store.

- One broker judges a server: the one that its stored state names. Every write compares that key's revision,
  so a broker that has been superseded can write nothing, and drops the post when it finds out.
- An unknown outcome needs no settling. If the next write's compare fails on a state that names this broker,
  the earlier write landed, and the post's state includes all that it held.
- Only changes are written, many servers to a transaction, so an idle cluster writes nothing.
"""

import asyncio
import logging
from collections.abc import Callable

from tickwell.broker.balancer.post import Post
from tickwell.broker.balancer.roster import Record, Roster
from tickwell.internal.v1.directory_pb2 import ServerState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.model.errors import Unavailable
from tickwell.store import keys
from tickwell.store.base import MAX_COMPARES, MAX_OPS, Delete, Item, Put, Store, StoreFull

log = logging.getLogger(__name__)

# One more post of the largest size still fits a request.
_FULL_BYTES = 384 * 1024
_PACE_SECONDS = 0.02


class Ledger:
    def __init__(
        self, store: Store, roster: Roster, instance: str, on_stored: Callable[[Post], None]
    ) -> None:
        self.posts: dict[str, Post] = {}
        self._store = store
        self._roster = roster
        self._instance = instance
        self._on_stored = on_stored
        self._dirty: dict[str, Post] = {}
        self._wake = asyncio.Event()

    def record(self, name: str) -> Record | None:
        """The latest that this broker knows, stored yet or not."""
        if post := self.posts.get(name):
            return Record(post.state, post.revision)
        return self._roster.records.get(name)

    def hello(self, name: str) -> Hello:
        return self.posts[name].hello if name in self.posts else self._roster.hello(name)

    def names(self) -> set[str]:
        return self._roster.records.keys() | self.posts.keys()

    def claim(self, name: str) -> Post:
        if name not in self.posts:
            record = self._roster.records.get(name, Record(ServerState(), 0))
            self.posts[name] = Post(self._roster.hello(name), record, self._instance)
        self.save(self.posts[name])
        return self.posts[name]

    def save(self, post: Post) -> None:
        if self.posts.get(post.name) is post:
            self._dirty[post.name] = post
            self._wake.set()

    def is_superseded(self, post: Post) -> bool:
        record = self._roster.records.get(post.name)
        return bool(record and record.revision > post.revision and record.state.broker != self._instance)

    def drop(self, post: Post) -> None:
        if self.posts.get(post.name) is post:
            del self.posts[post.name]
            self._dirty.pop(post.name, None)
        if post.link:
            post.link.end(Unavailable(f"another broker has taken {post.name}; join again", reason="MOVED"))
        post.claimed.set()

    async def run(self) -> None:
        failing = False
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._dirty:
                try:
                    await self._commit()
                    failing = False
                except (Unavailable, StoreFull) as error:
                    if not failing:
                        log.warning("the state of servers and flows cannot be stored for now: %s", error)
                    failing = True
                await asyncio.sleep(0.5 if failing else _PACE_SECONDS)

    async def _commit(self) -> None:
        batch: list[tuple[Post, Hello, bytes | None]] = []
        ops: list[Put | Delete] = []
        size = 0
        while (
            self._dirty and len(ops) + 2 <= MAX_OPS and size < _FULL_BYTES and len(batch) < MAX_COMPARES - 1
        ):
            post = self._dirty.pop(next(iter(self._dirty)))
            state = None if post.forgotten else post.state.SerializeToString()
            batch.append((post, post.hello, state))
            if state is None:
                ops += [Delete(keys.SERVERS + post.name), Delete(keys.HELLOS + post.name)]
                continue
            ops.append(Put(keys.SERVERS + post.name, state))
            size += len(state)
            if post.hello != post.stored_hello:
                ops.append(Put(keys.HELLOS + post.name, post.hello.SerializeToString()))
                size += post.hello.ByteSize()
        try:
            outcome = await self._store.txn({keys.SERVERS + p.name: p.revision for p, _, _ in batch}, ops)
        except (Unavailable, StoreFull):
            for post, _, _ in batch:
                self.save(post)
            raise
        for post, hello, state in batch:
            if outcome.succeeded:
                self._landed(post, hello, state, outcome.revision)
            else:
                self._refused(post, outcome.current.get(keys.SERVERS + post.name))

    def _landed(self, post: Post, hello: Hello, state: bytes | None, revision: int) -> None:
        if state is not None:
            post.stored, post.stored_hello, post.revision = ServerState.FromString(state), hello, revision
            post.claimed.set()
            self._on_stored(post)
        elif post.forgotten:
            self.drop(post)
        else:  # its agent came back meanwhile
            post.stored_hello, post.revision = None, 0

    def _refused(self, post: Post, item: Item | None) -> None:
        if item is None:
            post.stored_hello, post.revision = None, 0
        elif item.revision != post.revision:
            if ServerState.FromString(item.value or b"").broker != self._instance:
                self.drop(post)
                return
            post.stored_hello, post.revision = None, item.revision
        self.save(post)
