"""Keeps other web sites from using a signed-in browser, or a console that listens on loopback."""

import re
import secrets
from collections.abc import Mapping

from tickwell.model.errors import PermissionDenied
from tickwell.model.names import quoted
from tickwell.rpc.tls import is_loopback

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

_LOCAL_PATH = re.compile(r"/(?!/)[!-\[\]-~]*")  # printable, and no backslash, which browsers read as a slash


def check_host(authority: str) -> None:
    """Any site can point a name of its own at 127.0.0.1, so no such name is answered."""
    host = re.sub(r":\d*$", "", authority).strip("[]")
    if not is_loopback(host):
        raise PermissionDenied(
            f"this console does not answer to {quoted(host)}; open it as localhost, "
            "or have your proxy send `Host: localhost`",
            reason="UNKNOWN_HOST",
        )


def check_origin(headers: Mapping[str, str], authority: str) -> None:
    """Browsers say where a request comes from. Another port of the same host counts as another site."""
    if site := headers.get("Sec-Fetch-Site"):
        own = site in ("same-origin", "none")
    else:
        own = "Origin" not in headers or headers["Origin"].partition("://")[2].lower() == authority.lower()
    if not own:
        raise PermissionDenied(
            "the request came from another site; use the console's own pages", reason="CSRF"
        )


def check_csrf(sent: str, expected: str) -> None:
    if not secrets.compare_digest(sent.encode(errors="replace"), expected.encode()):
        raise PermissionDenied("the page is from an earlier sign-in; reload it and try again", reason="CSRF")


def local_path(target: str) -> str:
    """`target` if a redirect to it stays on this site, else the overview."""
    return target if _LOCAL_PATH.fullmatch(target) else "/"
