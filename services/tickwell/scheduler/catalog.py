"""The definitions, as a scheduler needs them. Holder and spares alike keep them warm.

Changes queue up and are worked off in slices, so that a million of them never block the loop. `reached`
moves only once everything up to that revision has taken effect.
"""

import logging
from collections import deque
from collections.abc import Iterator

from google.protobuf.message import DecodeError

from tickwell.internal.v1 import stored_pb2
from tickwell.model.errors import TickwellError
from tickwell.scheduler.jobs import Job, policy_for
from tickwell.scheduler.lanes import App
from tickwell.scheduler.timeline import timeline
from tickwell.store import keys
from tickwell.store.base import Item
from tickwell.v1 import job_pb2

log = logging.getLogger(__name__)

# What tells like jobs apart, and means nothing to placement or to an agent's action.
_PERSONAL = (
    "name",
    "description",
    "params",
    "tags",
    "paused",
    "cron",
    "every",
    "second_delay",
    "at",
    "start",
    "end",
    "calendar",
    "jitter",
)


class Catalog:
    """A sink for `store.mirror`."""

    def __init__(self) -> None:
        self.jobs: dict[int, Job] = {}
        self.drained: set[str] = set()
        self.unreadable: dict[str, str] = {}
        self.changed: deque[Job] = deque()  # for whoever arms the timers
        self.reached = -1
        self.next_uid = 0
        self._by_key: dict[str, Job] = {}
        self._apps: dict[str, App] = {}
        self._calendars: dict[str, stored_pb2.StoredCalendar] = {}
        self._others: dict[str, bytes] = {}
        self._effective = 0  # jobs that were written together share one object for it
        self._unseen: set[str] | None = None
        self._work: deque[Iterator[None]] = deque()
        self._nobody = policy_for(App(""), b"")

    def begin(self) -> None:
        self._work.append(self._begin())

    def apply(self, items: list[Item]) -> None:
        self._work.append(self._apply(items))

    def listed(self, revision: int) -> None:
        self._work.append(self._listed(revision))

    def work(self, budget: int) -> bool:
        """Makes up to `budget` changes. True if more are waiting."""
        while self._work:
            for _ in self._work[0]:
                budget -= 1
                if budget <= 0:
                    return True
            self._work.popleft()
        return False

    def job(self, uid: int) -> Job:
        job = self.jobs.get(uid)
        if job is None:
            job = self.jobs[uid] = Job(uid, self._nobody)
        return job

    def app(self, name: str) -> App:
        app = self._apps.get(name)
        if app is None:
            app = self._apps[name] = App(name)
        return app

    def drop_if_gone(self, job: Job) -> None:
        """Forgets a deleted job that has no open run. One that merely cannot be read keeps its progress."""
        if not job.record and not job.runs and job.uid < self.next_uid and not self.unreadable:
            self.jobs.pop(job.uid, None)

    def forget(self) -> None:
        """Leaves nothing but the definitions, for a replay of the journal."""
        for app in self._apps.values():
            app.forget()
        for job in self.jobs.values():
            job.forget()
        self.changed = deque(self.jobs.values())

    def _begin(self) -> Iterator[None]:
        self._unseen = {keys.JOBS + key for key in self._by_key}.union(self._others, self.unreadable)
        yield

    def _listed(self, revision: int) -> Iterator[None]:
        unseen, self._unseen = self._unseen or set(), None
        yield from self._apply([Item(key, None, revision) for key in unseen])
        self.reached = revision

    def _apply(self, items: list[Item]) -> Iterator[None]:
        version = None
        for item in items:
            key, value, _ = item
            if self._unseen:
                self._unseen.discard(key)
            if self.unreadable:
                self.unreadable.pop(key, None)
            if key.startswith(keys.JOBS):
                self._put_job(key[len(keys.JOBS) :], value)
            elif key == keys.VERSION:
                version = item
            elif self._others.get(key) != value:
                yield from self._put_other(key, value)
            yield
        if version is not None and version.value is not None:
            self.next_uid = stored_pb2.Version.FromString(version.value).next_uid
            if self._unseen is None:
                self.reached = version.revision

    def _put_other(self, key: str, value: bytes | None) -> Iterator[None]:
        if value is None:
            del self._others[key]
        else:
            self._others[key] = value
        name = key.rpartition("/")[2]
        try:
            if key.startswith(keys.DRAINED):
                (self.drained.discard if value is None else self.drained.add)(name)
            elif key.startswith(keys.APPS):
                yield from self._put_app(self.app(name), stored_pb2.StoredApp.FromString(value or b""))
            elif key.startswith(keys.CALENDARS) and value is not None:
                yield from self._put_calendar(name, stored_pb2.StoredCalendar.FromString(value))
            elif key.startswith(keys.CALENDARS):
                self._calendars.pop(name, None)
        except DecodeError as error:
            self._isolate(key, error)

    def _put_app(self, app: App, stored: stored_pb2.StoredApp) -> Iterator[None]:
        inherited = ("timezone", "distribution", "selection", "alerts")
        same = all(getattr(app.settings, field) == getattr(stored.app, field) for field in inherited)
        app.settings, app.stored = stored.app, stored
        if not same and app.policies:
            app.policies.clear()
            for job in list(self._by_key.values()):
                if job.policy.app is app:
                    self._define(job.key, job.record)
                yield

    def _put_calendar(self, name: str, stored: stored_pb2.StoredCalendar) -> Iterator[None]:
        known, self._calendars[name] = name in self._calendars, stored
        mention = name.encode()
        for job in list(self._by_key.values()) if known else ():
            if mention in job.record:
                self._define(job.key, job.record)
            yield

    def _put_job(self, key: str, record: bytes | None) -> None:
        job = self._by_key.get(key)
        if record is None:
            self._delete(key)
        elif job is None or job.record != record:
            self._define(key, record)

    def _delete(self, key: str) -> None:
        job = self._by_key.pop(key, None)
        if job is not None:
            job.record, job.schedule, job.past, job.due = b"", None, (), 0
            self.changed.append(job)

    def _isolate(self, key: str, error: Exception) -> None:
        log.error("%s cannot be read, and is left out: %s", key, error)
        self.unreadable[key] = str(error)

    def _define(self, key: str, record: bytes) -> None:
        try:
            stored = stored_pb2.StoredJob.FromString(record)
            spec = stored.job
            app = self.app(spec.app)
            schedule, effective, past = timeline(key, stored, app.stored, self._calendars)
            params = spec.params
            for field in _PERSONAL:
                spec.ClearField(field)  # type: ignore[arg-type]
            action = b"" if spec.handler else _take_action(spec)
            policy = policy_for(app, spec.SerializeToString(deterministic=True))
        except (DecodeError, TickwellError) as error:
            self._isolate(keys.JOBS + key, error)
            self._delete(key)
            return
        uid = stored.uid
        job = self._by_key.get(key)
        if job is None or job.uid != uid:
            self._delete(key)
            job = self._by_key[key] = self.job(uid)
            job.key = key
        job.record, job.params, job.past = record, params, past
        if effective != self._effective:
            self._effective = effective
        job.schedule, job.effective, job.due = schedule, self._effective, 0
        job.action, job.delay = action, schedule.delay if schedule else 0
        if job.policy is not policy:
            job.policy, job.lane = policy, policy.lane
        self.changed.append(job)


def _take_action(spec: job_pb2.Job) -> bytes:
    """Moves out the command or the request, which is seldom that of another job. Its kind stays."""
    action = job_pb2.Job(env=spec.env, cwd=spec.cwd)
    if spec.shell:
        action.shell, spec.shell = spec.shell, ""
    for kind in ("script", "http"):
        if spec.HasField(kind):
            getattr(action, kind).CopyFrom(getattr(spec, kind))
            getattr(spec, kind).Clear()
    spec.ClearField("env")
    spec.ClearField("cwd")
    return action.SerializeToString(deterministic=True)
