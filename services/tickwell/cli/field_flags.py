"""A flag for each field of a message, made from its descriptor, with the proto's comment as its help."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import click
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from tickwell.cli.commands import JSON, PAIR, PAIRS, Option, Parsed, merged, option, parse_json, split_commas
from tickwell.model.codec import enum_words, is_json, is_map
from tickwell.sdk.record import Record
from tickwell.v1.comments import COMMENTS

# A flag that is repeated reads better in the singular.
_ALIASES = {
    "tags": "--tag",
    "labels": "--label",
    "servers": "--server",
    "http__headers": "--http-header",
    "alerts__notify": "--notify",
}
_METAVARS = {"Duration": "DURATION", "Timestamp": "TIME"}


def _parse_shards(text: str) -> Any:
    if text.lstrip().startswith("["):
        return parse_json(text)
    try:
        return parse_json(f"[{text}]")
    except ValueError:
        return split_commas((text,))


def _parse_http(text: str) -> Any:
    return parse_json(text) if text.lstrip().startswith("{") else {"url": text}


# Those that take more than JSON, with what their help says of it.
_SHORTHANDS = {
    "shards": (Parsed("list", _parse_shards), "A JSON array, or values with commas."),
    "http": (Parsed("url|json", _parse_http), "A URL, or JSON with the fields below."),
}


def field_flags(message: Descriptor, sections: Mapping[str, str]) -> list[click.Parameter]:
    """`sections` names the heading that starts at a field."""
    flags: list[click.Parameter] = []
    section = "Options"
    for field in message.fields:
        section = sections.get(field.name, section)
        if f"{message.name}.{field.name}" in COMMENTS:
            flags += _flags(field, field.name, "Options" if field.name == "etag" else section)
    return flags


def _flags(field: FieldDescriptor, name: str, section: str) -> Iterator[Option]:
    """A nested message has a flag for the whole and one for each field: --http-url is `http__url`."""
    flag = _flag(name)
    comment = COMMENTS[field.full_name.removeprefix("tickwell.v1.")]
    nested = field.message_type
    kind: dict[str, Any] = {"metavar": "TEXT"}
    if name in _SHORTHANDS:
        kind = {"type": _SHORTHANDS[name][0]}
        comment += f" {_SHORTHANDS[name][1]}"
    elif is_map(field):
        # The value of a variable or a header may well be a=1,b=2.
        kind = {"type": PAIRS if name in ("tags", "labels") else PAIR, "multiple": True}
    elif field.is_repeated:
        kind = {"metavar": "A,B", "multiple": True}
    elif is_json(field):
        kind = {"type": JSON}
    elif nested and nested.name not in _METAVARS:
        kind = {"type": _whole([_flag(f"{name}__{inner.name}") for inner in nested.fields])}
    elif nested:
        kind = {"metavar": _METAVARS[nested.name]}
    elif field.enum_type:
        kind = {"metavar": "WORD", "shell_complete": lambda ctx, param, typed: _words(field, typed)}
    elif field.cpp_type == field.CPPTYPE_BOOL:
        flag, kind = f"{flag}/--no-{flag[2:]}", {"default": None}
    elif field.cpp_type != field.CPPTYPE_STRING:
        kind = {"metavar": "N"}
    if field.enum_type:
        comment += f" Choices: {', '.join(_words(field))}."
    aliases = [_ALIASES[name]] if name in _ALIASES else []
    yield Option([*aliases, flag, name], help=comment, section=section, **kind)
    if nested and not is_map(field) and nested.name not in _METAVARS:
        for inner in nested.fields:
            yield from _flags(inner, f"{name}__{inner.name}", section)


def _flag(name: str) -> str:
    return "--" + name.replace("__", "-").replace("_", "-")


def _whole(parts: list[str]) -> Parsed:
    """A nested message as JSON. Whoever types something else wants the flag for one of its parts."""

    def parse(text: str) -> Any:
        if not text.lstrip().startswith("{"):
            raise ValueError(f"{text[:60]!r} is not a JSON object; for one part, use {' or '.join(parts)}")
        return parse_json(text)

    return Parsed("json", parse)


def _words(field: FieldDescriptor, typed: str = "") -> list[str]:
    assert field.enum_type
    return [word for word in enum_words(field.enum_type) if word.startswith(typed)]


def given_fields(flags: Mapping[str, Any], current: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The flags that were given, as fields. Flags for parts of a nested message change `current`'s."""
    fields: dict[str, Any] = {}
    for name, value in sorted(flags.items()):
        if value is None or value == ():
            continue
        if isinstance(value, tuple):
            value = merged(value) if isinstance(value[0], dict) else split_commas(value)
        outer, _, inner = name.partition("__")
        if inner:
            whole = fields.get(outer, (current or {}).get(outer))
            value = {**(whole if isinstance(whole, dict) else {}), inner: value}
        fields[outer] = value
    return fields


def changed_fields(
    flags: Mapping[str, Any], clear: tuple[str, ...], read: Callable[[], Record]
) -> dict[str, Any]:
    """The fields of an update. If it builds on what `read` returns, it carries that record's etag."""
    cleared = dict.fromkeys(name.replace("-", "_") for name in split_commas(clear))
    if any("__" in name and value not in (None, ()) for name, value in flags.items()):
        current = read()
        return {"etag": current.to_dict()["etag"], **cleared, **given_fields(flags, current.definition())}
    if not (fields := cleared | given_fields(flags)):
        raise click.UsageError(
            "Nothing to change; give a flag for at least one field.", click.get_current_context()
        )
    return fields


clear_option: Callable[[Any], Any] = option(
    "--clear", multiple=True, metavar="FIELD", help="Return a field to its default."
)
