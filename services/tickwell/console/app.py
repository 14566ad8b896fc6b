"""The console as a web application: who gets in, and what an error looks like.

- Every request passes one gate. A route is served only if it was declared open, or as a page that names the
  API method it needs; any other is refused.
- The token is checked with the API on every request, so a revocation signs its sessions out at once.
- Only a POST changes anything, and only from this site, with the session's own CSRF token.
"""

import logging
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from tickwell.console import guards, links
from tickwell.console.pages import alerts, flows, job_editor, jobs, overview, runs, servers
from tickwell.console.sessions import Session, Sessions
from tickwell.console.visit import Route, Visit, html, read_form, redirect
from tickwell.console.wording import sentence
from tickwell.model import limits
from tickwell.model.errors import (
    InvalidArgument,
    LimitExceeded,
    NotFound,
    PermissionDenied,
    TickwellError,
    Unauthenticated,
)
from tickwell.model.times import now_ms
from tickwell.sdk.client import AsyncClient

log = logging.getLogger(__name__)

_STATIC = Path(__file__).with_name("static")
_FAILURES = {
    "INVALID_ARGUMENT": (400, "That request is not valid"),
    "PERMISSION_DENIED": (403, "Not allowed"),
    "NOT_FOUND": (404, "Not found"),
    "ALREADY_EXISTS": (409, "It exists already"),
    "ABORTED": (409, "It has changed"),
    "FAILED_PRECONDITION": (409, "Not possible now"),
    "RESOURCE_EXHAUSTED": (413, "Past a limit"),
    "UNAVAILABLE": (503, "No answer"),
    "DEADLINE_EXCEEDED": (504, "No answer in time"),
}


