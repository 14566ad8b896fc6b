"""Calendars, channels and flows, which all apps share."""

from enum import StrEnum

from google.protobuf.message import Message

from tickwell.broker.draft import Draft
from tickwell.broker.edits import references
from tickwell.internal.v1.stored_pb2 import StoredCalendar
from tickwell.model import limits
from tickwell.model.errors import LimitExceeded, NotFound
from tickwell.store import keys
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    NONE = "none"


def put_calendar(draft: Draft, calendar: Calendar) -> Action:
    old = draft.get(keys.CALENDARS + calendar.name, StoredCalendar)
    if old is not None and old.calendar == calendar:
        return Action.NONE
    return put(draft, keys.CALENDARS, calendar.name, revise_calendar(old, calendar, draft.now))


def revise_calendar(old: StoredCalendar | None, calendar: Calendar, now: int) -> StoredCalendar:
    if old is None:
        return StoredCalendar(calendar=calendar, updated_at=now, earlier_at=now)
    return StoredCalendar(calendar=calendar, updated_at=now, earlier=old.calendar, earlier_at=old.updated_at)


def put_channel(draft: Draft, channel: Channel) -> Action:
    return put(draft, keys.CHANNELS, channel.name, channel)


def put_flow(draft: Draft, flow: Flow) -> Action:
    for prefix, name, field in references.named_by(flow.SerializeToString(deterministic=True)):
        references.require(draft, prefix, name, field)
    return put(draft, keys.FLOWS, flow.name, flow)


def put(draft: Draft, prefix: str, name: str, value: Message) -> Action:
    old = draft.get(prefix + name, type(value))
    if old == value:
        return Action.NONE
    limit = {keys.APPS: limits.APPS, keys.FLOWS: limits.FLOWS}.get(prefix, limits.SHARED_DEFINITIONS)
    if old is None and draft.count(prefix) >= limit:
        kind = references.KINDS[prefix]
        raise LimitExceeded(
            f"{kind} {name} would be past the limit of {limit:,} {kind}s; delete one that is not in use",
            reason=f"TOO_MANY_{kind.upper()}S",
            field="name",
        )
    draft.put(prefix + name, value)
    return Action.CREATE if old is None else Action.UPDATE


def delete(draft: Draft, prefix: str, name: str) -> None:
    if draft.encoded(prefix + name) is None and prefix + name not in draft.catalog.unreadable:
        raise not_found(prefix, name)
    if prefix in (keys.CALENDARS, keys.CHANNELS):
        references.require_unnamed(draft, prefix, name, "name")
    draft.delete(prefix + name)


def not_found(prefix: str, name: str) -> NotFound:
    kind = references.KINDS[prefix]
    return NotFound(
        f"there is no {kind} {name[:200]!r}; list the {kind}s to see those that exist",
        reason=f"{kind.upper()}_NOT_FOUND",
        field="name",
    )
