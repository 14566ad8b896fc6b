"""Names, and the helpers with which messages quote a bad value and suggest a good one."""

import re
from collections.abc import Iterable

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument

DEFAULT_APP = "default"

NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{limits.NAME_LENGTH - 1}}}")


def check_name(value: str, field: str) -> None:
    if NAME.fullmatch(value):
        return
    if not value:
        problem = "a name is required"
    elif len(value) > limits.NAME_LENGTH:
        problem = f"{quoted(value)} has {len(value)} characters; use at most {limits.NAME_LENGTH}"
    else:
        problem = (
            f"{quoted(value)} is not a name; use ASCII letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    raise InvalidArgument(problem, reason="BAD_NAME", field=field)


def split_job(job: str, field: str = "job") -> tuple[str, str]:
    """The app and the name in APP/NAME, or in a bare NAME of the default app."""
    app, slash, name = job.partition("/")
    if not slash:
        app, name = DEFAULT_APP, job
    check_name(app, field)
    check_name(name, field)
    return app, name


def in_app(job: str, app: str | None) -> str:
    """APP/NAME, for a job whose app may have been given apart from its name."""
    if not app:
        return job
    if "/" not in job:
        return f"{app}/{job}"
    if not job.startswith(f"{app}/"):
        raise InvalidArgument(f"{quoted(app)} is not the app in {quoted(job)}; give only one", field="app")
    return job


def quoted(value: object) -> str:
    """A user's value, short enough for a one-line message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:76]}...{text[-1]}"


def nearest(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is most likely a slip for."""
    import difflib  # only errors need it, and client commands start sooner without

    spellings = {name.lower(): name for name in known}
    matches = difflib.get_close_matches(word[:200].lower(), spellings, n=1)
    return spellings[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The remedy for an unknown word: the nearest known one, else `otherwise`, else the whole list."""
    choices = list(known)
    if match := nearest(word, choices):
        return f"did you mean {match!r}?"
    return otherwise or f"use one of {', '.join(choices)}"
