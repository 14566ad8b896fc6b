"""Logs on stderr, one record a line: for people, or as JSON. Fields passed in `extra` appear in both."""

import json
import logging
from datetime import UTC, datetime

from tickwell.model.errors import InvalidArgument

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("text", "json")

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"
        level, logger, message = record.levelname.lower(), record.name, record.getMessage()
        extra = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields = {**extra, "time": time, "level": level, "logger": logger, "message": message}
            return json.dumps({**fields, "exception": trace} if trace else fields, default=str)
        line = " ".join([message, *(f"{key}={value}" for key, value in extra.items())])
        if not line.isprintable():  # A user's text must not pass for another record.
            line = repr(line)[1:-1]
        return f"{time} {level:7} {logger.removeprefix('tickwell.')}: {line}\n{trace}".rstrip()


def setup(level: str = "info", format: str = "text") -> None:
    for flag, value, choices in (("--log-level", level.lower(), LEVELS), ("--log-format", format, FORMATS)):
        if value not in choices:
            raise InvalidArgument(f"{value!r} is unknown: choose from {', '.join(choices)}", field=flag)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(format == "json"))
    # Libraries stay at warnings: some log a line for every request.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("tickwell").setLevel(level.upper())
