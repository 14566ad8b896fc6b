"""Writes manifests that `read` takes back exactly, an item at a time.

PyYAML's emitter needs a whole tree and is slow over many jobs, so YAML is put together here.
Text is left bare only where YAML 1.1 and 1.2 both read it as text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from google.protobuf.message import Message

from tickwell.manifest.source import SECTIONS
from tickwell.model.codec import to_plain
from tickwell.v1.cluster_pb2 import Manifest

_BARE = re.compile(r"(?:[A-Za-z_/]|\d+(?:ms|[dhms]))(?:[\w ./-]*[\w./-])?", re.ASCII)
_NOT_TEXT = frozenset({"true", "false", "null", "yes", "no", "on", "off", "y", "n"})
# What JSON leaves as it is, but YAML forbids or takes for a line break.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
# Lines that a literal block keeps: the first starts with no space, and none ends in one.
_BLOCK = re.compile(r"[!-~](?:[\t -~]*[!-~])?(?:\n+[\t -~]*[!-~])+\n?")
_LONGEST_BARE_KEY = 1000  # YAML's limit is 1,024 characters

_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


def write_yaml(pieces: Iterable[Manifest]) -> Iterator[str]:
    """The text, in parts. Each section's items must come together, in one piece or in several in a row."""
    current = ""
    for section, item in _items(pieces):
        if section != current:
            yield f"{section}:\n"
            current = section
        yield f"  - {_block(item, '    ').lstrip() or '{}'}\n"
    if not current:
        yield "jobs: []\n"


def write_json(pieces: Iterable[Manifest]) -> Iterator[str]:
    """As `write_yaml`, with one item a line."""
    current = ""
    for section, item in _items(pieces):
        if section == current:
            yield f",\n    {_json(item)}"
        else:
            yield ("\n  ],\n" if current else "{\n") + f'  "{section}": [\n    {_json(item)}'
            current = section
    yield "\n  ]\n}\n" if current else '{"jobs": []}\n'


def _items(pieces: Iterable[Manifest]) -> Iterator[tuple[str, dict[str, Any]]]:
    for piece in pieces:
        for section in SECTIONS:
            messages: Iterable[Message] = getattr(piece, section)
            for message in messages:
                yield section, to_plain(message, definition=True)


def _block(fields: dict[str, Any], indent: str) -> str:
    lines = []
    for name, value in fields.items():
        if name in ("script", "http") and value:
            lines.append(f"{indent}{name}:\n{_block(value, indent + '  ')}")
        elif type(value) is str and "\n" in value and _BLOCK.fullmatch(value):
            body = "\n".join(line and f"{indent}  {line}" for line in value.splitlines())
            lines.append(f"{indent}{name}: {'|' if value.endswith(chr(10)) else '|-'}\n{body}")
        else:
            lines.append(f"{indent}{name}: {_flow(value)}")
    return "\n".join(lines)


def _flow(value: Any) -> str:
    kind = type(value)
    if kind is str:
        return _text(value)
    if kind is dict:
        return "{" + ", ".join([f"{_key(key)}: {_flow(item)}" for key, item in value.items()]) + "}"
    if kind is list:
        return "[" + ", ".join([_flow(item) for item in value]) + "]"
    return str(value) if kind is int else _json(value)


@lru_cache(1024)
def _key(key: str) -> str:
    text = _text(key)
    return text if len(text) <= _LONGEST_BARE_KEY else f"? {text}"


def _text(text: str) -> str:
    if _BARE.fullmatch(text) and text.lower() not in _NOT_TEXT:
        return text
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", _json(text))
