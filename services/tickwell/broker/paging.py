"""Page sizes and page tokens, the same for every list."""

import base64
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from google.protobuf.message import Message

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument

M = TypeVar("M", bound=Message)

DEFAULT_PAGE_SIZE = 100


def page_size(requested: int) -> int:
    return min(requested or DEFAULT_PAGE_SIZE, limits.PAGE_SIZE)


def to_token(cursor: str) -> str:
    """The token of a page that starts after `cursor`. An empty cursor gives the empty token."""
    return base64.urlsafe_b64encode(cursor.encode()).decode()


def from_token(token: str) -> str:
    try:
        return base64.b64decode(token, altchars=b"-_", validate=True).decode()
    except ValueError:
        raise bad_token(token) from None


def bad_token(token: str) -> InvalidArgument:
    return InvalidArgument(
        f"{token[:80]!r} is not a page token; pass the next_page_token of the page before, or none",
        reason="BAD_PAGE_TOKEN",
        field="page_token",
    )


def id_before(token: str) -> int:
    """The id that a page token of a list by falling ids stands for."""
    cursor = from_token(token)
    if cursor and not (cursor.isdecimal() and len(cursor) <= 18):
        raise bad_token(token)
    return int(cursor) if cursor else (1 << 63) - 1


def page_of(names: Iterable[str], size: int, token: str) -> tuple[list[str], str]:
    """One page of names in order, and the next page's token. `size` and `token` are as requested."""
    ordered = sorted(names)
    start = bisect_right(ordered, from_token(token))
    page = ordered[start : start + page_size(size)]
    return page, to_token(page[-1]) if start + len(page) < len(ordered) else ""


def page_of_messages(
    names: Iterable[str], show: Callable[[str], M], size: int, token: str
) -> tuple[list[M], str]:
    """As `page_of`, but gives each name's message, and ends the page early if they are large."""
    page, next_token = page_of(names, size, token)
    shown, cut_at = fit(page, show)
    return shown, cut_at or next_token


def fit(page: Sequence[str], show: Callable[[str], M]) -> tuple[list[M], str]:
    """The messages of as many names as fit one answer, at least one, and a token if that is not all."""
    shown: list[M] = []
    room = limits.PAGE_BYTES
    for name in page:
        message = show(name)
        room -= message.ByteSize()
        if room < 0 and shown:
            return shown, to_token(page[len(shown) - 1])
        shown.append(message)
    return shown, ""
