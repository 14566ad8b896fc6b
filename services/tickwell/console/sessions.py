"""Who is signed in. The browser holds only a random key; its token stays here, in memory."""

import secrets
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from tickwell.model import limits


class Flash(NamedTuple):
    """A message for the next page that the user opens."""

    tone: str
    text: str


@dataclass
class Session:
    token: str = field(repr=False)
    used_at: int
    key: str = field(default_factory=secrets.token_urlsafe, repr=False)
    csrf: str = field(default_factory=secrets.token_urlsafe, repr=False)
    flash: Flash | None = None


class Sessions:
    def __init__(self) -> None:
        self._by_key: OrderedDict[str, Session] = OrderedDict()  # the longest idle first

    def open(self, token: str, now: int) -> Session:
        # Its own limit keeps one token from signing everyone else out.
        same = [session for session in self._by_key.values() if session.token == token]
        if len(same) >= limits.CONSOLE_SESSIONS_PER_TOKEN:
            self.close(same[0])
        elif len(self._by_key) >= limits.CONSOLE_SESSIONS:
            self._by_key.popitem(last=False)
        session = Session(token, now)
        self._by_key[session.key] = session
        return session

    def find(self, key: str, now: int) -> Session | None:
        session = self._by_key.get(key)
        if session is None:
            return None
        if now - session.used_at > limits.CONSOLE_SESSION_MS:
            self.close(session)
            return None
        session.used_at = now
        self._by_key.move_to_end(key)
        return session

    def close(self, session: Session) -> None:
        self._by_key.pop(session.key, None)
