"""What `tickwell up --demo` loads and shows."""

import asyncio
import contextlib
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tickwell.cli import output
from tickwell.cli.runs import RUN_COLUMNS
from tickwell.model.errors import TickwellError
from tickwell.sdk.client import AsyncClient

HANDLERS = "tickwell.cli.demo.handlers"
SUGGESTIONS = (
    "tickwell job list",
    "tickwell job stats demo/flaky-upload",
    "tickwell job run demo/count-primes --wait",
    "tickwell flow get demo-backlog",
    "tickwell job create hello --every 2s --shell 'echo hi'",
)

_SET = "tickwell-demo"
_RUNS_SHOWN = 12


async def load(client: AsyncClient) -> None:
    await client.apply(Path(__file__).with_name("manifest.yaml"), set=_SET, prune=True)


async def is_loaded(client: AsyncClient) -> bool:
    return bool(await client.jobs.list(app="demo", set=_SET, definitions_only=True, limit=1).all())


async def show_runs(client: AsyncClient) -> None:
    """Prints the first few runs as they end, and then leaves the terminal in peace."""
    since, shown = datetime.now(UTC) - timedelta(seconds=1), set[str]()
    with contextlib.suppress(TickwellError, OSError):
        while len(shown) < _RUNS_SHOWN:
            await asyncio.sleep(0.5)
            for run in reversed(await client.runs.list(app="demo", since=since, limit=50).all()):
                if run.finished_at and run.id not in shown:
                    shown.add(run.id)
                    ended = run.finished_at.astimezone()
                    outcome = output.shorten(str(RUN_COLUMNS["RESULT OR REASON"](run)), 60)
                    output.say(f"  {ended:%H:%M:%S}  {run.job:<20}{run.state:<11}{outcome}".rstrip())
            sys.stdout.flush()
        output.say("\nThey go on; `tickwell run list` shows the latest. To remove the demo:")
        output.say("  tickwell flow delete demo-backlog && tickwell app delete demo --force")
        sys.stdout.flush()
