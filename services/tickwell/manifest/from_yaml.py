"""YAML, built from the events of PyYAML's C parser one item at a time, so that no whole tree is held.

Scalars follow YAML 1.2's core schema, in which `on`, `no`, `12:30` and dates are text.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml import (
    AliasEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
    SequenceStartEvent,
)

from tickwell.manifest.source import JOB_FIELDS, Item, Source
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted
from tickwell.model.scalars import Spelled, fraction

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **{word: Spelled(word, True) for word in ("True", "TRUE")},
    **{word: Spelled(word, False) for word in ("False", "FALSE")},
    **{
        sign + word: Spelled(sign + word, math.inf)
        for sign in ("", "+", "-")
        for word in (".inf", ".Inf", ".INF")
    },
    **{word: Spelled(word, math.nan) for word in (".nan", ".NaN", ".NAN")},
    "true": True,
    "false": False,
}
_NUMBER_STARTS = frozenset("0123456789+-.")
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]{1,300})|(?P<prefixed>0o[0-7]{1,300}|0x[0-9a-fA-F]{1,200})"
    r"|[-+]?(?:\.[0-9]+|[0-9]{1,300}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
)
_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "int", "float", "bool", "null", "map", "seq")}
# Beyond the deepest JSON that a job may hold, so that validation gets to name the field.
_DEPTH = 2 * limits.JSON_DEPTH


def read_yaml(source: Source) -> Iterator[Item]:
    try:
        yield from _Reader(source).items()
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(source, error) from None
    except yaml.reader.ReaderError as error:
        line = source.text.encode().count(b"\n", 0, error.position) + 1
        raise source.fault(line, "it holds a control character; remove it") from None


def _syntax_fault(source: Source, error: yaml.MarkedYAMLError) -> InvalidArgument:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    text = next((text for number, text in enumerate(source.lines(), 1) if number == line), "")
    if re.match(r" *\t", text):
        remedy = "indent with spaces, not tabs"
    elif re.search(r": +[*@%`]", text):
        remedy = 'put a value that starts with *, @ or % in quotes, as in cron: "*/5 * * * *"'
    else:
        remedy = "check the indentation, and put text that holds ': ' or brackets in quotes"
    opened = error.context_mark.line + 1 if error.context_mark else line
    context = f" {error.context} from line {opened}" if opened != line else ""
    return source.fault(line, f"it is not valid YAML ({error.problem}{context}); {remedy}")


def _resolve(text: str) -> Any:
    """The value of a scalar that is not in quotes."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS or not (match := _NUMBER.fullmatch(text)):
        return text
    if match.lastgroup is None:
        return fraction(text)
    number = int(text, 10 if match.lastgroup == "decimal" else 0)
    return number if str(number) == text else Spelled(text, number)


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._next: Any = yaml.CBaseLoader(source.text).get_event
        # Each anchor's value, and its length in characters with its own aliases written out.
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._ended: Any = None  # the event that closed the latest list or mapping
        self._aliased = 0
        self._most_aliased = limits.ALIAS_BYTES + limits.ALIAS_GROWTH * len(source.text)

    def items(self) -> Iterator[Item]:
        self._next()  # the stream's start
        while isinstance(self._next(), yaml.DocumentStartEvent):
            root = self._next()
            if type(root) is MappingStartEvent:
                yield from self._document(root)
            elif type(root) is SequenceStartEvent:
                yield from self._section("jobs", root)
            elif self._value(root, 0) is not None:
                raise self._fault(root, "this is no manifest; give a list of jobs under `jobs:`")
            self._next()  # the document's end

    def _document(self, root: Any) -> Iterator[Item]:
        key = self._next()
        if type(key) is ScalarEvent and key.value in JOB_FIELDS:
            yield "jobs", root.start_mark.line + 1, self._mapping(key, 0)
            return
        seen: set[str] = set()
        while type(key) is not MappingEndEvent:
            name = self._key(key)
            if self._source.is_section(name, key.start_mark.line + 1, seen):
                yield from self._section(name, self._next())
            else:
                self._value(self._next(), 0)
            key = self._next()

    def _section(self, section: str, start: Any) -> Iterator[Item]:
        if type(start) is SequenceStartEvent and start.anchor is None:
            while type(event := self._next()) is not SequenceEndEvent:
                yield section, event.start_mark.line + 1, self._value(event, 0)
            return
        items, line = self._value(start, 0), start.start_mark.line + 1
        if not isinstance(items, list | None):
            raise self._source.not_a_list(section, line)
        yield from ((section, line, item) for item in items or ())

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event)
        if event.tag is not None and event.tag not in _TAGS:
            raise self._fault(
                event, f"the tag {quoted(event.tag)} means nothing here; put the text in quotes"
            )
        if depth > _DEPTH:
            raise self._fault(event, f"it is nested over {limits.JSON_DEPTH} levels deep; flatten it")
        aliased = self._aliased
        if kind is ScalarEvent:
            typed = event.implicit[0] or (event.tag and not event.tag.endswith("str"))
            value = _resolve(event.value) if typed else event.value
        elif kind is MappingStartEvent:
            value = self._mapping(self._next(), depth + 1)
        else:
            value = []
            while type(item := self._next()) is not SequenceEndEvent:
                value.append(self._value(item, depth + 1))
            self._ended = item
        if event.anchor is not None:
            end = event if kind is ScalarEvent else self._ended
            length = end.end_mark.index - event.start_mark.index
            self._anchors[event.anchor] = value, length + self._aliased - aliased
        return value

    def _mapping(self, key: Any, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged = None
        next_event = self._next
        while type(key) is not MappingEndEvent:
            name = key.value if type(key) is ScalarEvent else self._key(key)
            merges = name == "<<" and not key.style
            if merged is not None if merges else name in mapping:
                raise self._fault(key, f"the key {quoted(name)} appears twice; remove one")
            event = next_event()
            if merges:
                merged = self._merge(event, depth)
            elif type(event) is ScalarEvent and event.implicit[0] and not (event.anchor or event.tag):
                mapping[name] = _resolve(event.value)  # most of a large file
            else:
                mapping[name] = self._value(event, depth)
            key = next_event()
        self._ended = key
        return mapping if merged is None else merged | mapping

    def _key(self, event: Any) -> str:
        if type(event) is not ScalarEvent:
            raise self._fault(event, "a key must be text; if this is a value such as {{x}}, put it in quotes")
        return str(event.value)

    def _merge(self, event: Any, depth: int) -> dict[str, Any]:
        value = self._value(event, depth)
        merged: dict[str, Any] = {}
        for mapping in value if isinstance(value, list) else [value]:
            if not isinstance(mapping, dict):
                raise self._fault(event, "<< merges mappings; give it an alias such as *defaults")
            merged |= {key: item for key, item in mapping.items() if key not in merged}
        return merged

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._fault(event, f"no &{event.anchor} is complete before this; if it is text, quote it")
        value, length = self._anchors[event.anchor]
        self._aliased += length
        if self._aliased > self._most_aliased:
            problem = f"its aliases make it over {limits.ALIAS_GROWTH} times as large; write some of them out"
            raise self._fault(event, problem)
        return value

    def _fault(self, event: Any, problem: str) -> InvalidArgument:
        return self._source.fault(event.start_mark.line + 1, problem)
