"""Tickwell, a distributed job scheduler.

Names are imported when they are first used, so that a client loads no agent and a command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickwell.agent.context import Context, Result, gauge
    from tickwell.agent.embedded import Agent
    from tickwell.agent.handlers import Map, handler
    from tickwell.model.errors import (
        AlreadyExists,
        Conflict,
        DeadlineExceeded,
        FailedPrecondition,
        InvalidArgument,
        LimitExceeded,
        NotFound,
        PermissionDenied,
        TickwellError,
        Unauthenticated,
        Unavailable,
    )
    from tickwell.sdk.blocking import Client, Listing, RunHandle
    from tickwell.sdk.client import AsyncClient
    from tickwell.sdk.pages import AsyncListing, Page
    from tickwell.sdk.runs import AsyncRunHandle, LogChunk, RunFailed
    from tickwell.v1.records import (
        Alert,
        App,
        ApplyResult,
        Calendar,
        Channel,
        Flow,
        Job,
        JobFields,
        JobStats,
        Run,
        RunState,
        Server,
        Status,
        Token,
    )

__all__ = [
    "Agent",
    "Alert",
    "AlreadyExists",
    "App",
    "ApplyResult",
    "AsyncClient",
    "AsyncListing",
    "AsyncRunHandle",
    "Calendar",
    "Channel",
    "Client",
    "Conflict",
    "Context",
    "DeadlineExceeded",
    "FailedPrecondition",
    "Flow",
    "InvalidArgument",
    "Job",
    "JobFields",
    "JobStats",
    "LimitExceeded",
    "Listing",
    "LogChunk",
    "Map",
    "NotFound",
    "Page",
    "PermissionDenied",
    "Result",
    "Run",
    "RunFailed",
    "RunHandle",
    "RunState",
    "Server",
    "Status",
    "TickwellError",
    "Token",
    "Unauthenticated",
    "Unavailable",
    "gauge",
    "handler",
]

_MODULES = {
    "agent.context": "Context Result gauge",
    "agent.embedded": "Agent",
    "agent.handlers": "Map handler",
    "sdk.blocking": "Client Listing RunHandle",
    "sdk.client": "AsyncClient",
    "sdk.pages": "AsyncListing Page",
    "sdk.runs": "AsyncRunHandle LogChunk RunFailed",
    "v1.records": (
        "Alert App ApplyResult Calendar Channel Flow Job JobFields JobStats Run RunState Server Status Token"
    ),
}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tickwell' has no attribute {name!r}")
        module = next((module for module, names in _MODULES.items() if name in names.split()), "model.errors")
        globals()[name] = found = getattr(importlib.import_module(f"tickwell.{module}"), name)
        return found

    def __dir__():
        return __all__
