"""Checks of single fields. Each takes a value and the field's path, and raises InvalidArgument.

URLs, header values and variables may hold credentials, so no message quotes them.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

import orjson
from google.protobuf.descriptor import EnumDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from tickwell.model import limits, times
from tickwell.model.codec import enum_words
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import check_name, quoted, suggest
from tickwell.v1.job_pb2 import Http, Script

# The name becomes a file's, so it holds no slash and starts with no dot.
SECRET = re.compile(rf"\$\{{secret:([A-Za-z0-9_][A-Za-z0-9._-]{{0,{limits.NAME_LENGTH - 1}}})\}}")
VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
HTTP_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

_HANDLER = re.compile(rf"[^\s\x00-\x1f\x7f]{{1,{limits.NAME_LENGTH}}}")
_KEY = re.compile(rf"[^=\x00-\x1f\x7f]{{1,{limits.NAME_LENGTH}}}")
_HEADER = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_LAST_SECOND = 253_402_300_799  # of the year 9999, where a Timestamp ends


def invalid(field: str, problem: str, reason: str = "BAD_VALUE") -> InvalidArgument:
    return InvalidArgument(problem, reason=reason, field=field)


def text(value: str, field: str) -> None:
    if "\0" in value:
        raise invalid(field, "it holds a NUL character; remove it")


def command(value: str, field: str) -> None:
    text(value, field)
    if not value.strip():
        raise invalid(field, "it is blank; give something to run")


def shell(value: str, field: str) -> None:
    command(value, field)
    # A shell would fail on it, or take it for part of a variable and put nothing in its place.
    if "${secret:" in value and (found := SECRET.search(value)) and not found[1].isdigit():
        problem = f"a command line is not filled in; give env a variable that holds {found[0]}, and use that"
        raise invalid(field, problem, "BAD_SECRET")


def handler(name: str, field: str) -> None:
    if not _HANDLER.fullmatch(name):
        raise invalid(
            field,
            f"{quoted(name)} is not a handler's name, which has up to {limits.NAME_LENGTH} characters and "
            "no spaces; a command line goes in shell",
            "BAD_NAME",
        )


def names(values: Sequence[str], field: str) -> None:
    seen = set()
    for index, name in enumerate(values):
        check_name(name, f"{field}[{index}]")
        if name in seen:
            raise invalid(f"{field}[{index}]", f"{name!r} is listed twice; remove one")
        seen.add(name)


def at_most(most: int) -> Callable[[int, str], None]:
    def check(count: int, field: str) -> None:
        if count > most:
            raise invalid(field, f"{count:,} is too many; the most is {most:,}", "TOO_LARGE")

    return check


def enum(descriptor: EnumDescriptor) -> Callable[[int, str], None]:
    words = enum_words(descriptor)
    numbers = frozenset(words.values())

    def check(number: int, field: str) -> None:
        if number not in numbers:
            raise invalid(field, f"{number} is not a choice; use one of {', '.join(words)}")

    return check


def duration(value: Duration, field: str, least: int = 0) -> None:
    seconds, nanos = value.seconds, value.nanos
    ms = seconds * 1000 + nanos // 1_000_000
    if seconds < 0 or nanos < 0:
        problem = "it is negative; give a duration such as 90s"
    elif nanos >= 1_000_000_000:
        problem = "its nanos make a second or more; put whole seconds in seconds"
    elif ms < least or (nanos and not ms):
        problem = (
            f"{times.format_duration(ms)} is too short; the least is {times.format_duration(least or 1)}"
        )
    elif ms > limits.DURATION_MS:
        most = times.format_duration(limits.DURATION_MS)
        problem = f"{times.format_duration(ms)} is too long; the most is {most}"
    else:
        return
    raise invalid(field, problem, "BAD_DURATION")


def interval(value: Duration, field: str) -> None:
    duration(value, field, limits.MIN_INTERVAL_MS)


def timestamp(value: Timestamp, field: str) -> None:
    if not (0 <= value.seconds <= _LAST_SECOND and 0 <= value.nanos < 1_000_000_000):
        problem = f"{value.seconds} s and {value.nanos} ns is no time from 1970 to 9999; check the units"
        raise invalid(field, problem, "BAD_TIME")


def instant(value: Timestamp, field: str) -> None:
    """A time at which a job can fire."""
    timestamp(value, field)
    ms = times.timestamp_ms(value)
    if ms >= limits.END_OF_TIME_MS or (field == "at" and not ms):
        raise invalid(
            field, f"{times.format_time(ms)} is out of range; give a time from 1970 to 2199", "BAD_TIME"
        )


def json_text(value: str, field: str) -> None:
    try:
        level = [orjson.loads(value)]
    except orjson.JSONDecodeError as error:
        problem = f'{quoted(value)} is not JSON ({error.msg}); write it like {{"device": 17}}'
        raise invalid(field, problem, "BAD_JSON") from None
    if len(value) <= 2 * limits.JSON_DEPTH:
        return
    for _ in range(limits.JSON_DEPTH + 1):
        nests = [
            item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)
        ]
        if not nests:
            return
        level = [item for nest in nests for item in nest]
    raise invalid(field, f"it is nested over {limits.JSON_DEPTH} levels deep; flatten it", "BAD_JSON")


def key_values(entries: Mapping[str, str], field: str) -> None:
    for key in entries:
        if not _KEY.fullmatch(key):
            problem = f"{quoted(key)} is not a key; use 1 to {limits.NAME_LENGTH} characters other than '='"
            raise invalid(field, problem, "BAD_NAME")
        text(entries[key], f"{field}.{key}")


def with_secrets(value: str, field: str) -> None:
    """Text in which ${secret:NAME} is filled in later."""
    text(value, field)
    if "${secret:" in value and "${secret:" in SECRET.sub("", value):
        raise invalid(
            field,
            "a secret is written ${secret:NAME}, with letters, digits, '.', '_' and '-' in the name",
            "BAD_SECRET",
        )


def environment(variables: Mapping[str, str], field: str) -> None:
    for name in variables:
        if not VARIABLE.fullmatch(name):
            problem = f"{quoted(name)} is not a variable's name; use letters, digits and '_', no digit first"
            raise invalid(field, problem, "BAD_NAME")
        with_secrets(variables[name], f"{field}.{name}")


def script(value: Script, field: str) -> None:
    command(value.interpreter, f"{field}.interpreter")
    try:
        shlex.split(value.interpreter)
    except ValueError as error:
        problem = f"{quoted(value.interpreter)} cannot be split into words ({error}); write it like bash -e"
        raise invalid(f"{field}.interpreter", problem) from None
    command(value.source, f"{field}.source")


def http(request: Http, field: str) -> None:
    _url(request.url, f"{field}.url", web_only=True)
    if request.method and request.method.upper() not in HTTP_METHODS:
        problem = f"{quoted(request.method)} is not a method; {suggest(request.method, HTTP_METHODS)}"
        raise invalid(f"{field}.method", problem)
    for name, value in request.headers.items():
        if not _HEADER.fullmatch(name):
            problem = f"{quoted(name)} is not a header's name; use letters, digits and '-'"
            raise invalid(f"{field}.headers", problem, "BAD_NAME")
        if _CONTROL.search(value):
            raise invalid(f"{field}.headers.{name}", "it holds a line break or control character; remove it")
        with_secrets(value, f"{field}.headers.{name}")
    with_secrets(request.body, f"{field}.body")


def channel_url(url: str, field: str) -> None:
    _url(url, field, web_only=False)


def _url(url: str, field: str, *, web_only: bool) -> None:
    with_secrets(url, field)
    if _CONTROL.search(url) or url != url.strip():
        raise invalid(field, "it holds a control character or outer spaces; remove them", "BAD_URL")
    if SECRET.match(url):
        return  # the secret holds the scheme and the host
    scheme = re.match(r"([A-Za-z0-9+.-]+)://", url)
    web = scheme is not None and scheme[1].lower() in ("http", "https")
    if scheme is None or (web_only and not web):
        others = "" if web_only else ", or an Apprise scheme such as slack://"
        raise invalid(field, f"a URL is required that starts with http:// or https://{others}", "BAD_URL")
    if web and not _has_address(SECRET.sub("1", url)):
        raise invalid(field, "its host or port is not valid; write it like https://host:8443/path", "BAD_URL")


def _has_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and " " not in parts.netloc and parts.port != 0
    except ValueError:
        return False
