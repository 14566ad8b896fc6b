"""What a caller may write, beyond what its role may call."""

from tickwell.model.errors import PermissionDenied
from tickwell.rpc.access import Caller
from tickwell.v1.app_pb2 import App
from tickwell.v1.job_pb2 import Job
from tickwell.v1.token_pb2 import ROLE_ADMIN


def is_admin(caller: Caller) -> bool:
    """A token limited to apps is no admin, whatever its role: it could lift its own limits."""
    return caller.role == ROLE_ADMIN and not caller.apps


def require_admin(caller: Caller, what: str, field: str = "") -> None:
    if not is_admin(caller):
        raise PermissionDenied(
            f"only an admin may {what}; use an admin token that is not limited to apps",
            reason="ADMIN_ONLY",
            field=field,
        )


def require_action(caller: Caller, app: App | None, job: Job, verb: str = "save") -> None:
    """Any field of a command or a request can steer it (env, cwd, params, servers), so all are guarded."""
    if not caller.apps:
        return
    field = "shell" if job.shell else next((name for name in ("script", "http") if job.HasField(name)), "")
    kind = "shell" if field == "script" else field
    if kind and (app is None or kind not in app.allow):
        raise PermissionDenied(
            f"token {caller.name} is limited to apps, and may not {verb} a {field} job in app {job.app}; "
            f"an admin can permit it with `tickwell app update {job.app} --allow {kind}`",
            reason="ACTION_NOT_ALLOWED",
            field=field,
        )
