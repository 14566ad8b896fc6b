"""What a page is given to work with, and how it declares its routes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import jinja2
from aiohttp import web
from yarl import URL

from tickwell.console.guards import local_path
from tickwell.console.sessions import Flash, Session
from tickwell.console.wording import FILTERS
from tickwell.model.codec import from_plain
from tickwell.model.errors import InvalidArgument, NotFound, PermissionDenied
from tickwell.rpc.access import Caller
from tickwell.rpc.permissions import RULES, authorize
from tickwell.sdk.client import AsyncClient
from tickwell.sdk.pages import AsyncListing, Page
from tickwell.sdk.record import Record
from tickwell.v1 import token_pb2
from tickwell.v1.records import App, Token

R = TypeVar("R", bound=Record)

PAGE_ROWS = 50
SUGGESTIONS = 1000

_RULES = {path.rpartition("/")[2]: rule for path, rule in RULES.items() if path.startswith("/tickwell.v1.")}
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("tickwell.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(FILTERS)


def html(template: str, *, code: int = 200, **values: Any) -> web.Response:
    """A page for someone who is not signed in, unless `values` say otherwise."""
    blank = {"caller": None, "flash": None, "live": False, "now": datetime.now(UTC)}
    text = _templates.get_template(template).render(blank | values)
    # JSON from a handler can spell half of a surrogate pair, which UTF-8 cannot.
    return web.Response(
        body=text.encode(errors="replace"), status=code, content_type="text/html", charset="utf-8"
    )


def redirect(request: web.Request, path: str) -> web.Response:
    """The script is told where to go and decides for itself; a plain form is sent there."""
    if "Tickwell-Action" in request.headers:
        return web.Response(status=204, headers={"Tickwell-Next": path})
    return web.Response(status=303, headers={"Location": path})


async def read_form(request: web.Request) -> dict[str, str]:
    """A posted form. The values of a name that comes several times are joined by commas."""
    if request.content_type != "application/x-www-form-urlencoded":
        return {}
    try:
        posted = await request.post()
    except (ValueError, LookupError):
        raise InvalidArgument("the form is not in UTF-8; send it from the console's own page") from None
    return {name: ", ".join(map(str, posted.getall(name))) for name in set(posted)}


@dataclass
class Visit:
    """One request of a signed-in user. `client` carries their token, so the API decides what they get."""

    request: web.Request
    session: Session
    client: AsyncClient
    caller: Token
    form: dict[str, str]

    def part(self, name: str) -> str:
        return self.request.match_info[name]

    def query(self, name: str) -> str:
        return self.request.query.get(name, "").strip()

    def require(self, method: str) -> None:
        """Raises what the API would if this user called `method`."""
        authorize(_RULES[method], self._as_caller, method)

    def can(self, method: str) -> bool:
        try:
            self.require(method)
        except PermissionDenied:
            return False
        return True

    @cached_property
    def _as_caller(self) -> Caller:
        token = from_plain(token_pb2.Token, self.caller.to_dict())
        return Caller(token.name, token.role, frozenset(token.apps))

    async def page_of(self, listing: AsyncListing[R]) -> Page[R]:
        return await listing.page(PAGE_ROWS, self.query("page"))

    async def page_for_app(self, listing: AsyncListing[R]) -> Page[R]:
        """For a list that is filtered by an app's name as it is typed: half a name matches nothing."""
        try:
            return await self.page_of(listing)
        except (InvalidArgument, NotFound, PermissionDenied):
            if not self.query("app") or self.query("page"):
                raise
            return Page([], "", 0, [])

    async def apps(self) -> list[App]:
        return (await self.client.apps.list().page(SUGGESTIONS)).items

    def show(self, template: str, *, live: bool = True, code: int = 200, **values: Any) -> web.Response:
        """With `live`, the browser asks for the page again every few seconds."""
        flash = None
        # A message waits for a page that the user opens: another tab's poll would swallow it.
        if "Tickwell-Poll" not in self.request.headers:
            flash, self.session.flash = self.session.flash, None
        frame = {"caller": self.caller, "can": self.can, "csrf": self.session.csrf, "flash": flash}
        return html(template, code=code, live=live, url=self.request.rel_url, **frame, **values)

    def done(self, message: str, *, then: str = "", tone: str = "good") -> web.Response:
        """Ends an action, on the page that it came from unless `then` names another."""
        self.session.flash = Flash(tone, message)
        return redirect(self.request, then or self._came_from())

    def _came_from(self) -> str:
        try:
            return local_path(URL(self.request.headers.get("Referer", "/")).raw_path_qs)
        except ValueError:
            return "/"


Handler = Callable[[Visit], Awaitable[web.StreamResponse]]


class Route(NamedTuple):
    verb: str
    path: str
    needs: str  # the API method that a token must be allowed to call
    handler: Handler


class Routes(list[Route]):
    def get(self, path: str, *, needs: str) -> Callable[[Handler], Handler]:
        return self._adding("GET", path, needs)

    def post(self, path: str, *, needs: str) -> Callable[[Handler], Handler]:
        return self._adding("POST", path, needs)

    def _adding(self, verb: str, path: str, needs: str) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Route(verb, path, needs, handler))
            return handler

        return add
