"""The agent: one shared pool that runs what schedulers dispatch.

Names are imported when they are first used, so that worker processes and the warden load little.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tickwell.agent.context import Context, Result, gauge
    from tickwell.agent.embedded import Agent
    from tickwell.agent.handlers import Map, handler

__all__ = ["Agent", "Context", "Map", "Result", "gauge", "handler"]

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tickwell.agent' has no attribute {name!r}")
        source = {"Agent": "embedded", "Map": "handlers", "handler": "handlers"}.get(name, "context")
        return getattr(importlib.import_module(f"tickwell.agent.{source}"), name)
