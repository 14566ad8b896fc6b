"""What a caller may write, beyond what its role may call."""

from tickwell.broker.job_index import AppJobs, allowance_for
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
    if caller.apps and not job.handler:
        kind = allowance_for(job)
        field = "script" if job.HasField("script") else kind
        _require_allowed(caller, app or App(name=job.app), kind, f"{verb} a {field} job", field)


def require_placement(caller: Caller, old: App, new: App, jobs: AppJobs | None) -> None:
    """An app's defaults choose the servers that its commands run on."""
    for field in ("distribution", "selection"):
        if caller.apps and jobs and getattr(old, field) != getattr(new, field):
            for kind in (kind for kind, count in jobs.needs.items() if count):
                _require_allowed(caller, old, kind, f"change the {field} of the {kind} jobs", field)


def _require_allowed(caller: Caller, app: App, kind: str, what: str, field: str) -> None:
    if kind not in app.allow:
        raise PermissionDenied(
            f"token {caller.name} is limited to apps, and may not {what} in app {app.name}; "
            f"an admin can permit it with `tickwell app update {app.name} --allow {kind}`",
            reason="ACTION_NOT_ALLOWED",
            field=field,
        )
