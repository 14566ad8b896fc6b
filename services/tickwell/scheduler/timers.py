"""Timers as a heap of per-millisecond buckets, so that a herd costs one heap operation."""

from heapq import heappop, heappush
from typing import Generic, TypeVar

from tickwell.scheduler.jobs import NEVER

T = TypeVar("T")


class Timers(Generic[T]):
    """Nothing is ever removed early. Whoever takes an item checks that its timer still stands."""

    __slots__ = ("_buckets", "_times")

    def __init__(self) -> None:
        self._buckets: dict[int, list[T]] = {}
        self._times: list[int] = []

    def add(self, time: int, item: T) -> None:
        bucket = self._buckets.get(time)
        if bucket is None:
            self._buckets[time] = [item]
            heappush(self._times, time)
        else:
            bucket.append(item)

    def earliest(self) -> int:
        return self._times[0] if self._times else NEVER

    def take(self, limit: int) -> list[T]:
        """Removes up to `limit` items of the earliest bucket, in the order they were added."""
        bucket = self._buckets[self._times[0]]
        if len(bucket) <= limit:
            return self._buckets.pop(heappop(self._times))
        taken = bucket[:limit]
        del bucket[:limit]
        return taken
