"""The definitions in memory: a sink for the mirror of keys.DEFINITIONS.

- `revision` is that of the version key. The version is the last key of its transaction, so the catalog holds
  all of every transaction up to `revision`.
- The writer hands over its own transactions as they land, and their echo from the watch is passed over.
- A record that cannot be read counts as absent, and is named in `unreadable` until it is replaced or deleted.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Any

from google.protobuf.message import DecodeError

from tickwell.broker.job_index import JobIndex
from tickwell.broker.rounds import Rounds
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredCalendar, StoredJob, Version
from tickwell.model.errors import NotFound, Unavailable
from tickwell.store import keys
from tickwell.store.base import Item, Store
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Alerts

log = logging.getLogger(__name__)

# Called with the whole store key (keys.JOBS + "APP/NAME", keys.FLOWS + name, ...) and the old and new value,
# or None for none: a StoredJob, StoredApp, Calendar, Channel or Flow, or True for a drain.
Listener = Callable[[str, Any, Any], None]

_CATCH_UP_SECONDS = 30
_JOB_KEY_START = len(keys.JOBS)
_DECODERS: dict[str, Callable[[bytes], Any]] = {
    keys.APPS: StoredApp.FromString,
    keys.CALENDARS: lambda value: StoredCalendar.FromString(value).calendar,
    keys.CHANNELS: Channel.FromString,
    keys.FLOWS: Flow.FromString,
    keys.DRAINED: lambda _: True,
}


def no_such_job(key: str, field: str = "job") -> NotFound:
    return NotFound(
        f"there is no job {key}; `tickwell job list` shows those that exist",
        reason="JOB_NOT_FOUND",
        field=field,
    )


class Catalog:
    """Messages that it hands out are shared, except jobs: read them, and copy before changing one."""

    def __init__(self, store: Store) -> None:
        self.jobs = JobIndex()
        self.apps: dict[str, StoredApp] = {}
        self.calendars: dict[str, Calendar] = {}
        self.channels: dict[str, Channel] = {}
        self.flows: dict[str, Flow] = {}
        self.drained: set[str] = set()
        self.others: dict[str, Item] = {}  # every definition but the jobs, as stored, by store key
        self.unreadable: dict[str, str] = {}  # store key -> why
        self.listeners: list[Listener] = []
        self.revision = 0
        self.next_uid = 1
        self._store = store
        self._tables: dict[str, dict[str, Any]] = {
            keys.APPS: self.apps,
            keys.CALENDARS: self.calendars,
            keys.CHANNELS: self.channels,
            keys.FLOWS: self.flows,
            keys.DRAINED: {},
        }
        self._unseen: set[str] | None = set()  # while listing: the store keys that may be gone
        self._listed_revision = 0
        self._advanced = asyncio.Event()
        self._freshen = Rounds(self._reach_current)

    @property
    def job_count(self) -> int:
        return len(self.jobs.encoded)

    def job(self, key: str) -> StoredJob | None:
        encoded = self.jobs.encoded.get(key)
        return None if encoded is None else StoredJob.FromString(encoded)

    def key_of(self, uid: int) -> str | None:
        return self.jobs.by_uid.get(uid)

    def app(self, name: str) -> StoredApp | None:
        return self.apps.get(name)

    def zone_of(self, stored: StoredJob) -> str:
        app = self.apps.get(stored.job.app)
        return stored.job.timezone or (app.app.timezone if app else "") or "UTC"

    def alerts_of(self, stored: StoredJob) -> Alerts:
        """The job's own alerts, else its app's, with `enabled` filled in. An empty `on` means every kind."""
        app = self.apps.get(stored.job.app)
        stated = stored.job.alerts if stored.job.HasField("alerts") or app is None else app.app.alerts
        enabled = stated.enabled if stated.HasField("enabled") else bool(stated.notify)
        return Alerts(enabled=enabled, notify=stated.notify, on=stated.on)

    async def ready(self) -> None:
        """Returns once a whole list is in."""
        while self._unseen is not None:
            await self._advanced.wait()

    async def fresh(self) -> None:
        """Returns once the catalog has every write that any broker had acknowledged before this call."""
        await self._freshen.next()

    async def reach(self, revision: int) -> None:
        """Returns once the catalog has the transaction that wrote the version key at this revision."""
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                while self.revision < revision or self._unseen is not None:
                    await self._advanced.wait()
        except TimeoutError:
            raise Unavailable(
                "the broker is still loading its definitions; try again shortly", reason="BROKER_LOADING"
            ) from None

    async def _reach_current(self) -> None:
        page = await self._store.range(keys.VERSION)
        await self.reach(page.items[0].revision if page.items else 0)

    def adopt(self, follows: int, items: list[Item]) -> None:
        """Takes a transaction ahead of the watch, if it is the very next one."""
        if self._unseen is None and self.revision == follows:
            self.apply(items)

    def begin(self) -> None:
        self._unseen = {keys.JOBS + key for key in self.jobs.encoded}.union(self.others, self.unreadable)
        self._listed_revision = 0

    def apply(self, items: Iterable[Item]) -> None:
        unseen, known = self._unseen, self.revision
        for item in items:
            if unseen is None:
                if item.revision <= known:
                    continue
            elif unseen:
                unseen.discard(item.key)
            self._take(item)

    def listed(self, revision: int) -> None:
        for key in self._unseen or ():
            self._take(Item(key, None, revision))
        self._unseen = None
        self._advance(self._listed_revision)

    def _advance(self, revision: int) -> None:
        self.revision = revision
        self._advanced.set()
        self._advanced = asyncio.Event()

    def _take(self, item: Item) -> None:
        if self.unreadable:
            self.unreadable.pop(item.key, None)
        if item.key.startswith(keys.JOBS):
            self._take_job(item)
        elif item.key == keys.VERSION:
            self._take_version(item)
        else:
            self._take_other(item)

    def _take_version(self, item: Item) -> None:
        if version := self._decode(item, Version.FromString):
            self.next_uid = max(self.next_uid, version.next_uid)
        revision = 0 if item.value is None else item.revision
        if self._unseen is None:
            self._advance(revision)
        else:
            self._listed_revision = revision

    def _take_job(self, item: Item) -> None:
        key = item.key[_JOB_KEY_START:]
        before = self.jobs.encoded.get(key)
        if before == item.value:
            return
        old = None if before is None else StoredJob.FromString(before)
        new: StoredJob | None = self._decode(item, StoredJob.FromString)
        if new is not None:
            job, uid = new.job, new.uid
            if not uid or not new.sub_app or key != f"{job.app}/{job.name}":
                self._isolate(item.key, "it is not the record of a job of that name")
                new = None
            elif (rival := self.jobs.by_uid.get(uid, key)) != key and not self._evict(rival, item.revision):
                self._isolate(item.key, f"its uid is that of {rival}")
                new = None
            elif uid >= self.next_uid:
                self.next_uid = uid + 1
        self.jobs.replace(key, old, new, item.value or b"")
        if self.listeners and (old is not None or new is not None):
            self._tell(item.key, old, new)

    def _evict(self, key: str, revision: int) -> bool:
        """Drops a job that a new list has not confirmed. If it still exists, the list brings it back."""
        if not self._unseen or keys.JOBS + key not in self._unseen:
            return False
        self._take_job(Item(keys.JOBS + key, None, revision))
        return True

    def _take_other(self, item: Item) -> None:
        name = item.key.rpartition("/")[2]
        prefix = item.key.removesuffix(name)
        if prefix not in _DECODERS or self.others.get(item.key) == item:
            return
        table = self._tables[prefix]
        old, new = table.pop(name, None), self._decode(item, _DECODERS[prefix])
        self.others.pop(item.key, None)
        if new is not None:
            table[name], self.others[item.key] = new, item
        if prefix == keys.DRAINED:
            (self.drained.add if new else self.drained.discard)(name)
        if old is not None or new is not None:
            self._tell(item.key, old, new)

    def _decode(self, item: Item, decoder: Callable[[bytes], Any]) -> Any:
        try:
            return None if item.value is None else decoder(item.value)
        except DecodeError:
            self._isolate(item.key, "it cannot be decoded")
            return None

    def _isolate(self, key: str, why: str) -> None:
        self.unreadable[key] = why
        log.error("passing over the stored record %s: %s", key, why)

    def _tell(self, key: str, old: object, new: object) -> None:
        for listener in self.listeners:
            try:
                listener(key, old, new)
            except Exception:
                # One listener's fault must not leave the catalog with half a transaction.
                log.exception("a listener failed on the change of %s", key)
