"""Chooses what runs a job's action, and where."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from tickwell.agent.commands import Commands
from tickwell.agent.context import Context
from tickwell.agent.handlers import Handler
from tickwell.agent.isolation import Workers
from tickwell.agent.outputs import Outputs
from tickwell.agent.service import AgentOptions
from tickwell.agent.task import HANDLER_LOOP, LINK_LOOP, THREAD, Action, Host, Task, TaskFailure
from tickwell.agent.telemetry import traced
from tickwell.agent.values import Offer
from tickwell.model import limits
from tickwell.v1.job_pb2 import Job

if TYPE_CHECKING:
    from tickwell.agent.http import Requests


class Actions(Host):
    def __init__(
        self, options: AgentOptions, handlers: Mapping[str, Handler], outputs: Outputs, offer: Offer
    ) -> None:
        super().__init__(options.name)
        self.workers = Workers(handlers.values(), offer)
        self._handlers = handlers
        self._outputs = outputs
        self._commands = Commands(options.secrets) if "shell" in options.allow else None
        self._requests: Requests | None = None
        if "http" in options.allow:
            from tickwell.agent import http

            self._requests = http.Requests(options.secrets)

    def action(self, job: Job, handler: str) -> Action:
        return traced(self._of_handler(handler) if handler else self._of_job(job))

    def log_written(self, task: Task) -> None:
        self._outputs.log_written(task)

    async def close(self) -> None:
        await self.workers.close()
        if self._requests:
            await self._requests.close()

    def _of_handler(self, name: str) -> Action:
        if (handler := self._handlers.get(name)) is None:
            return self._refusal(f"has no handler {name}: load its module with --module")
        if handler.isolated:
            return Action(LINK_LOOP, partial(self.workers.run, name), lingers=False)
        return Action(
            HANDLER_LOOP if inspect.iscoroutinefunction(handler.function) else THREAD, handler.function
        )

    def _of_job(self, job: Job) -> Action:
        # The scheduler sends only what an agent has announced, but it is the agent's owner who decides.
        if job.HasField("http"):
            if self._requests is None:
                return self._refusal("does not run HTTP jobs: start it with --allow http")
            return Action(LINK_LOOP, self._requests.send, lingers=False, timeout=limits.HTTP_TIMEOUT_MS)
        if self._commands is None:
            return self._refusal("does not run commands: start it with --allow shell")
        return Action(
            THREAD, self._commands.script if job.HasField("script") else self._commands.shell, False
        )

    def _refusal(self, what: str) -> Action:
        def refuse(_: Context) -> None:
            raise TaskFailure(f"agent {self.name} {what}")

        return Action(THREAD, refuse)
