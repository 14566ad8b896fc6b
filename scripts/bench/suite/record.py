"""The handlers' own record of their runs, and its audit against a plan."""

import os
import time

import numpy as np

# `due` is in ms, and 0 where a handler is not told it. `started` is in seconds.
ROW = np.dtype([("job", "<u4"), ("due", "<i8"), ("started", "<f8")])
ON_TIME = 0.25


class Record:
    """Each process that runs handlers appends rows to a file of its own in the folder."""

    def __init__(self, folder):
        self._folder = folder

    def count(self):
        return sum(path.stat().st_size // ROW.itemsize for path in self._files())

    def rows(self):
        parts = [np.fromfile(path, ROW, path.stat().st_size // ROW.itemsize) for path in self._files()]
        return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, ROW), *parts])

    def await_count(self, count, timeout):
        deadline = time.monotonic() + timeout
        while self.count() < count and time.monotonic() < deadline:
            time.sleep(0.2)

    def await_on_time(self, since, timeout, hold=1.0):
        """Waits until runs due after `since` have started on time for `hold` seconds, or gives up."""
        deadline, good_since = time.monotonic() + timeout, None
        while (now := time.monotonic()) < deadline:
            rows = self._latest()
            good = len(rows) and rows["due"][-1] > since * 1000 and lateness(rows).max() < ON_TIME
            good_since = (good_since or now) if good else None
            if good and now - good_since >= hold:
                return True
            time.sleep(0.1)
        return False

    def _latest(self):
        """The last tenth of a second. In a catch-up, each batch ends with runs that are on time."""
        if not (path := max(self._files(), key=os.path.getmtime, default=None)):
            return np.empty(0, ROW)
        count = path.stat().st_size // ROW.itemsize
        wanted = min(count, 50_000)
        rows = np.fromfile(path, ROW, wanted, offset=(count - wanted) * ROW.itemsize)
        return rows[rows["started"] > rows["started"].max(initial=0) - 0.1]

    def _files(self):
        return sorted(self._folder.glob("record-*"))


def spread(seconds):
    if not len(seconds):
        return {}
    marks = np.percentile(seconds, [50, 99, 100]) * 1000
    return dict(zip(("p50_ms", "p99_ms", "max_ms"), marks.tolist(), strict=True))


def lateness(rows):
    return rows["started"] - rows["due"] / 1000


def due_between(rows, since, until):
    return rows[(rows["due"] >= since) & (rows["due"] < until)]


def audit(plan, rows, since, until):
    """Judges the occurrences due from `since` to just before `until`, in ms, however late they started."""
    rows = due_between(rows, since, until)
    if plan.kind == "second_delay":
        return _audit_chains(plan, rows, since, until)
    firsts = plan.first + plan.phase(np.arange(plan.jobs))
    owed = (np.maximum(0, -((firsts - edge) // plan.every)) for edge in (until, since))
    expected = int(np.subtract(*owed).sum())
    cycle, off = np.divmod(rows["due"] - firsts[rows["job"]], plan.every)
    valid = (off == 0) & (cycle >= 0)
    slots = (cycle * plan.jobs + rows["job"])[valid]
    seen = np.zeros(slots.max(initial=0) + 1, bool)
    seen[slots] = True
    distinct = int(np.count_nonzero(seen))
    counts = {"runs": len(rows), "missing": expected - distinct, "doubled": len(slots) - distinct}
    strays = {"off_schedule": len(rows) - len(slots)} if len(rows) > len(slots) else {}
    return counts | strays | spread(lateness(rows))


def _audit_chains(plan, rows, since, until):
    """Times what is added to each cycle. A gap of two delays lacks a run; one under half has a double."""
    rows = rows[np.lexsort((rows["started"], rows["job"]))]
    same = rows["job"][1:] == rows["job"][:-1]
    gaps, delay = np.diff(rows["started"])[same], plan.every / 1000
    last = np.full(plan.jobs, since)
    np.maximum.at(last, rows["job"], rows["due"])
    missing = np.maximum(0, gaps // delay - 1).sum() + np.maximum(0, (until - last) // plan.every - 1).sum()
    counts = {"runs": len(rows), "missing": int(missing), "doubled": int((gaps < delay / 2).sum())}
    return counts | {"measure": "added_to_cycle"} | spread(gaps - delay)


def is_held(result):
    whole = result["missing"] <= result["runs"] / 999 and not result["doubled"]
    return whole and result.get("p99_ms", np.inf) < 1000


def audit_herd(plan, rows):
    result = audit(plan, rows, plan.first, plan.first + 1)
    return result | {"all_started_s": None if result["missing"] else result["max_ms"] / 1000}


def longest_pause(rows, since, until):
    """The longest time, between these two in seconds, in which no run started; and when it ended."""
    started = rows["started"]
    before = started[started < since].max(initial=since - 1)
    moments = np.sort(np.append(started[(started >= since) & (started < until)], [before, until]))
    worst = np.diff(moments).argmax()
    return float(moments[worst + 1] - moments[worst]), float(moments[worst + 1])
