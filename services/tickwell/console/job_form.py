"""A job to and from the texts of its form.

- The form carries the texts that it first showed. Only a field whose text differs from those is read; every
  other keeps the stored value exactly, whatever a browser would have made of it.
- So an edit does not undo someone else's change to another field, and one to the same field is reported.
"""

import copy
import json
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple

from tickwell.console.job_fields import CHOICES, FIELDS, Field
from tickwell.model import times
from tickwell.model.codec import from_plain
from tickwell.model.errors import InvalidArgument, TickwellError
from tickwell.model.names import quoted
from tickwell.sdk.phrases import as_json
from tickwell.v1.job_pb2 import Job

Texts = dict[str, str]

_TIMES = ("at", "start", "end")
_ONE_LINE_JSON = 80


class Edit(NamedTuple):
    job: dict[str, Any]  # with every change that could be read
    changed: list[str]  # its top-level fields that differ
    texts: Texts  # what the form shows if it comes back
    was: Texts
    errors: dict[str, str]  # by path; "" is the form as a whole


def texts_of(job: Mapping[str, Any], zone: str) -> Texts:
    """`job` is in the manifest's vocabulary. Its times are shown in `zone`."""
    texts = {path: _as_returned(_show(field, _value(job, path), zone)) for path, field in FIELDS.items()}
    for choice, options in CHOICES.items():
        texts[choice] = next(
            (option for option in options if option in job), "" if job else next(iter(options))
        )
    return texts


def read_edit(job: Mapping[str, Any], zone: str, form: Mapping[str, str], *, fresh: bool) -> Edit:
    """Lays a posted form over `job`: the stored one or, if `fresh`, what a new one starts from."""
    current = texts_of(job, zone)
    was = current if fresh else _shown_before(form)
    posted = {name: _as_returned(form.get(name, "")) for name in current}
    edited, changed, texts, errors = copy.deepcopy(dict(job)), {}, dict(current), {}
    for choice in CHOICES:
        if posted[choice] != was[choice]:
            texts[choice] = posted[choice]
    for path, field in FIELDS.items():
        outer = path.partition(".")[0]
        hidden = field.choice and posted[field.choice] != outer
        text = "" if hidden else posted[path]
        if text == was[path] or text == current[path]:
            continue
        texts[path], changed[outer] = text, True
        try:
            _set(edited, path, _read(field, text))
        except InvalidArgument as error:
            errors[path] = error.message
        if current[path] != was[path]:
            errors["" if hidden else path] = (
                f"someone set {path} to {quoted(current[path])} while you were editing; "
                "save again to replace that"
            )
        if field.choice and text:
            texts[field.choice] = outer
    for choice, options in CHOICES.items():
        for option in options:
            if option in edited and option != texts[choice]:  # someone else chose it meanwhile
                del edited[option]
                changed[option] = True
                errors[""] = (
                    f"someone changed the kind of {choice} while you were editing; save again to replace it"
                )
        if texts[choice] in options and texts[choice] and texts[choice] not in edited:
            errors.setdefault(
                path_at_fault(texts[choice]), f"fill this in, or choose another kind of {choice}"
            )
    return Edit(edited, list(changed), texts, current, errors)


def path_at_fault(field: str) -> str:
    """The form's field for the one that an error names, such as `env` for job.env.HOME."""
    named = re.sub(r"\[.*", "", field.removeprefix("job."))
    inside = (path for path in FIELDS if f"{named}.".startswith(f"{path}.") or path.startswith(f"{named}."))
    return next(inside, "")


def place(error: TickwellError, texts: Texts) -> dict[str, str]:
    """An error from the API, beside its field if that is on show."""
    path = path_at_fault(error.field)
    choice = FIELDS[path].choice if path else ""
    if not path or (choice and texts[choice] != path.partition(".")[0]):
        return {"": error.message}
    return {path: error.message}


def _shown_before(form: Mapping[str, str]) -> Texts:
    try:
        was = json.loads(form["was"])
        return {name: str(was[name]) for name in (*FIELDS, *CHOICES)}
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InvalidArgument("the form is out of date; open it again") from None


def _as_returned(text: str) -> str:
    """What is left of a text after a trip through a browser."""
    return re.sub(r"\r\n?", "\n", text).replace("\0", "\ufffd")


def _value(job: Mapping[str, Any], path: str) -> Any:
    outer, _, inner = path.partition(".")
    return job.get(outer, {}).get(inner) if inner else job.get(outer)


def _set(job: dict[str, Any], path: str, value: Any) -> None:
    outer, _, inner = path.partition(".")
    if inner:
        value = {
            name: each for name, each in (job.get(outer, {}) | {inner: value}).items() if each is not None
        }
        value = value or None
    if value is None:
        job.pop(outer, None)
    else:
        job[outer] = value


def _show(field: Field, value: Any, zone: str) -> str:
    if value is None or (field.widget == "switch" and not value):
        return ""
    if field.kind in ("json", "json_list"):
        return as_json(value, indent=len(as_json(value)) > _ONE_LINE_JSON)
    if field.kind == "map":
        lines = "\n".join(f"{key}={each}" for key, each in value.items())
        return lines if _reads_back(lines, value) else as_json(value, indent=True)
    if field.widget == "boxes":
        return ", ".join(word for word, _ in field.options if word in value)
    if field.kind == "list":
        return ", ".join(value)
    if field.path in _TIMES and (moment := datetime.fromisoformat(value)).year < datetime.max.year:
        local = moment.astimezone(times.zone(zone))
        return local.isoformat(" ", "milliseconds" if local.microsecond else "seconds")
    return value if isinstance(value, str) else as_json(value)


def _reads_back(lines: str, mapping: dict[str, str]) -> bool:
    try:
        return bool(_read_map(_as_returned(lines)) == mapping)
    except InvalidArgument:
        return False


def _read(field: Field, text: str) -> Any:
    if not text.strip():
        return False if field.widget == "switch" else None
    if field.kind in ("json", "json_list"):
        value = _read_json(text)
    elif field.kind == "map":
        value = _read_map(text)
    else:
        value = text if field.kind == "text" else text.strip()
    alone: dict[str, Any] = {}
    _set(alone, field.path, value)
    from_plain(Job, alone)  # Field by field, so that one attempt shows every slip of form.
    return value


def _read_map(text: str) -> Any:
    """Lines of key=value or, for values that those cannot hold, a JSON object."""
    if text.lstrip().startswith("{"):
        return _read_json(text)
    entries = {}
    for line in filter(str.strip, text.split("\n")):
        key, equals, value = (part.strip() for part in line.partition("="))
        if not (key and equals):
            raise InvalidArgument(f"{quoted(line)} is not key=value; write one such pair a line")
        if key in entries:
            raise InvalidArgument(f"{quoted(key)} stands twice; keep one")
        entries[key] = value
    return entries


def _read_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"this is not JSON ({error}); put names and text in double quotes") from None
