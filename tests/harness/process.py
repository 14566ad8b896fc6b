"""A child process that logs to a file, and that can be killed, frozen and started again."""

import atexit
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from harness.polling import eventually

ROOT = Path(__file__).resolve().parents[2]

# Those that are running, or whose logs may still explain a failure.
started = []


def program(name, *folders):
    """Finds a program on PATH, or where scripts/test installs it. One that is missing is a failure."""
    places = [os.environ.get("PATH", ""), *ROOT.glob(".tools/*/bin"), *folders]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if not found:
        raise RuntimeError(f"{name} is not installed; scripts/test installs it")
    return found


class Process:
    def __init__(self, name, command, log_path, **popen):
        self.name = name
        self.command = command
        self.log_path = Path(log_path)
        self._options = popen
        self._popen = None
        self._log_start = 0

    @property
    def pid(self):
        return self._popen.pid

    @property
    def running(self):
        return self._popen is not None and self._popen.poll() is None

    def spawn(self):
        """Starts it without waiting. Its own session keeps a terminal's Ctrl-C from it."""
        assert not self.running, f"{self.name} is running already"
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._log_start = log.tell()
            self._popen = subprocess.Popen(
                [str(word) for word in self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._options,
            )
        if self not in started:
            started.append(self)
        return self

    def ready(self):
        """Waits until it serves."""
        return self

    def start(self):
        return self.spawn().ready()

    def restart(self):
        """Stops it gracefully if it is running, and starts it again."""
        self.stop()
        return self.start()

    def log(self):
        """Standard output and error since the last start."""
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_until(self, probe, what, timeout=60, ignore=()):
        """Like `eventually`, but fails at once if the process ends."""

        def check():
            running = self.running
            with suppress(*ignore):
                if found := probe():
                    return found
            if not running:
                raise RuntimeError(f"{self.name} ended with {self._popen.returncode}:\n{self.log()[-4000:]}")
            return None

        return eventually(check, timeout, what=f"{self.name}: {what}")

    def wait_for(self, pattern, timeout=60):
        """Returns the match once the log has one."""
        return self.wait_until(lambda: re.search(pattern, self.log()), pattern, timeout)

    def wait(self, timeout=30):
        """Returns its exit code."""
        return self._popen.wait(timeout)

    def signal(self, number):
        self._popen.send_signal(number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        state = psutil.Process(self.pid).status
        self.wait_until(lambda: state() == psutil.STATUS_STOPPED, "being stopped")

    def thaw(self):
        self.signal(signal.SIGCONT)

    def kill(self, *, children=False):
        """`kill -9`, of this process alone unless `children`."""
        if not self.running:
            return
        victims = psutil.Process(self.pid).children(recursive=True) if children else []
        self._popen.kill()
        for victim in victims:
            with suppress(psutil.NoSuchProcess):
                victim.kill()
        self._popen.wait()

    def stop(self, timeout=30):
        """SIGTERM. Returns the exit code."""
        self.signal(signal.SIGTERM)
        self.thaw()
        return self.wait(timeout)

    def close(self):
        self.kill(children=True)
        if self in started:
            started.remove(self)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.close()


@atexit.register
def _close_all():
    for process in list(started):
        process.close()
