"""Wires a broker together and runs it.

The catalog and the tokens are plain mirrors, and last as long as the process. Everything else belongs to one
generation, and starts over at the same addresses when a restore begins or ends.
"""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Callable

from tickwell.broker.alerts import Alerts
from tickwell.broker.api.server import build_server
from tickwell.broker.balancer import Directory
from tickwell.broker.catalog import Catalog
from tickwell.broker.context import Broker
from tickwell.broker.history import History
from tickwell.broker.holder import Holder
from tickwell.broker.http import serve_http
from tickwell.broker.leader import Leadership, reclaim
from tickwell.broker.options import BrokerOptions
from tickwell.broker.writer import Writer
from tickwell.internal.v1.stored_pb2 import Cluster
from tickwell.model.errors import Unavailable
from tickwell.rpc.access import Tokens
from tickwell.rpc.server import Server
from tickwell.rpc.tasks import Parts, Stopped
from tickwell.store import keys
from tickwell.store.base import Store
from tickwell.store.cluster import await_new_generation, join
from tickwell.store.mirror import mirror

__all__ = ["BrokerOptions", "serve"]

log = logging.getLogger(__name__)

_GRACE_SECONDS = 2.0
_FULL_CHECK_SECONDS = 3


async def serve(
    options: BrokerOptions,
    store: Store,
    stop: asyncio.Event,
    on_ready: Callable[[str, str], None],
) -> None:
    """Runs until `stop` is set. `on_ready` is called once, with the gRPC and HTTP addresses."""
    parts, catalog, tokens = Parts(stop), Catalog(store), Tokens(store)
    announced = False
    with contextlib.suppress(Stopped):
        cluster = await parts.watch(join(store))
        async with parts.running(mirror(store, keys.DEFINITIONS, catalog), tokens.run()):
            while True:
                broker = _assemble(options, store, cluster, catalog, tokens)
                async with _serving(broker, parts) as (listen, http):
                    options = dataclasses.replace(options, listen=listen, http=http)
                    if not announced:
                        announced = True
                        on_ready(listen, http)
                    await parts.watch(_superseded(broker))
                    await broker.leadership.stand_down()
                log.info("starting over after a restore")
                cluster = await parts.watch(_rejoin(store))


def _assemble(
    options: BrokerOptions, store: Store, cluster: Cluster, catalog: Catalog, tokens: Tokens
) -> Broker:
    catalog.listeners.clear()
    holder = Holder(store, cluster, catalog, options.tls)
    writer = Writer(store, cluster, catalog, holder)
    leadership = Leadership(store, options.history_kind, eligible=not cluster.restoring)
    return Broker(options, store, cluster, catalog, writer, holder, leadership, tokens)


@contextlib.asynccontextmanager
async def _serving(broker: Broker, parts: Parts) -> AsyncIterator[tuple[str, str]]:
    """Starts each part after those that it needs, and stops them in the opposite order."""
    leadership = broker.leadership
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(parts.running(leadership.run(), broker.holder.run()))
        for ready in (leadership.admitted.wait, broker.holder.election.ready, broker.tokens.ready):
            await parts.watch(ready())
        placeholder = await stack.enter_async_context(contextlib.AsyncExitStack())
        await placeholder.enter_async_context(_loading(broker))
        await parts.watch(broker.catalog.ready())

        broker.history = History(broker)
        broker.alerts = Alerts(broker)
        broker.directory = Directory(broker)
        await parts.watch(broker.history.open())
        stack.push_async_callback(broker.history.close)
        await stack.enter_async_context(
            parts.running(
                broker.writer.run(),
                broker.history.run(),
                broker.alerts.run(),
                broker.directory.run(),
                leadership.while_leading(lambda: _keep_room(broker.store)),
            )
        )

        server = build_server(broker)
        await placeholder.aclose()
        listen = await server.start()
        stack.push_async_callback(server.stop, _GRACE_SECONDS)
        http = await stack.enter_async_context(serve_http(broker, listen))
        stack.callback(broker.stopping.set)
        stack.callback(server.set_serving, False)
        yield listen, http


@contextlib.asynccontextmanager
async def _loading(broker: Broker) -> AsyncIterator[None]:
    """A million jobs take a while to load. Meanwhile agents and clients learn that waiting will help."""
    server = Server(broker.options.listen, broker.options.tls, broker.tokens, str)
    server.refuse_all(
        Unavailable("the broker is loading its jobs; try again shortly", reason="BROKER_LOADING")
    )
    await server.start()
    try:
        yield
    finally:
        await server.stop(0)


async def _superseded(broker: Broker) -> None:
    """Returns when a restore has begun or ended, and this broker's own call to it, if any, is over."""
    cluster = broker.cluster
    await await_new_generation(broker.store, cluster.generation, restoring=cluster.restoring)
    async with broker.restoring:
        pass


async def _rejoin(store: Store) -> Cluster:
    while True:
        try:
            return await join(store)
        except Unavailable as error:
            log.warning("cannot read the store: %s", error)
            await asyncio.sleep(1)


async def _keep_room(store: Store) -> None:
    while True:
        with contextlib.suppress(Unavailable):
            if (await store.usage()).full:
                await reclaim(store)
        await asyncio.sleep(_FULL_CHECK_SECONDS)
