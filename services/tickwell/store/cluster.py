"""The record that makes a prefix a cluster: its format, its generation and its secret."""

import asyncio
import secrets
import time

from tickwell.internal.v1.stored_pb2 import Cluster
from tickwell.model.errors import FailedPrecondition, Unavailable
from tickwell.store import keys
from tickwell.store.base import Put, Store
from tickwell.store.mirror import RETRY_SECONDS, Mirror

FORMAT = 1
JOIN_SECONDS = 30


def new_cluster() -> Cluster:
    return Cluster(format=FORMAT, generation=secrets.token_hex(8), secret=secrets.token_urlsafe(32))


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise FailedPrecondition(
            f"{what} has format {found}, and this release reads up to {known}: upgrade Tickwell",
            reason="NEWER_FORMAT",
        )


async def join(store: Store) -> Cluster:
    """Reads the cluster's record, creating it if this is the first service. Waits out a short outage."""
    deadline = time.monotonic() + JOIN_SECONDS
    while True:
        try:
            while not (items := (await store.range(keys.CLUSTER)).items):
                await store.txn({keys.CLUSTER: 0}, [Put(keys.CLUSTER, new_cluster().SerializeToString())])
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(RETRY_SECONDS)
        else:
            cluster = Cluster.FromString(items[0].value or b"")
            check_format(cluster.format, FORMAT, "the cluster's stored data")
            return cluster


async def await_new_generation(store: Store, generation: str, *, restoring: bool = False) -> None:
    """Returns when a restore has begun or replaced the generation.

    A service that joined during a restore says so with `restoring`, and is woken when that one ends.
    """
    record = Mirror(store, keys.CLUSTER)
    async with asyncio.TaskGroup() as tasks:
        following = tasks.create_task(record.run())
        await record.ready()
        while item := record.items.get(keys.CLUSTER):
            cluster = Cluster.FromString(item.value or b"")
            if (cluster.generation, cluster.restoring) != (generation, restoring):
                break
            await record.changed()
        following.cancel()
