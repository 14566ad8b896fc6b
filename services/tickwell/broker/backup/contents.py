"""What a backup holds, and what it becomes in the cluster that it is restored to. No I/O.

History names jobs by uid, and may know any uid that the cluster has given out. So a restored job keeps a uid
below that mark only if it is the very job that had it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from tickwell.broker.backup.file import damaged
from tickwell.broker.backup.open_runs import Key, Unfinished
from tickwell.broker.catalog import Catalog
from tickwell.broker.views import schedule_of
from tickwell.internal.v1.backup_pb2 import BackupPart, BackupSummary
from tickwell.internal.v1.journal_pb2 import OpenDetail, Totals
from tickwell.internal.v1.stored_pb2 import StoredJob
from tickwell.model import limits
from tickwell.model.errors import TickwellError
from tickwell.store import keys
from tickwell.store.cluster import FORMAT, check_format

_RESTORED = (keys.APPS, keys.CALENDARS, keys.CHANNELS, keys.DRAINED, keys.FLOWS)


@dataclass
class Contents:
    summary: BackupSummary = field(default_factory=BackupSummary)
    jobs: dict[str, bytes] = field(default_factory=dict)  # by APP/NAME
    others: dict[str, bytes] = field(default_factory=dict)  # by store key, as are the tokens
    tokens: dict[str, bytes] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    unfinished: Unfinished = field(default_factory=Unfinished)

    def add(self, part: BackupPart) -> None:
        if part.HasField("summary"):
            check_format(part.summary.format, FORMAT, "the data in the backup")
            self.summary.CopyFrom(part.summary)
        totals = part.totals
        try:
            for key, value in zip(part.keys, part.values, strict=True):
                self._add_record(key, value)
            self.unfinished.add(part.open)
            if not len(totals.uid) == len(totals.successes) == len(totals.failures) == len(totals.others):
                raise ValueError
        except (ValueError, LookupError, DecodeError):
            raise damaged("a record cannot be read") from None
        self.totals.MergeFrom(totals)

    def _add_record(self, key: str, value: bytes) -> None:
        if len(key) + len(value) > 2 * limits.DEFINITION_BYTES:
            raise ValueError(key)
        if key.startswith(keys.JOBS):
            if not 0 < StoredJob.FromString(value).uid < self.summary.next_uid:
                raise ValueError(key)
            self.jobs[key.removeprefix(keys.JOBS)] = value
        elif key.startswith(keys.TOKENS):
            self.tokens[key] = value
        elif key.startswith(_RESTORED):
            self.others[key] = value
        else:
            raise ValueError(key)


class Renumbering:
    """The uid that each of a backup's jobs takes."""

    def __init__(self, contents: Contents, known_uids: int, same_generation: bool) -> None:
        self.uids: dict[int, int] = {}  # in the backup -> here
        self.staying: set[str] = set()  # the jobs that are here already
        self.next_uid = 0
        self._contents = contents
        self._known_uids = known_uids
        self._same_generation = same_generation

    def decide(self, catalog: Catalog) -> Iterator[None]:
        """Each step decides one job."""
        self.next_uid = max(catalog.next_uid, self._contents.summary.next_uid)
        strangers = []
        for key, value in self._contents.jobs.items():
            saved, here = StoredJob.FromString(value), catalog.job(key)
            if here is not None and here.created_at == saved.created_at:
                self.uids[saved.uid] = here.uid
                self.staying.add(key)
            else:
                strangers.append(saved.uid)
            yield
        taken = set(self.uids.values())
        for uid in strangers:
            if uid not in taken and (self._same_generation or uid >= self._known_uids):
                self.uids[uid] = uid
            else:
                self.uids[uid] = self.next_uid
                self.next_uid += 1
            yield

    def job(self, value: bytes, now: int) -> bytes:
        """A job whose schedule resumes now, in its old phase. What fell due before now is not owed."""
        stored = StoredJob.FromString(value)
        stored.uid = self.uids[stored.uid]
        stored.effective_at = now
        stored.ClearField("past")
        return stored.SerializeToString(deterministic=True)

    def totals(self) -> Totals:
        """Of two rows for one job, the later holds."""
        saved = self._contents.totals
        rows = zip(saved.uid, saved.successes, saved.failures, saved.others, strict=True)
        kept = {uid: (self.uids[uid], *counts) for uid, *counts in rows if uid in self.uids}
        uid, successes, failures, others = zip(*kept.values(), strict=True) if kept else ((), (), (), ())
        return Totals(uid=uid, successes=successes, failures=failures, others=others)

    def unfinished(self) -> dict[Key, OpenDetail | None]:
        """The backup's open runs, but for those of jobs that history knows: it has their real outcome."""
        return {
            (self.uids[uid], at, seq): detail
            for (uid, at, seq), detail in self._contents.unfinished.runs.items()
            if self.uids.get(uid, 0) >= self._known_uids
        }


def overdue(catalog: Catalog, stored: StoredJob, seen: int, now: int) -> int:
    """A saved job's `at`, if that had no outcome as of `seen` and has passed by `now`. Else 0."""
    if not stored.job.HasField("at") or stored.job.paused:
        return 0
    try:
        schedule = schedule_of(catalog, stored, stored.anchor)
    except TickwellError:
        return 0
    at = (schedule.next(0) if schedule else None) or now
    # One that had passed when the job was created is due from then.
    due = max(at, stored.effective_at) if stored.created_at == stored.effective_at else at
    return at if at < now and due > seen and due >= stored.effective_at else 0
