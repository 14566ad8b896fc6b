"""What the SDK's results have in common. The classes themselves are generated, in tickwell.v1.records."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from tickwell.model.codec import enum_words, is_json, to_plain
from tickwell.model.scalars import json_value

DurationLike: TypeAlias = timedelta | str | float
"""A timedelta, text such as "1h30m", or seconds."""
TimeLike: TypeAlias = datetime | str
"""A datetime or RFC 3339 text. With no offset, it is in the job's zone."""


class Record:
    """A read-only result. Attributes are named as in `-o json`, and are converted when they are read."""

    _kinds: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls, message: str) -> None:
        cls._kinds[message] = cls

    def __init__(self, message: Any) -> None:
        self._message: Any
        self.__dict__["_message"] = message

    def to_dict(self) -> dict[str, Any]:
        """Every field as a JSON value, as `-o json` shows it."""
        return to_plain(self._message, defaults=True)

    def definition(self) -> dict[str, Any]:
        """Only what was stated, as a manifest holds it."""
        return to_plain(self._message, definition=True)

    def to_proto(self) -> Any:
        """The protobuf message behind the record."""
        return self._message

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._message == other._message

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in to_plain(self._message).items())
        return f"{type(self).__name__}({fields})"

    def __dir__(self) -> list[str]:
        return [*type(self).__annotations__, "definition", "to_dict", "to_proto"]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._message,)

    # Hidden from type checkers, which would otherwise accept any misspelt attribute.
    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            raise AttributeError(f"a {type(self).__name__} is read-only; change it through the client")

        def __getattr__(self, name):
            if (annotation := type(self).__annotations__.get(name)) is None:
                raise AttributeError(
                    f"a {type(self).__name__} has no attribute {name!r}", name=name, obj=self
                )
            field = self._message.DESCRIPTOR.fields_by_name[name.removesuffix("_")]
            value = getattr(self._message, field.name)
            if annotation.startswith("dict"):
                return dict(value)
            if field.is_repeated:
                return [_convert(field, each) for each in value]
            if field.has_presence and annotation.endswith("None") and not self._message.HasField(field.name):
                return None if field.message_type else self.to_dict()[name]
            return _convert(field, value)


def _convert(field: Any, value: Any) -> Any:
    if field.enum_type:
        return next((word for word, number in enum_words(field.enum_type).items() if number == value), None)
    if not (kind := field.message_type):
        return (json_value(value) if value else None) if is_json(field) else value
    if kind.name == "Timestamp":
        return value.ToDatetime(UTC)
    if kind.name == "Duration":
        return value.ToTimedelta()
    return Record._kinds[kind.name](value)
