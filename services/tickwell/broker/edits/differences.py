"""How two versions of a definition differ, in the manifest's words."""

import json
from typing import Any

from google.protobuf.message import Message

from tickwell.model.codec import to_plain

_VALUE_LENGTH = 100
_FIELDS_SHOWN = 12
# It often holds a password, and the output of a dry run ends up in build logs.
_HIDDEN = {("Channel", "url")}


def differences(old: Message, new: Message) -> list[str]:
    """One line for each field that differs, such as "every: 5s -> 10s"."""
    before, after = to_plain(old, definition=True), to_plain(new, definition=True)
    lines = [
        f"{name}: changed"
        if (new.DESCRIPTOR.name, name) in _HIDDEN
        else f"{name}: {_shown(before.get(name))} -> {_shown(after.get(name))}"
        for name in before | after
        if repr(before.get(name)) != repr(after.get(name))
    ]
    if len(lines) > _FIELDS_SHOWN:
        lines[_FIELDS_SHOWN:] = [f"and {len(lines) - _FIELDS_SHOWN} more"]
    return lines


def _shown(value: Any) -> str:
    if value is None:
        return "(none)"
    text = value if isinstance(value, str) and value.isprintable() else json.dumps(value, default=str)
    return text if len(text) <= _VALUE_LENGTH else f"{text[: _VALUE_LENGTH - 3]}..."
