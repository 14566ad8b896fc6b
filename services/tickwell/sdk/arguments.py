"""The forms that arguments may take."""

import os
import re
from collections.abc import Iterable
from datetime import datetime

from tickwell.model.times import parse_duration
from tickwell.sdk.record import DurationLike

_OFFSET = re.compile(r":\d\d(\.\d+)? ?([Zz]|[+-]\d\d(:?\d\d)?)$")


def needs_zone(*times: object) -> bool:
    """Whether any of these times lacks an offset."""
    return any(
        time.tzinfo is None if isinstance(time, datetime) else not _OFFSET.search(str(time).strip())
        for time in times
        if time is not None
    )


def several(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def new_request_id() -> str:
    return os.urandom(16).hex()


def seconds(timeout: DurationLike | None) -> float | None:
    return None if timeout is None else parse_duration(timeout, "timeout") / 1000
