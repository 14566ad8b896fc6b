"""The `shell` and `script` actions. Each runs on a thread of the pool, which waits for the process."""

import os
import shlex
import tempfile
from pathlib import Path

from tickwell.agent.children import Child, clean_environment
from tickwell.agent.context import Context
from tickwell.agent.secrets import Secrets
from tickwell.agent.task import TaskFailure


class Commands:
    def __init__(self, secrets: Path | None) -> None:
        self._secrets = secrets
        self._environment = clean_environment()

    def shell(self, ctx: Context) -> None:
        self._run(ctx, ctx._task.spec.job.shell)

    def script(self, ctx: Context) -> None:
        script = ctx._task.spec.job.script
        # Interpreters import from the script's folder, so it must not be one that others can write to.
        with tempfile.TemporaryDirectory(prefix="tickwell-", ignore_cleanup_errors=True) as folder:
            file = Path(folder, "script")
            file.write_bytes(script.source.encode())
            self._run(ctx, f"exec {shlex.join([*shlex.split(script.interpreter), str(file)])}")

    def _run(self, ctx: Context, command: str) -> None:
        task = ctx._task
        job, secrets = task.spec.job, Secrets(self._secrets, task)
        given = {name: secrets.fill(value) for name, value in job.env.items()}
        cwd = os.path.expanduser(job.cwd)
        try:
            child = Child(command, {**self._environment, **given, **facts(ctx)}, cwd)
        except (OSError, ValueError) as error:
            if cwd and getattr(error, "filename", None) == cwd:
                raise TaskFailure("cannot enter the job's cwd on this server", str(error)) from None
            raise TaskFailure(f"cannot start the command: {getattr(error, 'strerror', error)}") from None
        log = task.open_log()
        following = child.follow(log.write)
        try:
            for _ in following:
                if child.process.poll() is not None:
                    break
                if task.stop:
                    for _ in child.ending():
                        next(following)
                    break
        finally:
            child.close(log.write)
        log.flush()
        if child.process.returncode:
            raise TaskFailure(child.verdict(), ": ".join(filter(None, (child.verdict(), log.last_line()))))


def facts(ctx: Context) -> dict[str, str]:
    """What a handler finds in its context, as variables."""
    task = ctx._task
    return {
        "TICKWELL_JOB": ctx.job,
        "TICKWELL_RUN_ID": ctx.run_id,
        "TICKWELL_TASK_ID": ctx.task_id,
        "TICKWELL_ATTEMPT": str(ctx.attempt),
        "TICKWELL_SCHEDULED_AT": ctx.scheduled_at.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "TICKWELL_PARAMS": task.params or "{}",
        "TICKWELL_SERVER": ctx.server,
        # An environment cannot hold NUL, and JSON escapes it.
        "TICKWELL_ITEM": ctx.item if isinstance(ctx.item, str) and "\0" not in ctx.item else task.detail.item,
        "TICKWELL_ITEM_JSON": task.detail.item or "null",
        "TICKWELL_INDEX": str(ctx.index),
        "TICKWELL_COUNT": str(ctx.count),
    }
