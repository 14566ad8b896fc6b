"""The errors that users see. Each message names the cause and the remedy, in one line."""

from typing import ClassVar


class TickwellError(Exception):
    """Carries a canonical gRPC code, a stable reason and, where there is one, the field at fault."""

    code: ClassVar[str] = "INTERNAL"

    def __init__(self, message: str, *, reason: str = "", field: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.reason = reason or self.code
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class InvalidArgument(TickwellError):
    """The request is wrong whatever the state of the cluster."""

    code = "INVALID_ARGUMENT"


class NotFound(TickwellError):
    code = "NOT_FOUND"


class AlreadyExists(TickwellError):
    code = "ALREADY_EXISTS"


class Conflict(TickwellError):
    """Someone else changed it first. Read it again and repeat the change."""

    code = "ABORTED"


class FailedPrecondition(TickwellError):
    """The request cannot be met until something else changes."""

    code = "FAILED_PRECONDITION"


class LimitExceeded(TickwellError):
    code = "RESOURCE_EXHAUSTED"


class Unauthenticated(TickwellError):
    code = "UNAUTHENTICATED"


class PermissionDenied(TickwellError):
    code = "PERMISSION_DENIED"


class Unavailable(TickwellError):
    """A service did not answer. A write may or may not have taken effect."""

    code = "UNAVAILABLE"


class DeadlineExceeded(TickwellError):
    code = "DEADLINE_EXCEEDED"
