"""Times and durations. Inside Tickwell both are whole milliseconds, and times count from 1970 UTC."""

import math
import re
import time
from datetime import UTC, datetime, timedelta

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted
from tickwell.model.zones import clock
from tickwell.model.zones import zone as zone

SECOND_MS = 1000
MINUTE_MS = 60 * SECOND_MS
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS

_EPOCH = datetime(1970, 1, 1)
_MILLISECOND = timedelta(milliseconds=1)
_LAST_MS = (datetime.max - _EPOCH) // _MILLISECOND
_SYMBOLS = {"d": DAY_MS, "h": HOUR_MS, "m": MINUTE_MS, "s": SECOND_MS, "ms": 1}
_UNITS = _SYMBOLS | {
    word: size
    for words, size in {
        "w week weeks": 7 * DAY_MS,
        "day days": DAY_MS,
        "hr hrs hour hours": HOUR_MS,
        "min mins minute minutes": MINUTE_MS,
        "sec secs second seconds": SECOND_MS,
    }.items()
    for word in words.split()
}
_NUMBER = r"(?:\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})"
# As a spreadsheet may write it too: 1,5 or 9.0E+01. It may mean a thousand by 1,000, so that is refused.
_SECONDS = re.compile(rf"(?:{_NUMBER}|\d{{1,20}},\d\d?)(?:[Ee][-+]?\d\d?)?")
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_YEAR_LAST = re.compile(r"(\d\d?)([-./ ])(\d\d?|[A-Z]{3})\2(\d{4})")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_TWELVE_HOURS = re.compile(r"(\S+) (0?\d|1[012])(:[\d:]+)\s?([AP])M")
_STOPWATCH = re.compile(r"(\d{1,6}):([0-5]\d):([0-5]\d)")


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def duration_ms(duration: Duration) -> int:
    return duration.seconds * 1000 + duration.nanos // 1_000_000


def timestamp_ms(timestamp: Timestamp) -> int:
    return timestamp.seconds * 1000 + timestamp.nanos // 1_000_000


def to_duration(ms: int) -> Duration:
    return Duration(seconds=ms // 1000, nanos=ms % 1000 * 1_000_000)


def to_timestamp(ms: int) -> Timestamp:
    return Timestamp(seconds=ms // 1000, nanos=ms % 1000 * 1_000_000)


def parse_duration(value: str | float | timedelta, field: str = "") -> int:
    """The milliseconds in `500ms`, `1h30m`, `2 days`, `0:05:00` or a bare number of seconds."""
    if isinstance(value, str):
        ms = _read_duration(value.strip())
    else:
        ms = (value.total_seconds() if isinstance(value, timedelta) else value) * 1000
    if ms != ms:
        problem = "is not a duration; write it like 500ms, 90s, 1h30m or 2d"
    elif ms < 0:
        problem = "is negative; give a duration such as 90s"
    elif 0 < ms < 1:
        problem = "is too short; durations count in whole milliseconds"
    elif ms > limits.DURATION_MS:
        problem = f"is too long; the most is {format_duration(limits.DURATION_MS)}"
    else:
        return round(ms)
    raise InvalidArgument(f"{quoted(value)} {problem}", reason="BAD_DURATION", field=field)


def _read_duration(text: str) -> float:
    """Milliseconds, or NaN if the text is no duration."""
    sign, text = (-1, text[1:]) if text.startswith("-") else (1, text)
    if _SECONDS.fullmatch(text):
        return sign * float(text.replace(",", ".")) * 1000
    if match := _STOPWATCH.fullmatch(text):
        return sign * (int(match[1]) * HOUR_MS + int(match[2]) * MINUTE_MS + int(match[3]) * SECOND_MS)
    # A capital M is left unread: elsewhere it means months.
    text = re.sub(r"[A-Za-z]{2,}|[WDHS]", lambda unit: unit[0].lower(), text)
    if not text or _TERM.sub("", text):
        return math.nan
    return sign * sum(float(number) * _UNITS.get(unit, math.nan) for number, unit in _TERM.findall(text))


def format_duration(ms: int) -> str:
    """The shortest text that `parse_duration` reads back, such as `1h30m`."""
    text, rest = "-" if ms < 0 else "", abs(ms)
    for symbol, size in _SYMBOLS.items():
        count, rest = divmod(rest, size)
        if count:
            text += f"{count}{symbol}"
    return text or "0s"


def parse_time(value: str | datetime, zone: str = "UTC", field: str = "") -> int:
    """An RFC 3339 time or a datetime. With no offset it is in `zone`, under cron's clock-change rules."""
    try:
        moment = value if isinstance(value, datetime) else _read_time(value)
    except ValueError:
        raise InvalidArgument(
            f"{quoted(value)} is not a time, or could be two; write it year first, like 2027-12-24T18:30:00, "
            "with Z or an offset unless it is in the job's zone",
            reason="BAD_TIME",
            field=field,
        ) from None
    ms = (moment.replace(tzinfo=None) - _EPOCH) // _MILLISECOND
    offset = moment.utcoffset()
    if offset is not None:
        ms -= offset // _MILLISECOND
    elif 0 <= ms < limits.END_OF_TIME_MS:
        ms = clock(zone).instant(ms // 1000) * 1000 + ms % 1000
    if ms < 0:
        raise InvalidArgument(
            f"{quoted(str(value))} is before 1970; give a later time", reason="BAD_TIME", field=field
        )
    return min(ms, _LAST_MS)


def lacks_offset(value: object) -> bool:
    """Whether the value is a time that needs a zone."""
    try:
        return (value if isinstance(value, datetime) else _read_time(str(value))).tzinfo is None
    except ValueError:
        return False


def _read_time(text: str) -> datetime:
    """RFC 3339, and the forms that a spreadsheet turns it into, where they have one meaning."""
    text = text.strip().upper().replace(" UTC", "Z")
    if date := _YEAR_LAST.match(text):
        day, mark, month, year = date.groups()
        if month.isalpha():
            month = str(_MONTHS.index(month) + 1)
        elif mark != "." and int(day) <= 12:  # dots always put the day first
            if int(month) <= 12 and int(month) != int(day):
                raise ValueError("either number may be the month")
            day, month = month, day
        text = f"{year}-{month}-{day}{text[date.end() :]}"
    if clock_time := _TWELVE_HOURS.fullmatch(text):
        date_part, hour, rest, half = clock_time.groups()
        text = f"{date_part} {int(hour) % 12 + 12 * (half == 'P')}{rest}"
    return datetime.fromisoformat(re.sub(r"(?<=[-T :])(\d)(?!\d)", r"0\1", text.replace("/", "-")))


def format_time(ms: int) -> str:
    """RFC 3339 in UTC, with milliseconds only if there are any."""
    return (_EPOCH + ms * _MILLISECOND).isoformat("T", "milliseconds" if ms % 1000 else "seconds") + "Z"


def to_datetime(ms: int) -> datetime:
    return (_EPOCH + ms * _MILLISECOND).replace(tzinfo=UTC)
