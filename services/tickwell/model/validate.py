"""What makes a definition acceptable. Whether the things that it names exist is for the broker to check."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from google.protobuf.message import Message

from tickwell.model import checks, limits, times
from tickwell.model.calendars import Days
from tickwell.model.checks import invalid
from tickwell.model.cron_syntax import parse_cron
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import check_name, quoted, split_job, suggest
from tickwell.model.schedule import SCHEDULE_FIELDS, Schedule
from tickwell.v1 import flow_pb2, job_pb2
from tickwell.v1.alert_pb2 import Channel
from tickwell.v1.app_pb2 import App
from tickwell.v1.calendar_pb2 import Calendar
from tickwell.v1.flow_pb2 import Flow
from tickwell.v1.job_pb2 import Job

ACTION_FIELDS = ("handler", "shell", "script", "http")
ALLOWANCES = ("shell", "http")
LOG_LEVELS = ("debug", "info", "warning", "error")

_Check = Callable[[Any, str], object]
_SCHEDULES = frozenset(SCHEDULE_FIELDS)
_ACTIONS = frozenset(ACTION_FIELDS)
_BOUNDS = frozenset({"start", "end"})
_PLACEMENT = frozenset({"distribution", "instances", "shards"})
_IMPLIED_BY = {job_pb2.DISTRIBUTION_INSTANCES: "instances", job_pb2.DISTRIBUTION_SHARDS: "shards"}


def check_job(job: Job) -> None:
    _check_size(job, "job", "keep bulky data elsewhere and pass a reference to it")
    given = _check_fields(job, _JOB)
    if "name" not in given:
        check_name("", "name")
    if len(given & _SCHEDULES) > 1:
        raise _both(given, SCHEDULE_FIELDS, "schedule")
    actions = len(given & _ACTIONS)
    if actions > 1:
        raise _both(given, ACTION_FIELDS, "action")
    if not actions:
        raise invalid("handler", "the job has no action; give one of handler, shell, script and http")
    if not given.isdisjoint(_BOUNDS):
        _check_bounds(job, given)
    if not given.isdisjoint(_PLACEMENT):
        _check_placement(job, given)


def check_can_fire(job: Job, schedule: Schedule | None, now: int) -> None:
    """Refuses a schedule with no occurrence left. For new schedules: a finished job may be saved again."""
    if schedule is None or schedule.next(0 if schedule.once else now - 1) is not None:
        return
    if job.HasField("end") and times.timestamp_ms(job.end) < now:
        field, problem = "end", f"{times.format_time(times.timestamp_ms(job.end))} has passed"
    elif job.calendar:
        field, problem = "calendar", f"no occurrence to come is on a day of {job.calendar!r}"
    elif job.HasField("end"):
        field, problem = "end", "it comes before the first occurrence"
    else:
        field, problem = "cron", f"the years of {quoted(job.cron)} hold no occurrence to come"
    raise invalid(field, f"{problem}, so the job can never fire; change the schedule", "NEVER_FIRES")


def check_app(app: App) -> None:
    check_name(app.name, "name")
    _check_size(app, "app", "name fewer channels")
    _check_fields(app, _APP)
    if app.distribution in _IMPLIED_BY:
        raise invalid("distribution", "an app's default is local, one, all or grid; set the others on jobs")


def check_calendar(calendar: Calendar) -> None:
    check_name(calendar.name, "name")
    _check_size(calendar, "calendar", "drop dates that have passed, or use weekdays")
    times.zone(calendar.timezone)
    if Days(calendar).next(0) is None:
        raise invalid("include", "the calendar allows no day; include one that is not excluded")


def check_channel(channel: Channel) -> None:
    check_name(channel.name, "name")
    _check_size(channel, "channel", "shorten the URL")
    checks.channel_url(channel.url, "url")


def check_flow(flow: Flow) -> None:
    check_name(flow.name, "name")
    _check_size(flow, "flow", "use labels in place of a long list of servers")
    if not flow.when.strip():
        raise invalid("when", "a condition is required, such as cpu > 80")
    _check_fields(flow, _FLOW)
    actions = _check_fields(flow.then, _FLOW_ACTIONS, "then.")
    if "except_priority" in actions and "new_jobs" not in actions:
        raise invalid("then.except_priority", "it is an exception to new_jobs; set new_jobs too")
    if not actions:
        raise invalid("then", "the flow does nothing; give an action such as new_jobs: queue")


def _check_size(message: Message, kind: str, remedy: str) -> None:
    if (size := message.ByteSize()) > limits.JOB_BYTES:
        largest, _ = max(message.ListFields(), key=lambda item: len(str(item[1])))
        problem = f"the {kind} takes {size:,} bytes and the most is {limits.JOB_BYTES:,}; {remedy}"
        raise invalid(largest.name, problem, "TOO_LARGE")


def _check_fields(message: Message, table: dict[str, _Check], prefix: str = "") -> set[str]:
    """Checks each field that is set, and returns their names."""
    given = set()
    for field, value in message.ListFields():
        name = field.name
        given.add(name)
        if check := table.get(name):
            check(value, prefix + name)
    return given


def _both(given: set[str], fields: tuple[str, ...], kind: str) -> InvalidArgument:
    first, second, *_ = (field for field in fields if field in given)
    return invalid(second, f"a job has one {kind}, but {first} and {second} are both set; remove one")


def _check_bounds(job: Job, given: set[str]) -> None:
    if given.isdisjoint(_SCHEDULES):
        field = "start" if "start" in given else "end"
        raise invalid(field, "it bounds a schedule, and the job has none; to run once at a time, use at")
    order = [
        (name, times.timestamp_ms(getattr(job, name))) for name in ("start", "at", "end") if name in given
    ]
    for (earlier, low), (later, high) in pairwise(order):
        if high < low:
            problem = f"{times.format_time(high)} is before {earlier}, {times.format_time(low)}"
            raise invalid(later, f"{problem}, so the job can never fire; change one", "NEVER_FIRES")


def _check_placement(job: Job, given: set[str]) -> None:
    if job.instances and job.shards:
        raise _both(given, ("instances", "shards"), "distribution")
    for distribution, field in _IMPLIED_BY.items():
        if field in given and job.distribution not in (distribution, job_pb2.DISTRIBUTION_UNSPECIFIED):
            raise invalid("distribution", f"{field} chooses its own distribution; remove one of the two")
        if field not in given and job.distribution == distribution:
            raise invalid(field, f"distribution: {field} needs the field {field} too")
    if job.distribution == job_pb2.DISTRIBUTION_GRID and not job.handler:
        raise invalid("distribution", "a grid needs a handler, which returns a Map; for commands, use shards")
    if 0 < len(job.servers) < job.instances:
        raise invalid(
            "instances",
            f"{job.instances} distinct agents cannot be found among {len(job.servers)} servers; list more",
        )


def _check_alerts(alerts: job_pb2.Alerts, field: str) -> None:
    checks.names(alerts.notify, f"{field}.notify")
    for index, kind in enumerate(alerts.on):
        if not job_pb2.ALERT_KIND_FAILURE <= kind <= job_pb2.ALERT_KIND_RECOVERY:
            raise invalid(
                f"{field}.on[{index}]",
                "a job's alerts are failure, consecutive_failures, timeout, no_agent, missed, stalled "
                "and recovery; use one of those",
            )


def _check_shards(shards: list[str], field: str) -> None:
    checks.at_most(limits.FAN_TASKS)(len(shards), field)
    for index, shard in enumerate(shards):
        checks.json_text(shard, f"{field}[{index}]")


def _check_condition(text: str, field: str) -> None:
    from tickwell.model import conditions  # clients that check only jobs need not load it

    conditions.parse(text, field)


def _one_of(words: tuple[str, ...]) -> Callable[[str, str], None]:
    def check(word: str, field: str) -> None:
        if word not in words:
            raise invalid(field, f"{quoted(word)} is not a choice; {suggest(word, words)}")

    return check


_CATCH_UP: dict[str, _Check] = {"window": checks.duration, "older": checks.enum(job_pb2.Older.DESCRIPTOR)}
_DEFAULTS: dict[str, _Check] = {
    "timezone": lambda name, field: times.zone(name),
    "distribution": checks.enum(job_pb2.Distribution.DESCRIPTOR),
    "selection": checks.enum(job_pb2.Selection.DESCRIPTOR),
    "alerts": _check_alerts,
}
_JOB: dict[str, _Check] = _DEFAULTS | {
    "app": check_name,
    "name": check_name,
    "description": checks.text,
    "cron": lambda expression, field: parse_cron(expression),
    "every": checks.interval,
    "second_delay": checks.interval,
    "at": checks.instant,
    "start": checks.instant,
    "end": checks.timestamp,
    "calendar": check_name,
    "jitter": checks.duration,
    "handler": checks.handler,
    "shell": checks.shell,
    "script": checks.script,
    "http": checks.http,
    "params": checks.json_text,
    "env": checks.environment,
    "cwd": checks.text,
    "tags": checks.key_values,
    "instances": checks.at_most(limits.FAN_TASKS),
    "shards": _check_shards,
    "servers": checks.names,
    "labels": checks.key_values,
    "prepare": checks.handler,
    "reduce": checks.handler,
    "max_parallel": checks.at_most(limits.GRID_TASKS),
    "overlap": checks.enum(job_pb2.Overlap.DESCRIPTOR),
    "max_concurrency": checks.at_most(limits.MAX_CONCURRENCY),
    "catch_up": lambda catch_up, field: _check_fields(catch_up, _CATCH_UP, f"{field}."),
    "start_deadline": checks.duration,
    "retries": checks.at_most(limits.RETRIES),
    "retry_delay": checks.duration,
    "task_retries": checks.at_most(limits.RETRIES),
    "timeout": checks.duration,
}
_APP: dict[str, _Check] = _DEFAULTS | {
    "allow": lambda words, field: [_one_of(ALLOWANCES)(word, field) for word in words],
    "max_jobs": checks.at_most(limits.JOBS),
    "jobs_per_sub_app": checks.at_most(limits.JOBS),
}
_FLOW: dict[str, _Check] = {
    "when": _check_condition,
    "for": checks.duration,
    "until": _check_condition,
    "cooldown": checks.duration,
    "servers": checks.names,
    "labels": checks.key_values,
}
_FLOW_ACTIONS: dict[str, _Check] = {
    "new_jobs": checks.enum(flow_pb2.NewJobs.DESCRIPTOR),
    "pool_size": checks.at_most(limits.FLOW_POOL_SIZE),
    "log_level": _one_of(LOG_LEVELS),
    "scheduler_role": checks.enum(flow_pb2.SchedulerRoleAction.DESCRIPTOR),
    "run_job": split_job,
    "notify": checks.names,
}
