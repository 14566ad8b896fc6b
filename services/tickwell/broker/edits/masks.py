"""Update masks, and the fields that a client cannot write."""

from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from tickwell.model.codec import is_output_only
from tickwell.model.errors import Conflict, InvalidArgument
from tickwell.model.names import quoted, suggest

M = TypeVar("M", bound=Message)


@cache
def not_stored(descriptor: Any) -> tuple[str, ...]:
    return tuple(field.name for field in descriptor.fields if field.name == "etag" or is_output_only(field))


def strip(message: M) -> M:
    """Clears, in place, what is never stored: the etag, and output-only and unknown fields."""
    for name in not_stored(message.DESCRIPTOR):
        message.ClearField(name)
    message.DiscardUnknownFields()
    return message


def merge(stored: M, patch: M, mask: FieldMask, rivals: Sequence[Sequence[str]] = ()) -> M:
    """A copy of `stored` with the masked fields of `patch`. Setting one of some rivals clears the rest."""
    descriptor: Any = patch.DESCRIPTOR
    stated = [field.name for field, _ in patch.ListFields()]
    paths = list(mask.paths) or stated
    if paths == ["*"]:
        paths = [field.name for field in descriptor.fields]
    for path in paths:
        _check_path(descriptor, path)
    merged = type(stored)()
    merged.CopyFrom(stored)
    written = {path.partition(".")[0] for path in paths}.intersection(stated)
    for group in rivals:
        if not written.isdisjoint(group):
            for name in set(group) - written:
                merged.ClearField(name)
    for path in paths:
        if path not in ("app", "name"):
            _replace(merged, patch, path.split("."))
    return strip(merged)


def check_etag(sent: str, current: str, what: str) -> None:
    if sent and sent != current:
        raise Conflict(
            f"{what} has changed since etag {quoted(sent)}; read it again and repeat the change",
            reason="STALE_ETAG",
            field="etag",
        )


def _replace(target: Message, source: Message, path: list[str]) -> None:
    name, *rest = path
    if rest:
        if source.HasField(name) or target.HasField(name):
            _replace(getattr(target, name), getattr(source, name), rest)
        return
    target.ClearField(name)
    target.MergeFrom(
        type(source)(**{field.name: value for field, value in source.ListFields() if field.name == name})
    )


def _check_path(descriptor: Descriptor, path: str) -> None:
    within: Any = descriptor
    for name in path.split("."):
        fields = within.fields_by_name if within else {}
        if name not in fields:
            remedy = suggest(name, fields, "name a field, or a list or a map as a whole")
            raise InvalidArgument(
                f"{quoted(path)} is not a field of {descriptor.name}; {remedy}",
                reason="BAD_MASK",
                field="update_mask",
            )
        within = None if fields[name].is_repeated else fields[name].message_type
