"""The forms that arguments may take."""

import os
from collections.abc import Iterable

from tickwell.model.times import lacks_offset, parse_duration
from tickwell.sdk.record import DurationLike


def needs_zone(*times: object) -> bool:
    return any(map(lacks_offset, times))


def several(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def new_request_id() -> str:
    return os.urandom(16).hex()


def seconds(timeout: DurationLike | None) -> float | None:
    return None if timeout is None else parse_duration(timeout, "timeout") / 1000
