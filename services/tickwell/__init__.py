"""Tickwell, a distributed job scheduler.

Names are imported when they are first used, so that a client loads no agent and a command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickwell.agent import Agent, Context, Map, Result, gauge, handler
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
    "Result",
    "gauge",
    "NotFound",
    "Page",
    "PermissionDenied",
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
    "handler",
]

# Cheapest first: a name is looked for in each in turn.
_SOURCES = ("model.errors", "v1.records", "sdk.pages", "sdk.runs", "sdk.client", "sdk.blocking")
_OF_AGENT = ("Agent", "Context", "Map", "Result", "gauge", "handler")

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for source in ("agent",) if name in _OF_AGENT else _SOURCES:
                if found := getattr(importlib.import_module(f"tickwell.{source}"), name, None):
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'tickwell' has no attribute {name!r}")

    def __dir__():
        return __all__
