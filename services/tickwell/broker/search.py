"""Finds the jobs that a list asks for, from the indexes alone, a slice of the catalog at a time."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection

from tickwell.broker.job_index import JobIndex, tag_text
from tickwell.v1.job_service_pb2 import ListJobsRequest

Filter = Callable[[list[str]], list[str]]

_SLICE = 10_000


async def find_jobs(
    index: JobIndex, request: ListJobsRequest, scope: Collection[str], after: str, limit: int
) -> tuple[list[str], int]:
    """The first `limit` keys past `after`, and how many match in all if this is the first page.

    `scope` is the caller's apps, or empty for all.
    """
    first_app = after.partition("/")[0]
    named = [request.app] if request.app else sorted(scope)
    apps = [app for app in named if app >= first_app] if named else list(index.apps.irange(first_app))
    if request.sub_app:
        owner = request.sub_app.rpartition("-")[0]
        apps = [app for app in apps if app == owner or request.sub_app.isdecimal()]
    filters = _filters(index, request)
    counting = not after and bool(filters)
    found: list[str] = []
    total = 0
    async for keys in _slices(index, apps, after, _SLICE if filters else limit):
        for keep in filters:
            keys = keep(keys)
        total += len(keys)
        found += keys[: limit - len(found)]
        if len(found) == limit and not counting:
            break
    if not after and not filters:
        total = sum(index.apps[app].count for app in apps if app in index.apps)
    return found, 0 if after else total


async def _slices(index: JobIndex, apps: list[str], after: str, size: int) -> AsyncIterator[list[str]]:
    work = 0
    for app in apps:
        for keys in index.keys_of(app, after if after.startswith(f"{app}/") else "", size):
            yield keys
            work += len(keys) + 100
            if work >= _SLICE:
                work = 0
                await asyncio.sleep(0)


def _filters(index: JobIndex, request: ListJobsRequest) -> list[Filter]:
    """Each takes keys of one app. The most selective come first."""
    filters: list[Filter] = []
    if request.sub_app:
        number = request.sub_app.rpartition("-")[2]
        filters.append(lambda keys: _among(keys, _sub_app(index, keys[0].partition("/")[0], number)))
    if request.set:
        filters.append(lambda keys: _among(keys, index.by_set.get(request.set, ())))
    if request.HasField("paused"):
        paused, wanted = index.paused, request.paused
        filters.append(lambda keys: [key for key in keys if (key in paused) is wanted])
    filters += [_tagged(index.tags, tag_text({name: value})) for name, value in request.tags.items()]
    if needle := request.search.strip().lower():
        filters.append(lambda keys: [key for key in keys if needle in key.lower()])
    return filters


def _sub_app(index: JobIndex, app: str, number: str) -> Collection[str]:
    readable = number.isdecimal() and len(number) < 10
    return index.apps[app].sub_apps.get(int(number), ()) if readable else ()


def _among(keys: list[str], members: Collection[str]) -> list[str]:
    return list(filter(members.__contains__, keys))


def _tagged(tags: dict[str, str], text: str) -> Filter:
    return lambda keys: [key for key in keys if text in tags.get(key, "")]
