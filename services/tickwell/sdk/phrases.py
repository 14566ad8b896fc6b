"""What the command line and the console both say of records."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickwell.v1.records import Job, Run, Task


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(number: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if number >= scale:
            return f"{round(number / scale, 1):g} {unit}"
    return count_of(number, "byte")


def as_json(value: object, indent: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2 if indent else None)


def flatten(definition: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """{"http": {"url": u}} as {"http.url": u}, all as text. A field that holds JSON stays whole."""
    flat: dict[str, str] = {}
    for name, value in definition.items():
        path = prefix + name
        if path in ("params", "shards"):
            flat[path] = as_json(value)
        elif isinstance(value, Mapping):
            flat |= flatten(value, f"{path}.")
        elif isinstance(value, list):
            flat[path] = ", ".join(map(str, value))
        else:
            flat[path] = value if isinstance(value, str) else as_json(value)
    return flat


def action(job: "Job") -> tuple[str, str]:
    """The kind of a job's action, and one line about it."""
    if job.handler:
        return "handler", job.handler
    if job.shell:
        return "shell", job.shell
    if job.http:
        return "http", f"{job.http.method} {job.http.url}".strip()
    return "script", job.script.interpreter if job.script else ""


def why(work: "Run | Task") -> str:
    """The reason. Of work that failed in one task, that names only the kind, and the error says more."""
    return ((work.state == "failed" and work.server and work.error) or work.reason)[:300]
