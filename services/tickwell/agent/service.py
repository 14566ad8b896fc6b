"""The agent as a service: its options, and how it is run. Importing this loads no gRPC."""

import asyncio
import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tickwell.agent.handlers import load_modules, registry
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import check_name

if TYPE_CHECKING:
    from tickwell.rpc.tls import Tls

ALLOWABLE = ("shell", "http")


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    # Brokers and token default to TICKWELL_BROKER and TICKWELL_TOKEN, then to the `up` in `home`.
    brokers: str | Sequence[str] = ()
    token: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    home: Path | None = None
    tls: "Tls | None" = None
    name: str = field(default_factory=socket.gethostname)
    # Empty means every app that the token covers.
    apps: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    # Dotted names or .py paths.
    modules: Sequence[str] = ()
    pool_size: int = 128
    allow: Sequence[str] = ()
    secrets: Path | None = None
    # Seconds that running tasks get at shutdown, and that a broker gets to answer at the start.
    grace: float = 60.0
    connect_timeout: float = 5.0
    # HOST:PORT to serve /metrics on.
    metrics: str | None = None

    def __post_init__(self) -> None:
        for name in ("apps", "modules", "allow"):
            if isinstance(value := getattr(self, name), str):
                raise InvalidArgument(f"{value!r} is not a list; write [{value!r}]", field=name)
        check_name(self.name, "name")
        for app in self.apps:
            check_name(app, "app")
        if not 1 <= self.pool_size <= limits.POOL_SIZE:
            raise InvalidArgument(f"{self.pool_size} is not from 1 to {limits.POOL_SIZE}", field="pool_size")
        for kind in self.allow:
            if kind not in ALLOWABLE:
                raise InvalidArgument(f"{kind!r} is not shell (which covers scripts) or http", field="allow")
        if not all(isinstance(text, str) for label in self.labels.items() for text in label):
            raise InvalidArgument(f"{self.labels!r} has a key or value that is not text", field="labels")
        if self.grace < 0:
            raise InvalidArgument(f"{self.grace} is negative; 0 waits for nothing", field="grace")
        if self.secrets and not os.path.isdir(self.secrets):
            raise InvalidArgument(
                f"{self.secrets} is not a folder; give the one with APP/NAME", field="secrets"
            )


async def serve(options: AgentOptions, stop: asyncio.Event) -> None:
    """Runs an agent that owns its process, until `stop` is set. Raises TickwellError if it is refused."""
    from tickwell.agent.runtime import Runtime, find_target
    from tickwell.rpc import telemetry

    target = find_target(options)
    # Whatever a handler starts inherits this process's environment.
    for name in ("TICKWELL_TOKEN", "TICKWELL_TOKEN_FILE"):
        os.environ.pop(name, None)
    # Modules are imported with no loop running, since one may well call asyncio.run().
    await asyncio.to_thread(load_modules, options.modules)
    telemetry.setup("agent", options.name)
    runtime = Runtime(options, target, dict(registry))
    runtime.actions.workers.warm()
    await runtime.run(stop, lambda: print(f"tickwell agent ready name={options.name}", flush=True))
