"""How the cluster stands, what is wrong with it, and what to do. It answers whatever else is down."""

import asyncio
from collections.abc import Iterator
from importlib.metadata import version

from tickwell.broker.catalog import Catalog
from tickwell.broker.context import Broker
from tickwell.internal.v1.control_pb2 import DescribeRequest, DescribeResponse
from tickwell.model import limits
from tickwell.model.errors import TickwellError
from tickwell.rpc.access import Caller
from tickwell.store import keys
from tickwell.store.base import Usage
from tickwell.v1.cluster_pb2 import Problem, Status

_VERSION = version("tickwell")
_PATIENCE_SECONDS = 2.0
_NEARLY_FULL = 0.8


async def status(broker: Broker, caller: Caller, with_series: bool) -> Status:
    holder, catalog = broker.holder, broker.catalog
    result = Status(store=broker.store.kind, version=_VERSION)
    for part in await asyncio.gather(
        _of_store(broker), _of_scheduler(broker, caller), broker.history.report(caller.apps, with_series)
    ):
        result.MergeFrom(part)
    member = holder.member
    result.scheduler, result.epoch = member.name if member else "", holder.epoch
    result.spares.extend(sorted(holder.members.keys() - {result.scheduler}))
    result.brokers, result.agents = broker.leadership.count, broker.directory.agents
    if caller.apps:
        result.apps = len(caller.apps & catalog.apps.keys())
        result.jobs = sum(catalog.jobs.apps[app].count for app in caller.apps if app in catalog.jobs.apps)
    else:
        result.apps, result.jobs = len(catalog.apps), catalog.job_count
    if not result.agents:
        result.problems.add(
            reason="NO_AGENT",
            message="no agent is connected, so nothing can run",
            remedy="start one with `tickwell agent`",
        )
    result.problems.extend(_catalog_problems(catalog, caller))
    if not caller.apps:  # they name flows and servers, which may be other apps'
        result.problems.extend(broker.directory.problems())
    result.healthy = not result.problems
    return result


async def _of_store(broker: Broker) -> Status:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            usage = await broker.store.usage()
            await broker.catalog.fresh()  # a member that has lost its quorum still tells its size
    except (TickwellError, TimeoutError) as error:
        problem = Problem(
            reason="STORE_UNAVAILABLE",
            message=f"the store does not answer, so no new run opens and nothing can be changed: "
            f"{str(error) or 'it timed out'}",
            remedy="bring back a majority of etcd's members; jobs then catch up by themselves",
        )
        return Status(problems=[problem])
    return Status(
        store_bytes=usage.size,
        store_quota_bytes=usage.quota,
        problems=store_problems(broker.store.kind, usage),
    )


def store_problems(kind: str, usage: Usage) -> list[Problem]:
    sizes = f"{usage.in_use // limits.MIB:,} MiB of {usage.quota // limits.MIB:,} MiB in use"
    more = (
        "raise etcd's --quota-backend-bytes" if kind == "etcd" else "free space on its disk, or move to etcd"
    )
    if usage.full:
        message = f"the store is full ({sizes}), so no new run opens and nothing can be saved"
        remedy = f"the broker keeps trying to reclaim space; if this lasts, {more}"
        if kind == "etcd":
            remedy += ", or compact it and run `etcdctl defrag` and `etcdctl alarm disarm`"
        return [Problem(reason="STORE_FULL", message=message, remedy=remedy)]
    if usage.quota and usage.in_use > _NEARLY_FULL * usage.quota:
        message = f"the store is nearly full ({sizes}); once it is, no new run opens"
        return [Problem(reason="STORE_NEARLY_FULL", message=message, remedy=f"delete jobs, or {more}")]
    return []


async def _of_scheduler(broker: Broker, caller: Caller) -> Status:
    holder = broker.holder
    if broker.cluster.restoring or broker.restoring.locked():
        problem = Problem(
            reason="RESTORING",
            message="a restore has not finished, and no job fires until it has",
            remedy="wait for it or, if it was interrupted, run `tickwell restore` again",
        )
    elif holder.member is None:
        remedy = "start one with `tickwell scheduler`"
        if holder.members:
            drained = holder.members.keys() <= broker.catalog.drained
            remedy = (
                "`tickwell server resume` a drained one" if drained else "wait for a spare to load its jobs"
            )
        problem = Problem(
            reason="NO_SCHEDULER", message="no scheduler holds the role, so no job fires", remedy=remedy
        )
    else:
        try:
            request = DescribeRequest(apps=caller.apps)
            seen: DescribeResponse = await holder.call("Describe", request, patience=_PATIENCE_SECONDS)
            return Status(running=seen.running, queued=seen.queued, problems=seen.problems)
        except TickwellError as error:
            message, _, remedy = error.message.partition("; ")
            problem = Problem(
                reason=error.reason, message=message, remedy=remedy or "see the scheduler's log"
            )
    return Status(problems=[problem])


def _catalog_problems(catalog: Catalog, caller: Caller) -> Iterator[Problem]:
    seen = sorted(
        key
        for key in catalog.unreadable
        if not caller.apps or (key.startswith(keys.JOBS) and caller.sees(key.split("/")[2]))
    )
    if seen:
        others = f", nor can {len(seen) - 1:,} more" if len(seen) > 1 else ""
        yield Problem(
            reason="UNREADABLE_RECORD",
            message=f"the stored record {seen[0]} cannot be used ({catalog.unreadable[seen[0]]}){others}",
            remedy="apply that definition again, or delete it",
        )
    if catalog.job_count > 0.9 * limits.JOBS:
        yield Problem(
            reason="NEAR_JOB_LIMIT",
            message=f"the cluster is close to its limit of {limits.JOBS:,} jobs",
            remedy="delete some, or divide the apps among clusters",
        )
