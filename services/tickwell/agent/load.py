"""Samples the server's load. Under a cgroup's limits, CPU and memory are shares of those limits."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tickwell.v1.server_pb2 import Load

# Agents that share a process share samples no older than this.
FRESH_SECONDS = 0.5
LIMITS_SECONDS = 30


class Limit(NamedTuple):
    # Cores or bytes, and the cgroup that sets it.
    amount: float
    folder: Path


class Cgroups:
    """The tightest limits among this process's cgroups and their ancestors, in either version."""

    def __init__(
        self, root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
    ) -> None:
        self._root = root
        self._paths: dict[str, str] = {}
        with suppress(OSError):
            for line in membership.read_text().splitlines():
                _, controllers, path = line.split(":", 2)
                self._paths.update(dict.fromkeys(controllers.split(","), path.lstrip("/")))
        self.cpu = min(self._cpu_limits(), default=None)
        self.memory = min(self._memory_limits(), default=None)

    def cpu_seconds(self) -> float:
        """What the cgroup with the CPU limit has used."""
        assert self.cpu
        folder = self.cpu.folder
        if "cpu" not in self._paths:
            return _table(folder / "cpu.stat")["usage_usec"] / 1e6
        accounts = self._root / "cpuacct" / folder.relative_to(self._root / "cpu")
        return int((accounts / "cpuacct.usage").read_text()) / 1e9

    def memory_bytes(self) -> int:
        """What the cgroup with the memory limit uses, less the cache that the kernel would drop first."""
        assert self.memory
        folder, old = self.memory.folder, "memory" in self._paths
        used = int((folder / ("memory.usage_in_bytes" if old else "memory.current")).read_text())
        return max(
            0, used - _table(folder / "memory.stat")["total_inactive_file" if old else "inactive_file"]
        )

    def _folders(self, controller: str) -> list[Path]:
        # In a container the path may be the host's, and only its top be mounted.
        top = self._root / controller if controller in self._paths else self._root
        path = Path(self._paths.get(controller, self._paths.get("", "")))
        return [top / part for part in (path, *path.parents)]

    def _cpu_limits(self) -> Iterator[Limit]:
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if "cpu" in self._paths else ("cpu.max",)
        for folder in self._folders("cpu"):
            # No limit reads "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = (int(word) for file in files for word in (folder / file).read_text().split())
                if quota > 0:
                    yield Limit(quota / period, folder)

    def _memory_limits(self) -> Iterator[Limit]:
        file = "memory.limit_in_bytes" if "memory" in self._paths else "memory.max"
        for folder in self._folders("memory"):
            with suppress(OSError, ValueError):
                yield Limit(int((folder / file).read_text()), folder)


class _Reading(NamedTuple):
    time: float
    # Seconds of CPU: used by this process, used by the cgroup, and busy and in all on our cores.
    own: float
    group: float | None
    busy: float
    total: float


class Sampler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process = psutil.Process()
        self._cgroups = Cgroups()
        self._limits_read = time.monotonic()
        self._last: _Reading | None = None
        self._load = Load()

    def sample(self) -> Load:
        """A copy, without what only an agent knows. CPU is since the sample before, and 0 at first."""
        with self._lock:
            if self._last is None or time.monotonic() - self._last.time >= FRESH_SECONDS:
                self._load = self._measure()
            load = Load()
            load.CopyFrom(self._load)
        load.time.GetCurrentTime()
        return load

    def _measure(self) -> Load:
        if time.monotonic() - self._limits_read > LIMITS_SECONDS:
            self._cgroups, self._limits_read = Cgroups(), time.monotonic()
        cgroups, memory = self._cgroups, psutil.virtual_memory()
        load = Load(memory=memory.percent, load=psutil.getloadavg()[0])
        size = memory.total
        if cgroups.memory and cgroups.memory.amount < size:
            with suppress(OSError, KeyError, ValueError):
                load.memory = _percent(cgroups.memory_bytes(), cgroups.memory.amount)
                size = int(cgroups.memory.amount)
        load.agent_memory = _percent(self._process.memory_info().rss, size)
        with suppress(OSError):
            load.disk = psutil.disk_usage(".").percent

        cores = psutil.cpu_times(percpu=True)
        if hasattr(os, "sched_getaffinity"):
            ours = os.sched_getaffinity(0)
            cores = [times for number, times in enumerate(cores) if number in ours] or cores
        count, group = float(len(cores)), None
        if cgroups.cpu and cgroups.cpu.amount < count:
            with suppress(OSError, KeyError, ValueError):
                group, count = cgroups.cpu_seconds(), cgroups.cpu.amount
        # Linux counts a guest's time as user time too.
        total = sum(sum(t) - getattr(t, "guest", 0) - getattr(t, "guest_nice", 0) for t in cores)
        idle = sum(t.idle + getattr(t, "iowait", 0) for t in cores)
        last, now = self._last, _Reading(time.monotonic(), time.process_time(), group, total - idle, total)
        self._last = now
        if last:
            available = (now.time - last.time) * count
            load.agent_cpu = _percent(now.own - last.own, available)
            if now.group is not None and last.group is not None:
                load.cpu = _percent(now.group - last.group, available)
            else:
                load.cpu = _percent(now.busy - last.busy, now.total - last.total)
        return load


sampler = Sampler()


def _percent(part: float, whole: float) -> float:
    return round(min(100, max(0, 100 * part / whole)), 1) if whole > 0 else 0


def _table(path: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, path.read_text().splitlines())}
