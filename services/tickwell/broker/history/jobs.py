"""What history needs to know of a job by its uid. The archiver's thread reads it too."""

from collections import OrderedDict, deque
from functools import cache
from typing import Any

from tickwell.broker.catalog import Catalog
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import times
from tickwell.model.errors import InvalidArgument
from tickwell.store import keys

_DELETED = 100_000
_REZONED = 10_000


def app_of(job: str) -> str:
    return job.partition("/")[0]


class Jobs:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # The uids of jobs whose zone has changed, for the archiver to take. 0 stands for every job.
        self.rezoned: deque[int] = deque()
        # A job may be deleted before the first of its runs is archived.
        self._deleted: OrderedDict[int, str] = OrderedDict()
        catalog.listeners.append(self._changed)

    def name(self, uid: int) -> str | None:
        return self.catalog.key_of(uid) or self._deleted.get(uid)

    def stored(self, uid: int) -> StoredJob | None:
        key = self.catalog.key_of(uid)
        return None if key is None else self.catalog.job(key)

    def zone(self, uid: int) -> str:
        stored = self.stored(uid)
        return "UTC" if stored is None else _usable(self.catalog.zone_of(stored))

    async def reach(self, uid: int) -> None:
        """Returns once a job up to this uid is unknown only if it has been deleted."""
        await self.catalog.ready()
        if uid >= self.catalog.next_uid:
            await self.catalog.fresh()

    def _changed(self, key: str, old: Any, new: Any) -> None:
        if old is None:
            return
        if key.startswith(keys.JOBS):
            if new is None or new.uid != old.uid:
                self._deleted[old.uid] = key.removeprefix(keys.JOBS)
                if len(self._deleted) > _DELETED:
                    self._deleted.popitem(last=False)
            elif new.job.timezone != old.job.timezone:
                self._rezone(old.uid)
        elif key.startswith(keys.APPS) and new is not None and new.app.timezone != old.app.timezone:
            self._rezone(0)

    def _rezone(self, uid: int) -> None:
        if len(self.rezoned) < _REZONED:
            self.rezoned.append(uid)
        elif len(self.rezoned) == _REZONED:
            self.rezoned.append(0)


@cache
def _usable(zone: str) -> str:
    """One job's zone that this host's tzdata lacks must not stop the counting of all."""
    try:
        times.zone(zone)
    except InvalidArgument:
        return "UTC"
    return zone
