"""Sends a manifest, and names the file and line of whatever the broker refuses."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import aclosing
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from tickwell.model.errors import InvalidArgument, TickwellError, Unavailable
from tickwell.sdk.definitions import AsyncApps
from tickwell.sdk.link import Link
from tickwell.v1.cluster_pb2 import ApplyRequest
from tickwell.v1.records import ApplyResult

ManifestLike: TypeAlias = Path | str | bytes | Mapping[str, Any]
"""The path of a file, its bytes, or the data that it would hold."""


class ApplyProgress(NamedTuple):
    stage: str
    """ "reading", "checking" or "writing"."""
    done: int
    total: int | None
    notes: tuple[str, ...] = ()
    """Once the file has been read: what its author should know of how."""


async def apply(
    link: Link, manifest: ManifestLike, name: str, head: ApplyRequest, tell: Callable[[ApplyProgress], object]
) -> ApplyResult:
    from tickwell.manifest.read import read_manifest  # Most clients never need it.

    if head.prune and not head.set:
        raise InvalidArgument("it deletes a set's other jobs, so name the set too", field="prune")
    if isinstance(manifest, Mapping):
        manifest, name = json.dumps(dict(manifest), default=_spell).encode(), name or "manifest"
    tell(ApplyProgress("reading", 0, None))
    zones = {app.name: app.timezone async for app in AsyncApps(link).list()}
    file = await link.brokers.wire.compute(
        lambda: read_manifest(manifest, name=name, app_zone=lambda app: zones.get(app, ""))
    )
    tell(ApplyProgress("checking", 0, len(file), tuple(file.notes)))

    def requests() -> Iterator[ApplyRequest]:
        for piece in file.pieces():
            yield ApplyRequest(manifest=piece, dry_run=head.dry_run, set=head.set, prune=head.prune)

    try:
        async with aclosing(link.stream(ApplyRequest, requests)) as responses:
            async for response in responses:
                if response.done:
                    return ApplyResult(response)
                changes = response.created + response.updated + response.deleted
                tell(ApplyProgress("writing", response.written, changes))
    except TickwellError as error:
        raise file.locate(error) from None
    raise Unavailable("the broker stopped before it had finished; apply the manifest again")


def _spell(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, date):
        return value.isoformat()
    raise InvalidArgument(
        f"a {type(value).__name__} cannot stand in a manifest; use dicts, lists, text and numbers"
    )
