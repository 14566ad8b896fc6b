"""One-time sign-in links. A link works once, and only at a console in the process that made it."""

import secrets

from tickwell.model import limits
from tickwell.model.times import now_ms

_unused: dict[str, tuple[str, int]] = {}  # code -> token, and when the code expires


def sign_in_link(http_address: str, token: str, *, secure: bool = False) -> str:
    """The address at which a browser is signed in with `token`, which the link does not contain."""
    host, _, port = http_address.rpartition(":")
    if host in ("", "0.0.0.0", "[::]"):
        host = "localhost"
    code = secrets.token_urlsafe(18)
    _unused[code] = (token, now_ms() + limits.CONSOLE_LINK_MS)
    return f"{'https' if secure else 'http'}://{host}:{port}/link/{code}"


def redeem(code: str, now: int) -> str | None:
    token, expires = _unused.pop(code, (None, 0))
    return token if now < expires else None
