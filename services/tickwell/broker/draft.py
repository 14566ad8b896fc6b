"""The catalog as it would be after some changes. Decisions read it and stage their writes in it."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from google.protobuf.message import Message

from tickwell.broker.catalog import Catalog
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredJob
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded
from tickwell.store import keys

M = TypeVar("M", bound=Message)


class Draft:
    """A decision raises before it stages anything, and stages at most two keys."""

    def __init__(self, catalog: Catalog, now: int) -> None:
        self.catalog = catalog
        self.now = now
        self.next_uid = catalog.next_uid
        self.job_count = catalog.job_count
        self.staged: dict[str, bytes | None] = {}  # by store key; None deletes
        self.size = 0
        self.flow_references: dict[str, str] | None = None  # a memo, dropped when a flow is staged
        self._apps: dict[str, StoredApp | None] = {}
        self._added: Counter[str] = Counter()  # by app, and by prefix for what is not a job
        self._placed: Counter[tuple[str, int]] = Counter()
        self._full_below: dict[str, int] = {}

    def encoded_job(self, key: str) -> bytes | None:
        return self.staged.get(keys.JOBS + key, self.catalog.jobs.encoded.get(key))

    def job(self, key: str) -> StoredJob | None:
        encoded = self.encoded_job(key)
        return None if encoded is None else StoredJob.FromString(encoded)

    def app(self, name: str) -> StoredApp | None:
        if name not in self._apps:
            self._apps[name] = self.get(keys.APPS + name, StoredApp)
        return self._apps[name]

    def encoded(self, key: str) -> bytes | None:
        """A definition other than a job, by store key."""
        item = self.catalog.others.get(key)
        return self.staged.get(key, item.value if item else None)

    def get(self, key: str, kind: type[M]) -> M | None:
        encoded = self.encoded(key)
        return None if encoded is None else kind.FromString(encoded)

    def staged_under(self, prefix: str, kind: type[M]) -> Iterator[M]:
        for key, value in self.staged.items():
            if value is not None and key.startswith(prefix):
                yield kind.FromString(value)

    def count(self, prefix: str) -> int:
        """How many apps, calendars, channels or flows there are."""
        catalog = self.catalog
        sizes = {
            keys.APPS: len(catalog.apps),
            keys.CALENDARS: len(catalog.calendars),
            keys.CHANNELS: len(catalog.channels),
            keys.FLOWS: len(catalog.flows),
        }
        return sizes[prefix] + self._added[prefix]

    def jobs_in(self, app: str) -> int:
        jobs = self.catalog.jobs.apps.get(app)
        return (jobs.count if jobs else 0) + self._added[app]

    def sub_app_with_room(self, app: str, size: int) -> tuple[int, bool]:
        """The lowest sub-app with room, and whether it lies past all that the app has."""
        jobs = self.catalog.jobs.apps.get(app)
        held = jobs.sub_apps if jobs else {}
        number = self._full_below.get(app) or (jobs.first_with_room(size) if jobs else 1)
        while (taken := len(held.get(number, ())) + self._placed[app, number]) >= size:
            number += 1
        self._full_below[app] = number
        return number, not taken and number > max(held, default=1)

    def put_job(self, key: str, stored: StoredJob, *, new: bool) -> None:
        encoded = self.staged[keys.JOBS + key] = stored.SerializeToString(deterministic=True)
        self.size += len(encoded)
        if new:
            self.next_uid += 1
            self._count(stored, 1)

    def delete_job(self, key: str, stored: StoredJob | None) -> None:
        """`stored` is None for a record that cannot be read."""
        self.staged[keys.JOBS + key] = None
        if stored is not None:
            self._count(stored, -1)
            self._full_below[stored.job.app] = 1

    def put(self, key: str, value: Message | bytes) -> None:
        """Stages a definition other than a job, unless it is stored already."""
        encoded = value if isinstance(value, bytes) else value.SerializeToString(deterministic=True)
        if len(encoded) > limits.DEFINITION_BYTES:
            raise LimitExceeded(
                f"it takes {len(encoded):,} bytes and the limit is {limits.DEFINITION_BYTES:,}; shorten it",
                reason="DEFINITION_TOO_LARGE",
            )
        if encoded != self.encoded(key):
            self._stage(key, encoded)
            self.size += len(encoded)

    def delete(self, key: str) -> None:
        if self.encoded(key) is not None or key in self.catalog.unreadable:
            self._stage(key, None)

    def _stage(self, key: str, value: bytes | None) -> None:
        name = key.rpartition("/")[2]
        self._added[key.removesuffix(name)] += (value is not None) - (self.encoded(key) is not None)
        self.staged[key] = value
        if key.startswith(keys.FLOWS):
            self.flow_references = None
        if key.startswith(keys.APPS) and self._apps.pop(name, None) is not None and name in self._full_below:
            self._full_below[name] = 1  # its sub-apps may have grown

    def _count(self, stored: StoredJob, change: int) -> None:
        app = stored.job.app
        self.job_count += change
        self._added[app] += change
        self._placed[app, stored.sub_app] += change
