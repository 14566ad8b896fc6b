"""What a broker is started with."""

from dataclasses import dataclass, field
from pathlib import Path

from tickwell.rpc.tls import Tls


@dataclass(frozen=True)
class BrokerOptions:
    listen: str = "127.0.0.1:7400"
    http: str = "127.0.0.1:7480"
    history: str = "sqlite:///tickwell-history.db"  # or postgresql://...
    retention_ms: int = 7 * 24 * 3_600_000
    history_bytes: int = 10 * 1000**3
    role_policy: str = "auto"  # or "manual"
    tls: Tls = field(default_factory=Tls)
    secrets: Path | None = None  # the folder that ${secret:NAME} in a channel's URL is read from

    @property
    def history_kind(self) -> str:
        return "sqlite" if self.history.startswith("sqlite") else "postgresql"
