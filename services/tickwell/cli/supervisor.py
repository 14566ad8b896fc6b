"""The agent of `up`, as a child process. This module is both ends: it is also the child's main.

The child's standard input carries its options, token included, so that neither `ps` nor a job's
environment shows them. It then stays open as a lifeline: when it closes, `up` is gone and the child dies.
The child has a session of its own, so Ctrl-C reaches only `up`, which stops things in order.
"""

import asyncio
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import BinaryIO, Self

from tickwell.agent.service import AgentOptions, serve
from tickwell.cli import output
from tickwell.cli.main import exit_code_of, prepare_process
from tickwell.cli.services import run_process
from tickwell.home import Home

_READY = b"tickwell agent ready "
_KILL_AFTER_GRACE = 15  # seconds for cancelling what outlasts the grace


class AgentProcess:
    def __init__(self, home: Home, log_level: str, log_format: str) -> None:
        self._command = [sys.executable, "-P", "-m", __spec__.name, log_level, log_format]
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("TICKWELL_TOKEN")
        }
        self._environment = inherited | {"TICKWELL_HOME": str(home.path)}

    def __enter__(self) -> Self:
        self._spawn()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    async def run(self, options: AgentOptions, on_ready: Callable[[], object]) -> int:
        """Returns the exit status once the agent's process ends. Cancelling stops it gracefully."""
        if self._process.returncode is not None:
            self._spawn()
        process, loop = self._process, asyncio.get_running_loop()
        assert process.stdin
        assert process.stdout
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(pickle.dumps(options))
        relayed = (process.stdout, lambda: loop.call_soon_threadsafe(on_ready))
        threading.Thread(target=_relay, args=relayed, daemon=True).start()
        ended = loop.create_future()
        threading.Thread(
            target=lambda: loop.call_soon_threadsafe(ended.set_result, process.wait()), daemon=True
        ).start()
        try:
            return int(await asyncio.shield(ended))
        finally:
            process.terminate()
            if not (await asyncio.wait([ended], timeout=1))[0]:
                output.note(
                    f"Waiting up to {output.span(options.grace)} for running tasks; Ctrl-C ends them now."
                )
            await asyncio.wait([ended], timeout=options.grace + _KILL_AFTER_GRACE)
            process.kill()
            await ended
            process.stdin.close()

    def _spawn(self) -> None:
        self._process = subprocess.Popen(
            self._command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            start_new_session=True,
        )


def _relay(printed: BinaryIO, on_ready: Callable[[], object]) -> None:
    """Passes on what handlers print."""
    with printed:
        ready = False
        while data := printed.read(65536):
            if not ready and _READY in data:
                ready = True
                before, _, after = data.partition(_READY)
                data = before + after.partition(b"\n")[2]
                on_ready()
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(1, data) :]


def _be_agent() -> None:
    lifeline = open(os.dup(0), "rb")  # noqa: SIM115 - it lasts as long as the process
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    import tickwell.agent.runtime  # noqa: F401 - while `up` is still starting

    try:
        options = pickle.load(lifeline)
    except EOFError:
        return

    def die_with_parent() -> None:
        os.read(lifeline.fileno(), 1)
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=die_with_parent, daemon=True).start()
    logs = {"log_level": sys.argv[1], "log_format": sys.argv[2]}
    run_process("agent", options.name, logs, lambda stop: serve(options, stop))


if __name__ == "__main__":
    prepare_process()
    sys.exit(exit_code_of(_be_agent))
