"""Lists that fetch their own pages."""

from collections.abc import AsyncGenerator
from typing import Any, Generic, NamedTuple, TypeVar

from tickwell.model.errors import InvalidArgument
from tickwell.model.limits import PAGE_SIZE
from tickwell.sdk.link import Link
from tickwell.sdk.record import Record

R = TypeVar("R", bound=Record)

_WALKING_PAGE = 1000


class Page(NamedTuple, Generic[R]):
    items: list[R]
    next_token: str
    """Pass it to `page` for the next one. Empty on the last page."""
    total: int
    """Of jobs, on the first page: how many match in all."""
    warnings: list[str]
    """Of runs: what the list may lack, and why."""


class AsyncListing(Generic[R]):
    """Iterate over it for every item, a page at a time. Nothing is fetched until then."""

    def __init__(self, link: Link, request: Any, kind: type[R], limit: int | None = None) -> None:
        if limit is not None and limit < 0:
            raise InvalidArgument(f"{limit} is negative; give a count, or None for all", field="limit")
        self._link = link
        self._request = request
        self._kind = kind
        self._limit = limit

    async def page(self, size: int = 100, token: str = "") -> Page[R]:
        """One page: the first, or the one that an earlier page's `next_token` names."""
        return await self._page(await self._prepare(), size, token)

    async def pages(self) -> AsyncGenerator[Page[R], None]:
        """Every page in turn, up to the list's limit."""
        request, token, wanted = await self._prepare(), "", self._limit
        while wanted is None or wanted > 0:
            page = await self._page(request, min(wanted or _WALKING_PAGE, _WALKING_PAGE), token)
            yield page
            if not (token := page.next_token):
                return
            if wanted is not None:
                wanted -= len(page.items)

    async def all(self) -> list[R]:
        return [item async for item in self]

    async def __aiter__(self) -> AsyncGenerator[R, None]:
        async for page in self.pages():
            for item in page.items:
                yield item

    def __bool__(self) -> bool:
        raise TypeError("a listing has fetched nothing yet, so it is neither true nor false; ask its all()")

    async def _prepare(self) -> Any:
        """A request may be given as a coroutine function, if making it takes a call of its own."""
        return await self._request() if callable(self._request) else self._request

    async def _page(self, template: Any, size: int, token: str) -> Page[R]:
        request = type(template)(page_size=max(1, min(size, PAGE_SIZE)), page_token=token)
        request.MergeFrom(template)
        response = await self._link.call(request)
        items = getattr(response, response.DESCRIPTOR.fields_by_number[1].name)
        return Page(
            [self._kind(item) for item in items],
            response.next_page_token,
            getattr(response, "total_size", 0),
            list(getattr(response, "warnings", ())),
        )
