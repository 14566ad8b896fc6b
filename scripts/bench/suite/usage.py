"""What processes cost over time. A sample takes the driver a few milliseconds."""

import time
from contextlib import suppress

import psutil

from suite.plan import sleep_until

SAMPLE_SECONDS = 5


def measure(pid):
    """CPU seconds and resident MB of a process, with its children."""
    cpu = rss = 0
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                cpu += sum(process.cpu_times()[:4])
                rss += process.memory_info().rss / 1e6
    return cpu, rss


class Usage:
    """`pids` is by name. `gauges` returns any other numbers to follow."""

    def __init__(self, pids, gauges=dict):
        self._pids, self._gauges = pids, gauges
        self._began = time.time()
        self._driver = time.process_time()
        self._machine = psutil.cpu_times()
        self.samples = []
        self.sample()

    def sample(self):
        sample = {"t": time.time() - self._began}
        for name, pid in self._pids.items():
            sample[f"{name}.cpu"], sample[f"{name}.mb"] = measure(pid)
        self.samples.append({key: round(value, 3) for key, value in (sample | self._gauges()).items()})

    def follow(self, until, step=SAMPLE_SECONDS):
        while time.time() < until:
            sleep_until(min(until, time.time() + step))
            self.sample()
        return self

    def peak(self, key):
        return max(sample.get(key, 0) for sample in self.samples)

    def summary(self):
        """`cores` has `others` for whatever else the machine did, which should be next to nothing."""
        first, last = self.samples[0], self.samples[-1]
        elapsed = max(last["t"] - first["t"], 0.001)
        cores = {name: (last[f"{name}.cpu"] - first[f"{name}.cpu"]) / elapsed for name in self._pids}
        total, driver = sum(cores.values()), (time.process_time() - self._driver) / elapsed
        now, then = psutil.cpu_times(), self._machine
        others = max(0, (now.user + now.system - then.user - then.system) / elapsed - total - driver)
        sizes = [key for key in first if key.endswith(".mb")]
        return {
            "cores": cores | {"total": total, "driver": driver, "others": others},
            "peak_mb": {key[:-3]: self.peak(key) for key in sizes},
            **({"growth": {key[:-3]: self._growth(key) for key in sizes}} if len(self.samples) > 5 else {}),
            "samples": self.samples,
        }

    def _growth(self, key):
        """The last third's peak against the middle third's. The first is for warming up."""
        values, third = [sample.get(key, 0) for sample in self.samples], len(self.samples) // 3
        middle, end = max(values[-2 * third : -third]), max(values[-third:])
        change = end / middle - 1 if middle else 0
        return f"{'level' if change < 0.05 else 'RISING'}({change:+.0%})"
