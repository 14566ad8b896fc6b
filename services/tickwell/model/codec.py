"""Messages to and from plain data, in the vocabulary of manifests, flags, SDK keywords and `-o json`.

The descriptors drive it: enums are lower-case words, durations and times are text, and a field marked
`json` is the value itself. It checks form only; `validate` checks sense.
"""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, TypeVar

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from tickwell.model import scalars, times
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted, suggest
from tickwell.model.scalars import Spelled, refuse
from tickwell.v1 import options_pb2

M = TypeVar("M", bound=Message)
# Takes a plain value and the zone, and gives what a message's constructor takes, or None for unset.
_Reader = Callable[[Any, str], Any]
_Writer = Callable[[Any], Any]

_DURATION = "google.protobuf.Duration"
_TIMESTAMP = "google.protobuf.Timestamp"
_INTEGER_RANGES = {
    FieldDescriptor.CPPTYPE_INT32: range(-(2**31), 2**31),
    FieldDescriptor.CPPTYPE_UINT32: range(2**32),
    FieldDescriptor.CPPTYPE_INT64: range(-(2**63), 2**63),
    FieldDescriptor.CPPTYPE_UINT64: range(2**64),
}
# What these optional fields mean when they are unset in a stored definition.
_IMPLIED = {"tickwell.v1.Job.paused": False, "tickwell.v1.App.auto_scale": True}
# What other schedulers call a job's fields, where the nearest spelling would mislead.
_SYNONYMS = {
    "schedule": "cron every second_delay at",
    "interval": "every second_delay",
    "command": "shell",
    "cmd": "shell",
    "url": "http",
    "args": "params",
    "tz": "timezone",
}


def is_json(field: FieldDescriptor) -> bool:
    return bool(field.GetOptions().Extensions[options_pb2.json])


def is_output_only(field: FieldDescriptor) -> bool:
    return bool(field.GetOptions().Extensions[options_pb2.output_only])


def is_map(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


@cache
def enum_words(enum: EnumDescriptor) -> dict[str, int]:
    """The number for each word, such as `round_robin`. The unspecified value has none."""
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in enum.values if value.number}


def from_plain(kind: type[M], data: Mapping[str, Any], *, zone: str = "UTC") -> M:
    """Builds a message. None leaves a field unset, and output-only fields are passed over.

    A time with no offset is in the message's own `timezone`, else in `zone`.
    """
    fields = _read_fields(kind.DESCRIPTOR, data, zone)  # type: ignore[arg-type]
    try:
        return kind(**fields)
    except ValueError:
        at_fault = next((name for name, value in fields.items() if _has_surrogate(value)), "")
        raise InvalidArgument(
            "the text is not valid Unicode; give it as UTF-8", reason="BAD_VALUE", field=at_fault
        ) from None


def to_plain(message: Message, *, defaults: bool = False, definition: bool = False) -> dict[str, Any]:
    """The fields that are set, or with `defaults` all of them: zeroes as such, and the unset as None.

    With `definition`, what the server adds is left out: the etag and output-only fields.
    """
    writers, blanks = _writers(message.DESCRIPTOR, defaults, definition)
    plain = {name: blank() if blank in (list, dict) else blank for name, blank in blanks} if defaults else {}
    for field, value in message.ListFields():
        if entry := writers.get(field):
            name, write = entry
            plain[name] = write(value) if write else value
    return plain


def _has_surrogate(value: object) -> bool:
    return any("\ud800" <= char <= "\udfff" for char in json.dumps(value, ensure_ascii=False, default=str))


def _read_fields(descriptor: Descriptor, data: Any, zone: str) -> dict[str, Any]:
    readers = _readers(descriptor)
    if type(data) is not dict and not isinstance(data, Mapping):
        raise refuse(data, f"a mapping with fields such as {', '.join(list(readers)[:4])}")
    if "timezone" in data and isinstance(data["timezone"], str):
        zone = data["timezone"] or zone
    fields = {}
    for name, value in data.items():
        read = readers.get(name)
        if read is None:
            otherwise = "remove it, or see the manual for the fields" if len(readers) > 12 else ""
            remedy = suggest_field(descriptor, str(name), otherwise)
            raise InvalidArgument(
                f"there is no such field; {remedy}", reason="UNKNOWN_FIELD", field=_label(name)
            )
        if value is None:
            continue
        try:
            fields[name] = value if read is _text and type(value) is str else read(value, zone)
        except InvalidArgument as error:
            raise error if error.reason == "BAD_TIMEZONE" else within(name, error) from None
    return fields


def suggest_field(descriptor: Descriptor, name: str, otherwise: str = "") -> str:
    """The remedy for an unknown field. It names no output-only one, whose value would be passed over."""
    stated = [field.name for field in descriptor.fields if not is_output_only(field)]
    if ours := [field for field in _SYNONYMS.get(name.lower(), "").split() if field in stated]:
        return f"use {' or '.join(ours)}"
    return suggest(name, stated, otherwise)


def _label(key: object) -> str:
    """A user's key, fit to stand in a field's path."""
    return " ".join(str(key)[:80].split())


def within(path: str, error: InvalidArgument) -> InvalidArgument:
    """The same error, with its field named from further out."""
    dot = "." if error.field and not error.field.startswith("[") else ""
    return InvalidArgument(error.message, reason=error.reason, field=f"{path}{dot}{error.field}")


@cache
def _readers(descriptor: Descriptor) -> dict[str, _Reader]:
    return {field.name: _field_reader(field) for field in descriptor.fields}


