"""A task's log: masked, bounded, written by the task and taken in pieces by whoever sends it."""

import logging
import threading
import time
from collections.abc import Callable

from tickwell.agent.mask import Mask
from tickwell.model import limits

LAST_LINE_BYTES = 300

_FORMAT = logging.Formatter("%(asctime)s.%(msecs)03dZ %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S")
_FORMAT.converter = time.gmtime


class TaskLog:
    """Keeps the start of what is written, which can be taken as it comes, and the tail, at the end."""

    def __init__(self, job: str, level: int, written: Callable[[], None]) -> None:
        self.mask: Mask | None = None
        self.head_bytes = limits.TASK_LOG_BYTES
        self._job = job
        self._level = level
        self._written = written
        self._logger: logging.Logger | None = None
        self._lock = threading.Lock()
        self._fresh = bytearray()
        self._tail = bytearray()
        self._latest = b""
        self._size = 0
        self._pieces = 0
        self._closed = False

    @property
    def used(self) -> bool:
        return self._size > 0

    @property
    def logger(self) -> logging.Logger:
        if self._logger is None:
            self._logger = _Logger(self._job, self._level, self)
        return self._logger

    def last_line(self) -> str:
        return self._latest.decode(errors="replace").strip().rpartition("\n")[2]

    def write(self, data: bytes) -> None:
        with self._lock:
            if self._closed:
                return
            waiting = bool(self._fresh)
            self._append(self.mask.feed(data) if self.mask else data)
            news = bool(self._fresh) and not waiting
        if news:
            self._written()

    def flush(self) -> None:
        """Adds what the mask holds back, once no more is to come."""
        with self._lock:
            if self.mask:
                self._append(self.mask.flush())

    def take(self) -> tuple[int, bytes]:
        """The next piece's number and bytes. No bytes means no piece."""
        with self._lock:
            piece, data = self._pieces, bytes(self._fresh)
            self._fresh.clear()
            self._pieces += bool(data)
        return piece, data

    def close(self) -> tuple[int, bytes]:
        """The last piece. Later writes are ignored."""
        self.flush()
        with self._lock:
            self._closed = True
            dropped = self._size - self.head_bytes - len(self._tail)
            gap = f"\n[{dropped:,} bytes of output dropped]\n".encode() if dropped > 0 else b""
            data = bytes(self._fresh + gap + self._tail)
            self._fresh.clear()
            self._tail.clear()
            return self._pieces, data

    def _append(self, data: bytes) -> None:
        room = max(0, self.head_bytes - self._size)
        self._size += len(data)
        self._latest = (self._latest + data[-LAST_LINE_BYTES:])[-LAST_LINE_BYTES:]
        self._fresh += data[:room]
        if len(data) > room:
            self._tail += data[room:]
            del self._tail[: -limits.TASK_LOG_TAIL_BYTES]


class _Logger(logging.Logger):
    """Made outside the logging module's registry, which would keep it for ever."""

    def __init__(self, name: str, level: int, log: TaskLog) -> None:
        super().__init__(name, level)
        self._destination = log

    def getChild(self, suffix: str) -> "_Logger":
        return _Logger(f"{self.name}.{suffix}", self.level, self._destination)

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.level

    def handle(self, record: logging.LogRecord) -> None:
        try:
            line = _FORMAT.format(record)
        except (TypeError, ValueError, KeyError) as error:
            line = f"cannot format {record.msg!r} with {record.args!r}: {error}"
        self._destination.write(f"{line}\n".encode(errors="replace"))
        if self.handlers:
            super().handle(record)
