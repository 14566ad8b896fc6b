"""Child processes: each in a process group of its own, which the warden knows of before it runs anything."""

import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import psutil

from tickwell.agent.warden import Beat, signal_group

KILL_AFTER_SECONDS = 3
# The longest that whoever waits for a child goes without looking at it, and at whether its task was stopped.
POLL_SECONDS = 0.1
CHUNK_BYTES = 65536

# The shell's input is the warden's pipe. The warden cannot see the pipe close until the shell has
# named its group and let go, so there is no instant at which killing the agent leaves a child behind.
_ENLIST = 'echo "+$$" >&0; exec </dev/null; '


def clean_environment() -> dict[str, str]:
    """The agent's own, without its settings and its token."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TICKWELL_")}


def python_command(module: str, argument: int) -> list[str]:
    """Runs a module's `main` in a new interpreter that finds what this one finds."""
    code = f"import sys; sys.path[:] = sys.argv[2:]; from {module} import main; main()"
    return [sys.executable, "-u", "-c", code, str(argument), *map(str, sys.path)]


def pauses() -> Iterator[float]:
    """Seconds to sleep between looks at a process that is about to end."""
    pause = 0.0005
    while True:
        yield pause
        pause = min(pause * 2, POLL_SECONDS)


class Warden:
    """This process's end of warden.py. The first agent starts it, and the last one ends it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._agents: set[str] = set()

    def pipe(self) -> int:
        # Looking at a process lets go of the interpreter, which under the lock would queue every thread up.
        if (process := self._process) is None or process.poll() is not None:
            with self._lock:
                if self._process is None or self._process is process:
                    self._process = subprocess.Popen(
                        python_command("tickwell.agent.warden", os.getpid()),
                        stdin=subprocess.PIPE,
                        stdout=subprocess.DEVNULL,
                        env=clean_environment(),
                        start_new_session=True,
                    )
                process = self._process
        assert process.stdin
        return process.stdin.fileno()

    def beat(self, beat: Beat) -> None:
        self._agents.add(beat.incarnation)
        self._tell(f"={json.dumps(beat)}")

    def leave(self, incarnation: str) -> None:
        """Blocks, if this was the last agent, until what its commands left behind has ended."""
        self._tell(f"-{incarnation}")
        with self._lock:
            self._agents.discard(incarnation)
            if self._agents or self._process is None:
                return
            process, self._process = self._process, None
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=2)

    def _tell(self, line: str) -> None:
        with suppress(OSError):
            room = select.poll()
            room.register(pipe := self.pipe(), select.POLLOUT)
            if room.poll(0):
                os.write(pipe, f"{line}\n".encode())


warden = Warden()


class Child:
    """A command line under /bin/sh, with its output and errors on one pipe."""

    def __init__(self, command: str, env: Mapping[str, str], cwd: str = "", keep: Sequence[int] = ()) -> None:
        self.output, writing = os.pipe()
        try:
            self.process = subprocess.Popen(
                ["/bin/sh", "-c", _ENLIST + command],
                stdin=warden.pipe(),
                stdout=writing,
                stderr=writing,
                env=env,
                cwd=cwd or None,
                pass_fds=keep,
                start_new_session=True,
            )
        except BaseException:
            os.close(self.output)
            raise
        finally:
            os.close(writing)
        os.set_blocking(self.output, False)
        # Whether its output has ended.
        self.silent = False

    def drain(self, write: Callable[[bytes], None], chunks: int = 32) -> None:
        """Passes on the output that is there, but not for ever if there is always more."""
        for _ in range(0 if self.silent else chunks):
            try:
                data = os.read(self.output, CHUNK_BYTES)
            except BlockingIOError:
                return
            if not data:
                self.silent = True
                return
            write(data)

    def follow(self, write: Callable[[bytes], None]) -> Iterator[None]:
        """Passes on output as it comes. Yields soon after anything has happened, and else now and then."""
        poller = select.poll()
        poller.register(self.output, select.POLLIN)
        while not self.silent:
            if poller.poll(POLL_SECONDS * 1000):
                self.drain(write)
            yield
        for pause in pauses():
            time.sleep(pause)
            yield

    def ending(self) -> Iterator[None]:
        """Ends the whole group: TERM, then KILL for what is left. Yields whenever it has to wait."""
        group, deadline = self.process.pid, time.monotonic() + KILL_AFTER_SECONDS
        signal_group(group, signal.SIGTERM)
        signal_group(group, signal.SIGCONT)
        while time.monotonic() < deadline and (self.process.poll() is None or _alive(group)):
            yield
        signal_group(group, signal.SIGKILL)
        while self.process.poll() is None:
            yield

    def close(self, write: Callable[[bytes], None]) -> None:
        self.drain(write)
        self.silent = True
        os.close(self.output)

    def verdict(self) -> str:
        code = self.process.wait()
        if code >= 0:
            return f"exit code {code}"
        return (
            f"killed by {signal.Signals(-code).name if -code in set(signal.Signals) else f'signal {-code}'}"
        )


def _alive(group: int) -> bool:
    # Orphans stay in their group as zombies until someone reaps them, which in a container can be never.
    if signal_group(group, 0):
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) == group and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    return True
    return False