class Console:
    def __init__(self, client: AsyncClient, *, local: bool) -> None:
        """A `local` console answers only to loopback's names."""
        self.app = web.Application(middlewares=[self._gate], client_max_size=limits.CONSOLE_FORM_BYTES)
        self.app.on_response_prepare.append(_add_headers)
        self._client = client
        self._local = local
        self._sessions = Sessions()
        self._open: set[web.AbstractRoute] = set()
        self._pages: dict[web.AbstractRoute, Route] = {}

        self._open.update(self.app.router.add_static("/static", _STATIC))
        self.add_open("GET", "/signin", self._sign_in_page)
        self.add_open("POST", "/signin", self._sign_in)
        self.add_open("GET", "/link/{code}", self._follow_link)
        pages = [Route("POST", "/signout", "GetCaller", self._sign_out)]
        for module in (overview, job_editor, jobs, runs, servers, flows, alerts):
            pages += module.routes
        for page in pages:
            self._pages[self.app.router.add_route(page.verb, page.path, _behind_the_gate)] = page

    def add_open(self, verb: str, path: str, handler: Handler) -> None:
        """Adds a route that is served without a sign-in."""
        self._open.add(self.app.router.add_route(verb, path, handler))

    @web.middleware
    async def _gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if self._local:
                guards.check_host(request.host)
            if request.method not in ("GET", "HEAD"):
                guards.check_origin(request.headers, request.host)
            if request.match_info.route in self._open:
                return await handler(request)
            return await self._serve_page(request)
        except web.HTTPRequestEntityTooLarge:
            return _failure(
                LimitExceeded(f"the form is over {limits.CONSOLE_FORM_BYTES:,} bytes; shorten it")
            )
        except TickwellError as error:
            return _failure(error)
        except (web.HTTPException, ConnectionError):
            raise
        except Exception:
            log.exception("the console failed on %s", request.match_info.route.resource)
            return _failure(TickwellError("the console failed; the broker's log has the cause"))

    async def _serve_page(self, request: web.Request) -> web.StreamResponse:
        session = self._session_of(request)
        if session is None:
            return _to_sign_in(request)
        try:
            client = self._client.with_options(token=session.token)
            visit = Visit(request, session, client, await client.tokens.caller(), await read_form(request))
            return await self._answer(visit)
        except Unauthenticated:
            self._sessions.close(session)
            return _to_sign_in(request)

    async def _answer(self, visit: Visit) -> web.StreamResponse:
        request = visit.request
        try:
            if request.match_info.http_exception:
                raise NotFound("there is no such page; check the address")
            if (page := self._pages.get(request.match_info.route)) is None:
                raise PermissionDenied("nobody has been given this route", reason="ROUTE_CLOSED")
            if request.method == "POST":
                guards.check_csrf(visit.form.get("csrf", ""), visit.session.csrf)
            visit.require(page.needs)
            return await page.handler(visit)
        except Unauthenticated:
            raise
        except TickwellError as error:
            if "Tickwell-Action" in request.headers:
                return visit.done(sentence(error.message), tone="bad")
            return _failure(error, visit)

    def _session_of(self, request: web.Request) -> Session | None:
        return self._sessions.find(request.cookies.get(_cookie(request), ""), now_ms())

    async def _sign_in_page(self, request: web.Request) -> web.StreamResponse:
        ended = _cookie(request) in request.cookies and self._session_of(request) is None
        notice = "Your session has ended. Sign in to carry on." if ended else ""
        return _sign_in_form(request.query.get("next", "/"), notice=notice)

    async def _sign_in(self, request: web.Request) -> web.StreamResponse:
        form = await read_form(request)
        return await self._start_session(request, form.get("token", "").strip(), form.get("next", "/"))

    async def _follow_link(self, request: web.Request) -> web.StreamResponse:
        if token := links.redeem(request.match_info["code"], now_ms()):
            return await self._start_session(request, token, "/")
        if self._session_of(request):
            return redirect(request, "/")
        return _sign_in_form(
            "/", notice="That link has been used or has expired. Sign in with a token.", code=401
        )

    async def _start_session(self, request: web.Request, token: str, then: str) -> web.Response:
        try:
            caller = await self._client.with_options(token=token).tokens.caller()
        except (Unauthenticated, InvalidArgument):
            return _sign_in_form(then, error="That token is unknown or has been revoked.", code=401)
        if caller.role == "agent":
            return _sign_in_form(
                then, error="That is an agent's token. Use a viewer's, operator's or admin's.", code=403
            )
        if earlier := self._session_of(request):
            self._sessions.close(earlier)
        response = redirect(request, guards.local_path(then))
        # Behind a proxy that ends TLS, only the Origin shows that the browser speaks HTTPS.
        secure = request.secure or request.headers.get("Origin", "").startswith("https:")
        key = self._sessions.open(token, now_ms()).key
        response.set_cookie(_cookie(request), key, httponly=True, samesite="Lax", secure=secure)
        return response

    async def _sign_out(self, visit: Visit) -> web.StreamResponse:
        self._sessions.close(visit.session)
        response = redirect(visit.request, "/signin")
        response.del_cookie(_cookie(visit.request))
        return response


async def _behind_the_gate(request: web.Request) -> web.StreamResponse:
    """What the router holds for a page. The gate calls the page itself, with a Visit."""
    raise web.HTTPForbidden


def _cookie(request: web.Request) -> str:
    """Browsers share cookies among a host's ports, and two consoles must not sign each other out."""
    port = request.host.rpartition(":")[2]
    return f"tickwell-{port}" if port.isascii() and port.isdigit() else "tickwell"


def _to_sign_in(request: web.Request) -> web.Response:
    wanted = str(request.rel_url) if request.method == "GET" else "/"
    return redirect(request, str(URL("/signin").with_query({"next": wanted} if wanted != "/" else {})))


def _sign_in_form(then: str, *, notice: str = "", error: str = "", code: int = 200) -> web.Response:
    return html("signin.html", code=code, next=guards.local_path(then), notice=notice, error=error)


def _failure(error: TickwellError, visit: Visit | None = None) -> web.Response:
    code, title = _FAILURES.get(error.code, (500, "Something went wrong"))
    if visit is None:
        return html("error.html", code=code, title=title, message=error.message)
    # A page that could not be shown keeps trying, as its cause may pass.
    live = visit.request.method == "GET"
    return visit.show("error.html", live=live, code=code, title=title, message=error.message)


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(guards.HEADERS)
    response.headers["Cache-Control"] = "no-cache" if isinstance(response, web.FileResponse) else "no-store"
