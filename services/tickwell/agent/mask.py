"""Keeps secrets out of all that a task reports."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

HIDDEN = b"***"
# A shorter line of a secret, such as a brace, says nothing and would be hidden everywhere.
LINE_LENGTH = 8
# Enough for a private key. Each one slows all output down.
LINES = 100


class Mask:
    """Replaces secrets in a stream, wherever the borders of its chunks fall."""

    def __init__(self, secrets: Iterable[str]) -> None:
        forms = {
            form.encode(errors="surrogateescape")
            for secret in secrets
            for form in (*_plain_forms(secret), *_json_forms(secret), *_url_forms(secret))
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


def _plain_forms(secret: str) -> list[str]:
    """A shell's `echo $KEY` trims a value and joins its lines, and a logger may put them apart."""
    lines = [line.strip() for line in secret.splitlines()[:LINES]]
    return [secret, " ".join(secret.split()), *(line for line in lines if len(line) >= LINE_LENGTH)]


def _json_forms(secret: str) -> list[str]:
    forms = [json.dumps(secret, ensure_ascii=escaped)[1:-1] for escaped in (True, False)]
    return [*forms, forms[0].replace("/", "\\/")]


def _url_forms(secret: str) -> list[str]:
    data = secret.encode(errors="surrogateescape")
    return [quote(data), quote(data, safe=""), quote_plus(data)]


def _unfinished(data: bytes, secret: bytes) -> int:
    """Where the longest end of `data` begins that is a proper start of `secret`, else its length."""
    at = data.find(secret[0], max(0, len(data) - len(secret) + 1))
    while at >= 0 and not secret.startswith(data[at:]):
        at = data.find(secret[0], at + 1)
    return len(data) if at < 0 else at
