"""Runs a cluster on loopback until Ctrl-C, and reports each move of the role. Its data goes when it ends."""

import argparse
import select
import shlex
import signal
import sys
import tempfile
import time
from pathlib import Path

from harness import Cluster, Etcd
from tickwell.model.errors import TickwellError

ADVICE = """
Logs are in {folder}. In another terminal:

    source {settings}
    tickwell server list
    tickwell run list tick
    kill -9 PID                 # or -STOP, and later -CONT

Here, type a name from the list to start that process again. Ctrl-C stops everything.
"""


def write_settings(cluster: Cluster) -> Path:
    path = cluster.folder / "settings.sh"
    path.write_text(
        f"export TICKWELL_BROKER={cluster.address} TICKWELL_TOKEN={cluster.token}\n"
        f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"\n'
    )
    return path


def typed_line(timeout: float) -> str:
    """What was typed at the terminal within the time."""
    if not sys.stdin.isatty():
        time.sleep(timeout)
        return ""
    return sys.stdin.readline().strip() if select.select([sys.stdin], [], [], timeout)[0] else ""


def describe_role(cluster: Cluster) -> str:
    try:
        role = cluster.role()
    except TickwellError:
        return "etcd does not answer"
    return f"{role[0]} holds the role, under epoch {role[1]}" if role else "no scheduler holds the role"


def run(folder: Path, agent_flags: list[str]) -> None:
    with Etcd(folder, members=3) as etcd, Cluster(folder, etcd, prefix="/tickwell/") as cluster:
        cluster.start(schedulers=2, agents=2, agent_flags=["--allow", "shell,http", *agent_flags])
        cluster.cli("job", "create", "tick", "--every", "1s", "--shell", "date")
        processes = {member.name: member for member in etcd.members} | {"broker": cluster.brokers[0]}
        processes |= {f"scheduler-{name}": service for name, service in cluster.schedulers.items()}
        processes |= {f"agent-{name}": service for name, service in cluster.agents.items()}
        for name, process in processes.items():
            print(f"{name:14} pid {process.pid}")
        print(f"\nThe console is at http://{cluster.brokers[0].http}; sign in with $TICKWELL_TOKEN.")
        print(ADVICE.format(folder=folder, settings=write_settings(cluster)))
        shown = ""
        while True:
            if (role := describe_role(cluster)) != shown:
                print(time.strftime("%X"), shown := role, flush=True)
            if process := processes.get(name := typed_line(0.5)):
                process.kill()
                print(f"{name:14} pid {process.spawn().pid}", flush=True)
            elif name:
                print(f"choose from {', '.join(processes)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("scripts/cluster", description=__doc__)
    parser.add_argument("--module", action="append", default=[], type=Path, help="a .py file with handlers")
    modules = [f"--module={path.resolve()}" for path in parser.parse_args().module]
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="tickwell-cluster-") as folder:
        try:
            run(Path(folder), modules)
        except RuntimeError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
