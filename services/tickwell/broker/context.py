"""The parts of a broker, as handed to each of them and to every servicer."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickwell.broker.alerts import Alerts
    from tickwell.broker.balancer import Directory
    from tickwell.broker.catalog import Catalog
    from tickwell.broker.history import History
    from tickwell.broker.holder import Holder
    from tickwell.broker.leader import Leadership
    from tickwell.broker.options import BrokerOptions
    from tickwell.broker.writer import Writer
    from tickwell.internal.v1.stored_pb2 import Cluster
    from tickwell.rpc.access import Tokens
    from tickwell.store.base import Store


@dataclass
class Broker:
    """Lasts for one generation. The last three parts are built from it, in their order here."""

    options: BrokerOptions
    store: Store
    cluster: Cluster
    catalog: Catalog
    writer: Writer
    holder: Holder
    leadership: Leadership
    tokens: Tokens
    # Held while this broker restores, so that it does not start over under its own call.
    restoring: asyncio.Lock = field(default_factory=asyncio.Lock)
    # Set when the broker begins to stop or to start over. Endless streams end on it.
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    history: History = field(init=False)
    alerts: Alerts = field(init=False)
    directory: Directory = field(init=False)
