"""What a list that filters by job and app may show to the caller."""

from tickwell.model.errors import InvalidArgument
from tickwell.model.names import check_name, split_job
from tickwell.rpc.access import caller


def narrow(job: str, app: str) -> tuple[str, list[str]]:
    """APP/NAME or nothing, and the apps to look in, of which none means all."""
    if app:
        check_name(app, "app")
    if job:
        of_job, name = split_job(f"{app}/{job}" if app and "/" not in job else job)
        if app not in ("", of_job):
            raise InvalidArgument(
                f"the job {of_job}/{name} is not in app {app}; leave the app out", field="app"
            )
        job, app = f"{of_job}/{name}", of_job
    if not app:
        return "", sorted(caller().apps)
    caller().require(app)
    return job, [app]