def _field_reader(field: FieldDescriptor) -> _Reader:
    if is_output_only(field):
        return lambda value, zone: None
    if field.message_type and is_map(field):
        return _map_reader(_value_reader(field.message_type.fields_by_name["value"]))
    read = _value_reader(field)
    return _list_reader(read, is_json(field)) if field.is_repeated else read


def _value_reader(field: FieldDescriptor) -> _Reader:
    if message := field.message_type:
        if message.full_name == _DURATION:
            return _duration
        if message.full_name == _TIMESTAMP:
            return lambda value, zone: _timestamp(value, zone, field.name == "end")
        return lambda value, zone: value if isinstance(value, Message) else _read_fields(message, value, zone)
    if field.enum_type:
        words = enum_words(field.enum_type)
        return lambda value, zone: _word(value, words)
    if bounds := _INTEGER_RANGES.get(field.cpp_type):
        return lambda value, zone: scalars.integer(value, bounds)
    if field.cpp_type == field.CPPTYPE_BOOL:
        return lambda value, zone: scalars.boolean(value)
    if field.cpp_type != field.CPPTYPE_STRING or field.type == field.TYPE_BYTES:
        return lambda value, zone: value
    return (lambda value, zone: scalars.json_text(value)) if is_json(field) else _text


def _map_reader(read: _Reader) -> _Reader:
    def read_map(mapping: Any, zone: str) -> dict[str, Any]:
        if not isinstance(mapping, dict | Mapping):
            raise refuse(mapping, "a mapping such as {name: value}")
        entries = {}
        for key, value in mapping.items():
            try:
                entries[scalars.text(key)] = read("" if value is None else value, zone)
            except InvalidArgument as error:
                raise within(_label(key), error) from None
        return entries

    return read_map


def _list_reader(read: _Reader, of_json: bool) -> _Reader:
    def read_list(values: Any, zone: str) -> list[Any]:
        if not isinstance(values, list | tuple | range | set | frozenset):
            if of_json:
                raise refuse(values, "a list of values such as [0, 1, 2]")
            # No name, word or date holds a comma.
            values = values.replace(",", " ").split() if isinstance(values, str) else [values]
        items = []
        for index, value in enumerate(values):
            try:
                items.append(read(value, zone))
            except InvalidArgument as error:
                raise within(f"[{index}]", error) from None
        return items

    return read_list


def _text(value: Any, zone: str) -> str:
    return scalars.text(value)


def _word(value: Any, words: dict[str, int]) -> int:
    word = scalars.text(value).strip().lower().replace("-", "_").replace(" ", "_")
    if word not in words:
        raise InvalidArgument(f"{quoted(value)} is not a choice; {suggest(word, words)}", reason="BAD_VALUE")
    return words[word]


def _duration(value: Any, zone: str) -> Duration:
    if type(value) is not str:
        value = value.value if isinstance(value, Spelled) else value
        if isinstance(value, bool) or not isinstance(value, str | int | float | timedelta):
            raise refuse(value, "a duration such as 90s")
    return _parsed_duration(value)


@lru_cache(1024)
def _parsed_duration(value: str | float | timedelta) -> Duration:
    return times.to_duration(times.parse_duration(value))


def _timestamp(value: Any, zone: str, closing: bool) -> Message:
    if not isinstance(value, datetime):
        if not isinstance(value, str | date):
            raise refuse(value, "a time such as 2027-12-24T18:30:00Z")
        value = str(value).strip()
        if closing and ":" not in value and len(value) <= len("24 Dec 2027"):
            times.parse_time(value)  # so that a fault quotes what was written
            value += "T23:59:59.999"  # a bare date as an inclusive end takes in its whole day
    return times.to_timestamp(times.parse_time(value, zone))


@cache
def _writers(
    descriptor: Descriptor, defaults: bool, definition: bool
) -> tuple[dict[FieldDescriptor, tuple[str, _Writer | None]], list[tuple[str, Any]]]:
    """How to write each field that is set, and what stands for each that is not."""
    fields = [f for f in descriptor.fields if not (definition and (is_output_only(f) or f.name == "etag"))]
    return (
        {field: (field.name, _field_writer(field, defaults, definition)) for field in fields},
        [(field.name, _blank(field)) for field in fields],
    )


def _blank(field: FieldDescriptor) -> Any:
    if field.is_repeated:
        return dict if is_map(field) else list
    if field.has_presence or field.enum_type or is_json(field):
        return _IMPLIED.get(field.full_name)
    return field.default_value


def _field_writer(field: FieldDescriptor, defaults: bool, definition: bool) -> _Writer | None:
    if is_map(field):
        return lambda entries: dict(sorted(entries.items()))  # every map holds text or numbers
    write = _value_writer(field, defaults, definition)
    if not field.is_repeated:
        return write
    return (lambda values: [write(value) for value in values]) if write else list


def _value_writer(field: FieldDescriptor, defaults: bool, definition: bool) -> _Writer | None:
    if message := field.message_type:
        if message.full_name == _DURATION:
            return lambda value: times.format_duration(times.duration_ms(value))
        if message.full_name == _TIMESTAMP:
            return lambda value: times.format_time(times.timestamp_ms(value))
        return lambda value: to_plain(value, defaults=defaults, definition=definition)
    if field.enum_type:
        words = {number: word for word, number in enum_words(field.enum_type).items()}
        return lambda number: words.get(number, number)
    return scalars.json_value if is_json(field) else None
