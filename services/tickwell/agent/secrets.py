"""Fills in ${secret:NAME} for one task, from DIR/APP/NAME."""

import os
from pathlib import Path

from tickwell.agent.mask import Mask
from tickwell.agent.task import Task, TaskFailure
from tickwell.model import limits
from tickwell.model.checks import SECRET
from tickwell.model.names import NAME


class Secrets:
    """Whatever it fills in is masked in the task's log and error from then on."""

    def __init__(self, folder: Path | None, task: Task) -> None:
        self._folder = folder
        self._task = task
        self._values: dict[str, str] = {}

    def fill(self, text: str) -> str:
        return SECRET.sub(lambda match: self._get(match[1]), text)

    def _get(self, name: str) -> str:
        if name not in self._values:
            self._values[name] = self._read(name)
            self._task.open_log().mask = Mask(self._values.values())
        return self._values[name]

    def _read(self, name: str) -> str:
        # Neither pattern admits a slash or a leading dot, so the path stays in the app's own folder.
        app = self._task.job.partition("/")[0]
        if self._folder is None or not NAME.fullmatch(app):
            raise TaskFailure(f"the job needs secret {name}: start the agent with --secrets DIR")
        try:
            with Path(self._folder, app, name).open("rb") as file:
                data = file.read(limits.SECRET_BYTES + 1)
        except OSError as error:
            raise TaskFailure(
                f"cannot read secret {name} ({error.strerror}): "
                f"put it in {app}/{name} under the agent's --secrets"
            ) from None
        if len(data) > limits.SECRET_BYTES:
            raise TaskFailure(
                f"secret {name} is over {limits.SECRET_BYTES:,} bytes: pass the file's path instead"
            )
        return os.fsdecode(data).rstrip("\r\n")
