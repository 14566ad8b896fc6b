"""The directory as the store has it: a sink for the mirror of keys.DIRECTORY."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from tickwell.internal.v1.directory_pb2 import Answer, Question, ServerState
from tickwell.internal.v1.dispatch_pb2 import Hello
from tickwell.store import keys
from tickwell.store.base import Item

log = logging.getLogger(__name__)


class Record(NamedTuple):
    state: ServerState
    revision: int


class Roster:
    """Each table is keyed by what follows its prefix. Its messages are shared: copy before changing one."""

    def __init__(self) -> None:
        self.hellos: dict[str, Hello] = {}
        self.records: dict[str, Record] = {}
        self.questions: dict[str, tuple[Question, int]] = {}
        self.answers: dict[str, Answer] = {}
        self.loaded = asyncio.Event()
        self.changed = asyncio.Event()  # replaced each time it is set
        self._tables: dict[str, tuple[dict[str, Any], Any, Callable[[Any, int], Any]]] = {
            keys.HELLOS: (self.hellos, Hello, lambda hello, _: hello),
            keys.SERVERS: (self.records, ServerState, Record),
            keys.QUESTIONS: (self.questions, Question, lambda question, revision: (question, revision)),
            keys.ANSWERS: (self.answers, Answer, lambda answer, _: answer),
        }
        self._unseen: set[str] = set()

    def hello(self, name: str) -> Hello:
        return self.hellos.get(name) or Hello(name=name)

    def begin(self) -> None:
        self._unseen = {prefix + name for prefix, (table, _, _) in self._tables.items() for name in table}

    def apply(self, items: Iterable[Item]) -> None:
        for item in items:
            self._unseen.discard(item.key)
            self._take(item)
        self.changed.set()
        self.changed = asyncio.Event()

    def listed(self, revision: int) -> None:
        self.apply([Item(key, None, revision) for key in self._unseen])
        self.loaded.set()

    def _take(self, item: Item) -> None:
        for prefix, (table, kind, entry) in self._tables.items():
            if not item.key.startswith(prefix):
                continue
            name = item.key.removeprefix(prefix)
            if item.value is None:
                table.pop(name, None)
                return
            try:
                message = kind.FromString(item.value)
            except DecodeError:
                # Taken as empty rather than absent, so that its revision is known and it can be overwritten.
                log.error("the stored record %s cannot be decoded, and counts as empty", item.key)
                message = kind()
            table[name] = entry(message, item.revision)
