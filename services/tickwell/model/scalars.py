"""Single values as users give them, turned into what a field holds. Errors leave the field to the caller."""

import json
import os
import re
from dataclasses import dataclass
from datetime import date
from typing import Any

from tickwell.model.errors import InvalidArgument
from tickwell.model.names import quoted

# A spreadsheet may write 3 as 3.0, 3,00 or 3E+00. It may mean a thousand by 1.000, so that is refused.
_NUMERAL = re.compile(r"[-+]?[0-9]{1,20}(?:[.,]00?|(?:[.,][0-9]+)?[Ee]\+?[0-9]{1,2})?")
_TRUTH = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)


@dataclass(frozen=True, slots=True)
class Spelled:
    """A number or truth value as a file wrote it, such as 007 or 1.10, for a text field to keep."""

    text: str
    value: float

    def __repr__(self) -> str:
        return self.text


def fraction(text: str) -> float | Spelled:
    number = float(text)
    return number if repr(number) == text else Spelled(text, number)


def refuse(value: object, wanted: str) -> InvalidArgument:
    found = {dict: "a mapping", list: "a list", type(None): "nothing"}.get(type(value)) or quoted(value)
    return InvalidArgument(f"expected {wanted}, but got {found}", reason="BAD_VALUE")


def text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float | Spelled | date | os.PathLike):
        return str(value)
    hint = " (in quotes, if it starts with a bracket)" if isinstance(value, dict | list) else ""
    raise refuse(value, f"text{hint}")


def integer(value: object, bounds: range) -> int:
    number = value.value if isinstance(value, Spelled) else value
    if isinstance(number, str) and _NUMERAL.fullmatch(digits := number.strip()):
        number = int(digits) if digits.isdigit() else float(digits.replace(",", "."))
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if isinstance(number, bool) or not isinstance(number, int):
        raise refuse(value, "a whole number in plain digits")
    if not bounds.start <= number < bounds.stop:
        raise refuse(value, f"a whole number from {bounds.start:,} to {bounds[-1]:,}")
    return number


def boolean(value: object) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise refuse(value, "true or false")
    return truth


def _unspelled(value: object) -> float:
    if isinstance(value, Spelled):
        return value.value
    raise TypeError(f"{type(value).__name__} has no JSON form")


# The standard library's, because orjson would round integers past 64 bits and turn NaN into null.
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"), default=_unspelled
).encode
_decode = json.JSONDecoder().decode


def json_text(value: object) -> str:
    """Compact JSON, with keys in the order given."""
    try:
        return _encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        problem = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise InvalidArgument(
            f"the value is not JSON ({problem}); use text, finite numbers, lists and mappings",
            reason="BAD_JSON",
        ) from None


def json_value(text: str) -> Any:
    """The value in a JSON field. Text that is not JSON, such as a result cut short, stays text."""
    try:
        return _decode(text)
    except (ValueError, RecursionError):
        return text
