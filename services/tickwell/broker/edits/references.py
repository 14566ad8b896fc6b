"""What a definition names must exist, and what is named cannot be deleted."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from tickwell.broker.draft import Draft
from tickwell.internal.v1.stored_pb2 import StoredApp, StoredJob
from tickwell.model import conditions, limits
from tickwell.model.errors import FailedPrecondition, InvalidArgument
from tickwell.model.names import split_job
from tickwell.store import keys
from tickwell.v1.flow_pb2 import Flow

KINDS = {
    keys.APPS: "app",
    keys.CALENDARS: "calendar",
    keys.CHANNELS: "channel",
    keys.FLOWS: "flow",
    keys.JOBS: "job",
}


def require(draft: Draft, prefix: str, name: str, field: str) -> None:
    if (draft.encoded_job(name) if prefix == keys.JOBS else draft.encoded(prefix + name)) is not None:
        return
    kind = KINDS[prefix]
    known = sorted(key.removeprefix(prefix) for key in draft.catalog.others if key.startswith(prefix))
    others = f", or name one of {', '.join(known[:10])}" if known else ""
    raise InvalidArgument(
        f"there is no {kind} {name!r}; define it first, or in the same manifest{others}",
        reason=f"UNKNOWN_{kind.upper()}",
        field=field,
    )


def require_channels(draft: Draft, names: Iterable[str], field: str) -> None:
    for name in names:
        require(draft, keys.CHANNELS, name, field)


@lru_cache(maxsize=2 * limits.SHARED_DEFINITIONS)
def named_by(encoded_flow: bytes) -> list[tuple[str, str, str]]:
    """The prefix and name of everything that a flow names, each with the field that does."""
    flow = Flow.FromString(encoded_flow)
    found = [(keys.CHANNELS, name, "then.notify") for name in flow.then.notify]
    jobs = [(flow.then.run_job, "then.run_job")] if flow.then.run_job else []
    for field, text in (("when", flow.when), ("until", flow.until)):
        if text:
            condition = conditions.parse(text, field)
            found += [(keys.CALENDARS, name, field) for name in sorted(condition.calendars)]
            jobs += [(name, field) for name in sorted(condition.jobs)]
    return found + [(keys.JOBS, "/".join(split_job(name)), field) for name, field in jobs]


def named_by_flows(draft: Draft) -> dict[str, str]:
    """Store key -> a flow that names it."""
    if draft.flow_references is None:
        found = draft.flow_references = {}
        for name in {*draft.catalog.flows, *(flow.name for flow in draft.staged_under(keys.FLOWS, Flow))}:
            encoded = draft.encoded(keys.FLOWS + name)
            try:
                found.update((prefix + named, name) for prefix, named, _ in named_by(encoded or b""))
            except InvalidArgument:
                continue  # a stored flow that cannot be read holds nothing back
    return draft.flow_references


def require_unnamed(draft: Draft, prefix: str, name: str, field: str) -> None:
    user = next(_users(draft, prefix, name), None)
    if user is not None:
        kind = KINDS[prefix]
        raise FailedPrecondition(
            f"{kind} {name} is named by {user}; change or delete that first",
            reason=f"{kind.upper()}_IN_USE",
            field=field,
        )


def _users(draft: Draft, prefix: str, name: str) -> Iterator[str]:
    if flow := named_by_flows(draft).get(prefix + name):
        yield f"flow {flow}"
    if prefix == keys.JOBS:
        return
    index = draft.catalog.jobs
    for key in (index.by_calendar if prefix == keys.CALENDARS else index.by_channel).get(name, ()):
        if keys.JOBS + key not in draft.staged:
            yield f"job {key}"
    for stored in draft.staged_under(keys.JOBS, StoredJob):
        job = stored.job
        if name in ([job.calendar] if prefix == keys.CALENDARS else job.alerts.notify):
            yield f"job {job.app}/{job.name}"
    if prefix == keys.CHANNELS:
        kept = (app for known, app in draft.catalog.apps.items() if keys.APPS + known not in draft.staged)
        for app in (*kept, *draft.staged_under(keys.APPS, StoredApp)):
            if name in app.app.alerts.notify:
                yield f"app {app.app.name}"
