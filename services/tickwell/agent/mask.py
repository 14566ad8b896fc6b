"""Keeps secrets out of all that a task reports."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

HIDDEN = b"***"


class Mask:
    """Replaces secrets in a stream, wherever the borders of its chunks fall."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form.encode(errors="surrogateescape")
            for secret in secrets
            for form in (secret, json.dumps(secret)[1:-1], *_url_forms(secret))
            if form
        }
        # Longest first, so that a secret which begins with another is hidden whole.
        self._forms = sorted(forms, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or b"(?!)")
        self._held = b""

    def hide(self, data: bytes) -> bytes:
        return self._pattern.sub(HIDDEN, data)

    def feed(self, chunk: bytes) -> bytes:
        """What is now safe to show. An end that may be the start of a secret waits for the next chunk."""
        data = self._held + chunk
        cut = min((_unfinished(data, form) for form in self._forms), default=len(data))
        for match in self._pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.start()
        self._held = data[cut:]
        return self.hide(data[:cut])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self.hide(held)


def _url_forms(secret: str) -> list[str]:
    data = secret.encode(errors="surrogateescape")
    return [quote(data), quote(data, safe=""), quote_plus(data)]


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where the longest end of `data` begins that is a proper start of `secret`, else its length."""
    at = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[0], at + 1)
    return len(data) if at < 0 else at
