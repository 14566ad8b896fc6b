"""JSON and JSON Lines: a series of values, each a manifest, a list of jobs or one job.

Only the outer brackets are walked here. The standard decoder takes each item, so that no whole tree is held.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from tickwell.manifest.source import JOB_FIELDS, Item, Source
from tickwell.model.names import quoted
from tickwell.model.scalars import fraction

_SPACE = re.compile(r"\s*")
_FIRST_KEY = re.compile(r'\{\s*"(\w+)"')
_REMEDY = "JSON has double quotes, no comments and no comma after the last item"


class _Repeated(ValueError):
    """A key that appears twice in one object."""


def _mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise _Repeated(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return mapping


_decode = json.JSONDecoder(object_pairs_hook=_mapping, parse_float=fraction).raw_decode


def decode(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Every fault is a JSONDecodeError."""
    try:
        return _decode(text, start)
    except json.JSONDecodeError:
        raise
    except _Repeated as error:
        problem = f"the key {quoted(error.args[0])} appears twice"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError:
        problem = "a number is too long"
    raise json.JSONDecodeError(problem, text, start)


def read_json(source: Source) -> Iterator[Item]:
    try:
        yield from _Reader(source).items()
    except json.JSONDecodeError as error:
        remedy = _REMEDY if error.msg.startswith("Expecting") else "correct it"
        problem = f"it is not valid JSON ({error.msg.removesuffix(' at')} at column {error.colno}); {remedy}"
        raise source.fault(error.lineno, problem) from None


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._text = source.text
        self._at = 0
        # Lines are counted as far as `_counted`.
        self._counted = 0
        self._lines = 1

    def items(self) -> Iterator[Item]:
        while opening := self._peek():
            first = _FIRST_KEY.match(self._text, self._at)
            if opening == "[":
                yield from self._section("jobs")
            elif opening != "{" or (first and first[1] in JOB_FIELDS):
                yield "jobs", self._line(), self._value()
            else:
                yield from self._manifest()

    def _manifest(self) -> Iterator[Item]:
        seen: set[str] = set()
        for _ in self._members("}"):
            if self._peek() != '"':
                raise json.JSONDecodeError("Expecting a key", self._text, self._at)
            line, key = self._line(), self._value()
            self._take(":")
            opening = self._peek()
            if not self._source.is_section(key, line, seen):
                self._value()
            elif opening == "[":
                yield from self._section(key)
            elif self._value() is not None:
                raise self._source.not_a_list(key, line)

    def _section(self, section: str) -> Iterator[Item]:
        for _ in self._members("]"):
            yield section, self._line(), self._value()

    def _members(self, closing: str) -> Iterator[None]:
        """From an opening bracket past its closing one, stopping at each member for the caller to read."""
        self._at += 1
        if self._peek() != closing:
            yield
            while self._peek() == ",":
                self._at += 1
                self._peek()
                yield
        self._take(closing)

    def _peek(self) -> str:
        """Moves to the next character that is not a space, and returns it."""
        if space := _SPACE.match(self._text, self._at):
            self._at = space.end()
        return self._text[self._at : self._at + 1]

    def _take(self, mark: str) -> None:
        if self._peek() != mark:
            wanted = "':'" if mark == ":" else f"',' or '{mark}'"
            raise json.JSONDecodeError(f"Expecting {wanted}", self._text, self._at)
        self._at += 1

    def _value(self) -> Any:
        value, self._at = decode(self._text, self._at)
        return value

    def _line(self) -> int:
        self._lines += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._lines
