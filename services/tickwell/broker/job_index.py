"""Every job as its encoded bytes, with the small indexes that spare a search from decoding them."""

from collections.abc import Iterator, Mapping

from sortedcontainers import SortedDict, SortedList

from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.store.keys import end_of
from tickwell.v1.job_pb2 import Job

Groups = dict[str, set[str]]


class AppJobs:
    """The jobs of one app, by sub-app. Only sub-apps that hold a job are present."""

    __slots__ = ("_full_below", "_size", "count", "needs", "sub_apps")

    def __init__(self) -> None:
        self.count = 0
        self.needs = {"shell": 0, "http": 0}  # how many of its jobs need each allowance
        self.sub_apps: dict[int, set[str]] = {}
        # Every sub-app below `_full_below` holds at least `_size` jobs.
        self._size = 0
        self._full_below = 1

    def first_with_room(self, size: int) -> int:
        number = self._full_below if size <= self._size else 1
        while len(self.sub_apps.get(number, ())) >= size:
            number += 1
        self._size, self._full_below = size, number
        return number

    def add(self, key: str, sub_app: int) -> None:
        self.count += 1
        members = self.sub_apps.get(sub_app)
        if members is None:
            members = self.sub_apps[sub_app] = set()
        members.add(key)

    def remove(self, key: str, sub_app: int) -> None:
        self.count -= 1
        self.sub_apps[sub_app].remove(key)
        if not self.sub_apps[sub_app]:
            del self.sub_apps[sub_app]
        self._full_below = min(self._full_below, sub_app)


def allowance_for(job: Job) -> str:
    """What an app's `allow` must hold for a job that has no handler."""
    return "http" if job.HasField("http") else "shell"


def tag_text(tags: Mapping[str, str]) -> str:
    """Tags as one string, in which the text of any one of them is found by `in`."""
    return "".join([f"\0{name!r}={tags[name]!r}\0" for name in tags])


class JobIndex:
    """Keys are APP/NAME. Every index shares one string for each, which is most of the economy."""

    def __init__(self) -> None:
        self.encoded: dict[str, bytes] = {}
        self.by_uid: dict[int, str] = {}
        self.apps: SortedDict[str, AppJobs] = SortedDict()
        self.paused: set[str] = set()
        self.tags: dict[str, str] = {}
        self.by_set: Groups = {}
        self.by_calendar: Groups = {}
        self.by_channel: Groups = {}
        self._sorted: SortedList[str] = SortedList()

    def replace(self, key: str, old: StoredJob | None, new: StoredJob | None, encoded: bytes) -> None:
        if old is not None:
            key = self._unlink(old)
        if new is not None:
            self.encoded[key] = encoded
            self._link(key, new)
            if old is None:
                self._sorted.add(key)
        elif old is not None:
            del self.encoded[key]
            self._sorted.remove(key)

    def keys_of(self, app: str, after: str = "", size: int = 10_000) -> Iterator[list[str]]:
        """An app's keys past `after`, in order and in lists. The index may change between two lists."""
        after, end = max(after, f"{app}/"), end_of(f"{app}/")
        while True:
            start = self._sorted.bisect_right(after)
            found: list[str] = self._sorted[start : min(start + size, self._sorted.bisect_left(end))]
            if found:
                yield found
            if len(found) < size:
                return
            after = found[-1]

    def _link(self, key: str, stored: StoredJob) -> None:
        job = stored.job
        self.by_uid[stored.uid] = key
        jobs = self.apps.get(job.app)
        if jobs is None:
            jobs = self.apps[job.app] = AppJobs()
        jobs.add(key, stored.sub_app)
        if not job.handler:
            jobs.needs[allowance_for(job)] += 1
        if job.paused:
            self.paused.add(key)
        if job.tags:
            self.tags[key] = tag_text(job.tags)
        for groups, name in self._groups(stored):
            groups.setdefault(name, set()).add(key)

    def _unlink(self, stored: StoredJob) -> str:
        key = self.by_uid.pop(stored.uid)
        jobs = self.apps[stored.job.app]
        jobs.remove(key, stored.sub_app)
        if not stored.job.handler:
            jobs.needs[allowance_for(stored.job)] -= 1
        if not jobs.count:
            del self.apps[stored.job.app]
        self.paused.discard(key)
        self.tags.pop(key, None)
        for groups, name in self._groups(stored):
            groups[name].remove(key)
            if not groups[name]:
                del groups[name]
        return key

    def _groups(self, stored: StoredJob) -> list[tuple[Groups, str]]:
        job = stored.job
        found = [(self.by_channel, name) for name in set(job.alerts.notify)] if job.HasField("alerts") else []
        if stored.set:
            found.append((self.by_set, stored.set))
        if job.calendar:
            found.append((self.by_calendar, job.calendar))
        return found
