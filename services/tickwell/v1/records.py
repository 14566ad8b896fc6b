# Generated from protos/ by scripts/protos. Do not edit.
"""What the SDK returns, and the keywords that it takes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, TypedDict

from tickwell.sdk.record import DurationLike, Record, TimeLike

Distribution = Literal["local", "one", "all", "grid", "instances", "shards"]
Selection = Literal["round_robin", "first", "random", "best_health", "hash"]
Overlap = Literal["skip", "queue", "replace", "allow"]
Older = Literal["once", "skip"]
AlertKind = Literal["failure", "consecutive_failures", "timeout", "no_agent", "missed", "stalled", "recovery", "flow", "test"]
NewJobs = Literal["queue", "redirect", "skip"]
SchedulerRoleAction = Literal["give_up"]
RunState = Literal["queued", "running", "succeeded", "failed", "timed_out", "cancelled", "lost", "skipped", "missed"]
Trigger = Literal["schedule", "manual", "backfill", "retry", "flow"]
ServerRole = Literal["scheduler", "spare", "none"]
Role = Literal["viewer", "operator", "agent", "admin"]


class Job(Record, message="Job"):
    """A schedule, an action and policies. At most 64 KiB when encoded. Set at most one of `cron`, `every`, `second_delay` and `at`; with none, the job runs only when triggered. Set exactly one of `handler`, `shell`, `script` and `http`."""
    app: str
    """The app that the job belongs to, created on first use. Default: "default"."""
    name: str
    """Unique in its app: up to 128 letters, digits, ".", "_" and "-", starting with a letter or digit."""
    description: str
    """What the job is for, in your words."""
    cron: str
    """Five fields or an @ macro (Debian cron), or six or seven with seconds first (Quartz)."""
    every: timedelta | None
    """A fixed rate, trigger to trigger, counted from `start` or creation. At least 100ms."""
    second_delay: timedelta | None
    """A fixed delay from the end of one run to the start of the next. At least 100ms."""
    at: datetime | None
    """Run once, at this time. A time that has passed when the job is saved is due at once."""
    timezone: str
    """An IANA zone such as Europe/Berlin. Default: the app's, else UTC."""
    start: datetime | None
    """No occurrence before this time."""
    end: datetime | None
    """No occurrence after this time."""
    calendar: str
    """The calendar whose days the job may fire on, in the job's zone."""
    jitter: timedelta | None
    """Delay every occurrence by an offset within this span that is stable for the job."""
    handler: str
    """The name of a Python handler."""
    shell: str
    """A command line for /bin/sh."""
    script: Script | None
    """A script and its interpreter."""
    http: Http | None
    """An HTTP request, which succeeds on 2xx."""
    params: Any
    """JSON for the action."""
    env: dict[str, str]
    """Environment variables for commands. A value may hold ${secret:NAME}."""
    cwd: str
    """The folder that commands start in. Default: the agent's."""
    tags: dict[str, str]
    """Key-values to filter lists by."""
    distribution: Distribution | None
    """Where runs go. Default: the app's, else local."""
    instances: int
    """Run on this many distinct agents. At most 1,000."""
    shards: list[Any]
    """Run one task for each of these JSON values. At most 1,000."""
    selection: Selection | None
    """How an agent is picked among the eligible. Default: the app's, else round_robin."""
    servers: list[str]
    """The eligible servers, in order of preference. With `all`, each of them."""
    labels: dict[str, str]
    """Only agents with all of these labels are eligible."""
    prepare: str
    """A handler that runs once before the tasks."""
    reduce: str
    """A handler that runs once after the tasks, with their results."""
    tolerate_failures: bool
    """Let a run succeed although some of its tasks failed."""
    max_parallel: int
    """The most tasks of one run that run at once. Default: no limit."""
    overlap: Overlap | None
    """What becomes of a run when `max_concurrency` runs are open. Default: skip."""
    max_concurrency: int
    """How many runs may be open at once. Default: 1. At most 1,000."""
    catch_up: CatchUp | None
    """What becomes of occurrences that fell due in an outage or a stall."""
    start_deadline: timedelta | None
    """A run that has not started this long after it was due is missed. Default: none."""
    retries: int
    """Further attempts of a run that failed, timed out or was lost. At most 100."""
    retry_delay: timedelta | None
    """The wait before the first retry. It doubles with each, up to an hour. Default: 10s."""
    task_retries: int
    """Further attempts of one task that failed, timed out or was lost. At most 100."""
    timeout: timedelta | None
    """The longest that one attempt may take, from its start. Default: none."""
    priority: int
    """Higher goes first within the app's queue. Default: 0."""
    paused: bool | None
    """A paused job has no occurrences but can be triggered. If unset, a put keeps the stored value."""
    alerts: Alerts | None
    """Who is told of what. Default: the app's, else off."""
    etag: str
    """Changes with every write. Send it back with an update to refuse a concurrent change."""
    sub_app: str
    """The sub-app that holds the job."""
    created_at: datetime | None
    """When the job was created."""
    updated_at: datetime | None
    """When the job was last changed."""
    next_times: list[datetime]
    """The next occurrences: up to five for a single job, one in a list, none for `second_delay`."""
    schedule_text: str
    """The schedule in plain words."""
    set: str
    """The set that the job was last applied under."""


class Script(Record, message="Script"):
    """Source text that an interpreter runs from a temporary file."""
    interpreter: str
    """The program and its options, such as "python3" or "bash -e"."""
    source: str
    """The script itself."""


class Http(Record, message="Http"):
    """A request. It carries an Idempotency-Key, and times out after 30s unless the job has a `timeout`. The URL, header values and body may hold ${secret:NAME}."""
    url: str
    """An http:// or https:// URL."""
    method: str
    """Default: POST if there is a body or `params`, else GET."""
    headers: dict[str, str]
    """Request headers."""
    body: str
    """Default: `params`, as JSON."""


class CatchUp(Record, message="CatchUp"):
    """What becomes of occurrences that could not be opened on time."""
    window: timedelta | None
    """Occurrences no older than this all run, in due order. Default: 1m. Never less than 1s."""
    older: Older | None
    """What becomes of older ones. Default: once."""


class Alerts(Record, message="Alerts"):
    """A job's alerting switch."""
    enabled: bool | None
    """Default: true if `notify` names a channel."""
    notify: list[str]
    """The channels to tell."""
    on: list[AlertKind]
    """The kinds to send. Default: all."""


class Channel(Record, message="Channel"):
    name: str
    url: str
    """An http(s) URL, which is sent each alert as JSON, or any Apprise URL. It may hold ${secret:NAME}."""


class Alert(Record, message="Alert"):
    """One message. A webhook is sent this object."""
    id: str
    """The same in every delivery, so that a receiver can drop repeats."""
    kind: AlertKind
    job: str
    """APP/NAME. Of a digest, the first of its jobs."""
    time: datetime | None
    message: str
    delivered: bool
    """Whether every channel has taken it."""
    app: str
    run_id: str
    count: int
    """How many events it stands for. Above 1 in a digest."""
    channels: list[str]
    delivery_error: str
    """Why it has not been delivered."""


class App(Record, message="App"):
    """A group of jobs, with their defaults and limits."""
    name: str
    """Named like a job."""
    timezone: str
    """The default zone of its jobs."""
    distribution: Distribution | None
    """The default distribution of its jobs: local, one, all or grid."""
    selection: Selection | None
    """The default selection of its jobs."""
    alerts: Alerts | None
    """The alerts of jobs that state none."""
    allow: list[str]
    """What tokens limited to this app may save besides handlers: "shell" (scripts too), "http". Admins only."""
    max_running: int
    """The most tasks of the app that run at once. Default: no limit. Admins only."""
    max_jobs: int
    """The most jobs in the app. Default: no limit. Admins only."""
    jobs_per_sub_app: int
    """The size of a sub-app. Default: 1,000. Admins only."""
    auto_scale: bool | None
    """Whether a full sub-app is followed by a new one. Default: true. Admins only."""
    etag: str
    """Changes with every write to the app itself."""
    job_count: int
    sub_apps: list[SubApp]


class SubApp(Record, message="SubApp"):
    """A share of an app's jobs."""
    name: str
    job_count: int


class Calendar(Record, message="Calendar"):
    """The days on which a job may fire. `exclude` wins over the other fields."""
    name: str
    weekdays: list[str]
    """"mon" to "sun". Default: every day, or none if `include` is set."""
    include: list[str]
    """Further days, as YYYY-MM-DD."""
    exclude: list[str]
    """Days to leave out, as YYYY-MM-DD."""
    timezone: str
    """The zone in which a flow's in_calendar() reads it. Default: UTC. Jobs use their own."""


class Flow(Record, message="Flow"):
    """A condition on a server's load, and actions. Each server is judged on its own."""
    name: str
    when: str
    """The condition that activates the flow, such as "cpu > 80 and running > 0"."""
    for_: timedelta | None
    """How long `when` must hold. Default: 0."""
    until: str
    """The condition that ends it. Default: `when` no longer holds."""
    cooldown: timedelta | None
    """How long it rests after it ends. Default: 0."""
    servers: list[str]
    """Only these servers. Default: all."""
    labels: dict[str, str]
    """Only servers with all of these labels."""
    then: FlowActions
    status: list[FlowStatus]
    """How the flow stands on each server."""
    activations: list[Activation]
    """The latest activations, newest first."""


class FlowActions(Record, message="FlowActions"):
    """What a flow does. Among active flows, the strictest setting wins."""
    new_jobs: NewJobs | None
    """While active, the server starts nothing new."""
    except_priority: int | None
    """Jobs of this priority or higher pass `new_jobs`."""
    pool_size: int
    """The size of the agent's pool while active."""
    log_level: str
    """The agent's log level while active: debug, info, warning or error."""
    scheduler_role: SchedulerRoleAction | None
    run_job: str
    """APP/NAME of a job to run on that server, past its gate, once per activation."""
    notify: list[str]
    """Channels to tell, once per activation."""


class FlowStatus(Record, message="FlowStatus"):
    server: str
    active: bool
    reason: str
    """Why the flow is or is not active."""
    values: dict[str, float]
    """The values last seen of what the conditions name."""
    since: datetime | None
    """When it became active."""


class Activation(Record, message="Activation"):
    server: str
    started_at: datetime | None
    ended_at: datetime | None
    """Unset while it lasts."""
    values: dict[str, float]
    """The values that activated it."""


class ApplyResult(Record, message="ApplyResponse"):
    done: bool
    written: int
    """How many of the changes have been written."""
    created: int
    updated: int
    unchanged: int
    deleted: int
    changes: list[Change]
    """The first 1,000 changes, in the last response."""


class Change(Record, message="Change"):
    kind: str
    """"app", "channel", "calendar", "job" or "flow"."""
    name: str
    action: str
    """"create", "update" or "delete"."""
    fields: list[str]
    """Of an update, each field that differs, as "every: 5s -> 10s"."""


class Status(Record, message="Status"):
    """A token limited to apps is given the counts and series of those apps alone."""
    healthy: bool
    """Whether `problems` is empty."""
    problems: list[Problem]
    scheduler: str
    """The server that holds the role, if any, and the role's epoch."""
    epoch: int
    spares: list[str]
    brokers: int
    agents: int
    apps: int
    jobs: int
    running: int
    """Open runs."""
    queued: int
    store: str
    """"etcd" or "embedded", with its size and its limit."""
    store_bytes: int
    store_quota_bytes: int
    history: str
    """"sqlite" or "postgresql", with its size."""
    history_bytes: int
    archive_lag_seconds: float
    """How far history is behind the journal."""
    version: str
    series: list[Throughput]
    """The last 15 minutes in steps of 5 seconds, oldest first."""


class Problem(Record, message="Problem"):
    """Something that needs attention."""
    reason: str
    """Stable, such as "NO_SCHEDULER"."""
    message: str
    remedy: str


class Throughput(Record, message="Throughput"):
    """The runs that ended in one step of time."""
    time: datetime | None
    runs_per_second: float
    failures_per_second: float
    lateness_p50_ms: float
    """From due to started."""
    lateness_p99_ms: float


class RestoreResult(Record, message="RestoreResponse"):
    jobs: int
    apps: int


class Run(Record, message="Run"):
    """What became of one occurrence or one manual trigger."""
    id: str
    """The same in every attempt. Opaque."""
    job: str
    """APP/NAME."""
    state: RunState
    reason: str
    """Why the run waits, or why it did not succeed."""
    scheduled_at: datetime | None
    """When the occurrence was due, or when the trigger arrived."""
    attempt: int
    """The latest attempt, from 1."""
    server: str
    """The server of a run with one task. See `tasks` for the others."""
    result: Any
    """What the handler returned, or the reducer if there is one."""
    error: str
    """The text of the exception or other fault."""
    started_at: datetime | None
    """When the latest attempt started."""
    finished_at: datetime | None
    trigger: Trigger
    count: int
    """How many occurrences the record stands for. Above 1 only if missed or skipped."""
    levels: list[Level]
    """Task counts of the latest attempt, by handler."""
    tasks: list[Task]
    """The tasks of the latest attempt. Of a grid: prepare, root, reduce and each level's first 10 failures."""
    earlier_attempts: list[Attempt]
    """The attempts before the latest."""


class Level(Record, message="Level"):
    """The tasks of one run that share a handler."""
    name: str
    """The handler's name, or "shell", "script" or "http"."""
    total: int
    succeeded: int
    failed: int


class Task(Record, message="Task"):
    """A piece of a run on one agent."""
    number: int
    """Tasks are numbered from 0 within an attempt of their run."""
    level: str
    index: int
    """The task's place among its siblings, from 0."""
    server: str
    state: RunState
    reason: str
    attempt: int
    """The task's latest attempt, from 1."""
    started_at: datetime | None
    finished_at: datetime | None
    item: Any
    """The grid item or the shard's value."""
    result: Any
    error: str


class Attempt(Record, message="Attempt"):
    """An attempt that was followed by a retry."""
    number: int
    state: RunState
    reason: str
    server: str
    started_at: datetime | None
    finished_at: datetime | None


class PutResult(Record, message="BatchPutJobsResponse"):
    created: int
    updated: int
    unchanged: int


class JobStats(Record, message="JobStats"):
    """A job's execution records. They outlive retention. Days are those of the job's zone."""
    today: Counts
    yesterday: Counts
    total: Counts
    recent: list[Run]
    """The last 10 finished runs, newest first."""
    consecutive_failures: int
    """Failures since the last success."""


class RecentStates(Record, message="RecentStates"):
    """How a job's last 10 runs ended."""
    job: str
    """APP/NAME."""
    states: list[RunState]
    """Newest first."""


class Counts(Record, message="Counts"):
    """Runs count once they have ended, after their retries."""
    triggers: int
    """Every outcome, skipped, missed and cancelled ones included."""
    successes: int
    failures: int
    """Failed, timed out or lost."""


class LogChunk(Record, message="LogChunk"):
    """A piece of one task's output, standard output and error together."""
    attempt: int
    task: int
    """The task's number."""
    server: str
    data: bytes


class Server(Record, message="Server"):
    """The scheduler and/or agent that share one name."""
    name: str
    role: ServerRole
    cpu: float
    """Percent of the machine, or of the container's limit."""
    memory: float
    health: int
    """From 5 (excellent) to 1. 0 if no agent reports."""
    running: int
    """Tasks in the agent's pool, and waiting in the agent for a slot."""
    queued: int
    active_flows: list[str]
    disk: float
    pool_size: int
    """The pool's size now, flows included."""
    drained: bool
    connected: bool
    """Whether its agent is connected."""
    apps: list[str]
    """The apps that its agent serves. Empty means all."""
    labels: dict[str, str]
    handlers: list[str]
    allow: list[str]
    """What its agent runs besides handlers: "shell", "http"."""
    gauges: dict[str, float]
    address: str
    """Its scheduler's address and priority."""
    priority: int
    started_at: datetime | None
    """When its agent started."""
    version: str
    series: list[Load]
    """The last five minutes of load, oldest first."""


class Load(Record, message="Load"):
    """One second's sample of a server."""
    time: datetime | None
    cpu: float
    """Percentages."""
    memory: float
    disk: float
    agent_cpu: float
    agent_memory: float
    load: float
    """The one-minute load average."""
    running: int
    queued: int
    pool_size: int
    gauges: dict[str, float]
    """What the agent's own code publishes."""


class Token(Record, message="Token"):
    name: str
    role: Role
    apps: list[str]
    """The apps that it sees. Empty means all."""
    created_at: datetime | None


class NewToken(Record, message="CreateTokenResponse"):
    token: Token
    secret: str
    """Shown this once. Only its hash is stored."""


class AuditEvent(Record, message="AuditEvent"):
    time: datetime | None
    actor: str
    """The name of the token that made the call."""
    action: str
    """The method, such as "PauseJob"."""
    target: str
    """What it acted on."""


class JobFields(TypedDict, total=False):
    """A schedule, an action and policies. At most 64 KiB when encoded. Set at most one of `cron`, `every`, `second_delay` and `at`; with none, the job runs only when triggered. Set exactly one of `handler`, `shell`, `script` and `http`."""
    app: str | None
    """The app that the job belongs to, created on first use. Default: "default"."""
    description: str | None
    """What the job is for, in your words."""
    cron: str | None
    """Five fields or an @ macro (Debian cron), or six or seven with seconds first (Quartz)."""
    every: DurationLike | None
    """A fixed rate, trigger to trigger, counted from `start` or creation. At least 100ms."""
    second_delay: DurationLike | None
    """A fixed delay from the end of one run to the start of the next. At least 100ms."""
    at: TimeLike | None
    """Run once, at this time. A time that has passed when the job is saved is due at once."""
    timezone: str | None
    """An IANA zone such as Europe/Berlin. Default: the app's, else UTC."""
    start: TimeLike | None
    """No occurrence before this time."""
    end: TimeLike | None
    """No occurrence after this time."""
    calendar: str | None
    """The calendar whose days the job may fire on, in the job's zone."""
    jitter: DurationLike | None
    """Delay every occurrence by an offset within this span that is stable for the job."""
    handler: str | None
    """The name of a Python handler."""
    shell: str | None
    """A command line for /bin/sh."""
    script: ScriptFields | None
    """A script and its interpreter."""
    http: HttpFields | None
    """An HTTP request, which succeeds on 2xx."""
    params: Any
    """JSON for the action."""
    env: Mapping[str, str] | None
    """Environment variables for commands. A value may hold ${secret:NAME}."""
    cwd: str | None
    """The folder that commands start in. Default: the agent's."""
    tags: Mapping[str, str] | None
    """Key-values to filter lists by."""
    distribution: Distribution | None
    """Where runs go. Default: the app's, else local."""
    instances: int | None
    """Run on this many distinct agents. At most 1,000."""
    shards: Sequence[Any] | None
    """Run one task for each of these JSON values. At most 1,000."""
    selection: Selection | None
    """How an agent is picked among the eligible. Default: the app's, else round_robin."""
    servers: Sequence[str] | None
    """The eligible servers, in order of preference. With `all`, each of them."""
    labels: Mapping[str, str] | None
    """Only agents with all of these labels are eligible."""
    prepare: str | None
    """A handler that runs once before the tasks."""
    reduce: str | None
    """A handler that runs once after the tasks, with their results."""
    tolerate_failures: bool | None
    """Let a run succeed although some of its tasks failed."""
    max_parallel: int | None
    """The most tasks of one run that run at once. Default: no limit."""
    overlap: Overlap | None
    """What becomes of a run when `max_concurrency` runs are open. Default: skip."""
    max_concurrency: int | None
    """How many runs may be open at once. Default: 1. At most 1,000."""
    catch_up: CatchUpFields | None
    """What becomes of occurrences that fell due in an outage or a stall."""
    start_deadline: DurationLike | None
    """A run that has not started this long after it was due is missed. Default: none."""
    retries: int | None
    """Further attempts of a run that failed, timed out or was lost. At most 100."""
    retry_delay: DurationLike | None
    """The wait before the first retry. It doubles with each, up to an hour. Default: 10s."""
    task_retries: int | None
    """Further attempts of one task that failed, timed out or was lost. At most 100."""
    timeout: DurationLike | None
    """The longest that one attempt may take, from its start. Default: none."""
    priority: int | None
    """Higher goes first within the app's queue. Default: 0."""
    paused: bool | None
    """A paused job has no occurrences but can be triggered. If unset, a put keeps the stored value."""
    alerts: AlertsFields | None
    """Who is told of what. Default: the app's, else off."""
    etag: str | None
    """Changes with every write. Send it back with an update to refuse a concurrent change."""


class ScriptFields(TypedDict, total=False):
    """Source text that an interpreter runs from a temporary file."""
    interpreter: str | None
    """The program and its options, such as "python3" or "bash -e"."""
    source: str | None
    """The script itself."""


class HttpFields(TypedDict, total=False):
    """A request. It carries an Idempotency-Key, and times out after 30s unless the job has a `timeout`. The URL, header values and body may hold ${secret:NAME}."""
    url: str | None
    """An http:// or https:// URL."""
    method: str | None
    """Default: POST if there is a body or `params`, else GET."""
    headers: Mapping[str, str] | None
    """Request headers."""
    body: str | None
    """Default: `params`, as JSON."""


class CatchUpFields(TypedDict, total=False):
    """What becomes of occurrences that could not be opened on time."""
    window: DurationLike | None
    """Occurrences no older than this all run, in due order. Default: 1m. Never less than 1s."""
    older: Older | None
    """What becomes of older ones. Default: once."""


class AlertsFields(TypedDict, total=False):
    """A job's alerting switch."""
    enabled: bool | None
    """Default: true if `notify` names a channel."""
    notify: Sequence[str] | None
    """The channels to tell."""
    on: Sequence[AlertKind] | None
    """The kinds to send. Default: all."""


class AppFields(TypedDict, total=False):
    """A group of jobs, with their defaults and limits."""
    timezone: str | None
    """The default zone of its jobs."""
    distribution: Distribution | None
    """The default distribution of its jobs: local, one, all or grid."""
    selection: Selection | None
    """The default selection of its jobs."""
    alerts: AlertsFields | None
    """The alerts of jobs that state none."""
    allow: Sequence[str] | None
    """What tokens limited to this app may save besides handlers: "shell" (scripts too), "http". Admins only."""
    max_running: int | None
    """The most tasks of the app that run at once. Default: no limit. Admins only."""
    max_jobs: int | None
    """The most jobs in the app. Default: no limit. Admins only."""
    jobs_per_sub_app: int | None
    """The size of a sub-app. Default: 1,000. Admins only."""
    auto_scale: bool | None
    """Whether a full sub-app is followed by a new one. Default: true. Admins only."""
    etag: str | None
    """Changes with every write to the app itself."""


class CalendarFields(TypedDict, total=False):
    """The days on which a job may fire. `exclude` wins over the other fields."""
    weekdays: Sequence[str] | None
    """"mon" to "sun". Default: every day, or none if `include` is set."""
    include: Sequence[str] | None
    """Further days, as YYYY-MM-DD."""
    exclude: Sequence[str] | None
    """Days to leave out, as YYYY-MM-DD."""
    timezone: str | None
    """The zone in which a flow's in_calendar() reads it. Default: UTC. Jobs use their own."""


class FlowFields(TypedDict, total=False):
    """A condition on a server's load, and actions. Each server is judged on its own."""
    when: str | None
    """The condition that activates the flow, such as "cpu > 80 and running > 0"."""
    for_: DurationLike | None
    """How long `when` must hold. Default: 0."""
    until: str | None
    """The condition that ends it. Default: `when` no longer holds."""
    cooldown: DurationLike | None
    """How long it rests after it ends. Default: 0."""
    servers: Sequence[str] | None
    """Only these servers. Default: all."""
    labels: Mapping[str, str] | None
    """Only servers with all of these labels."""
    then: FlowActionsFields | None


class FlowActionsFields(TypedDict, total=False):
    """What a flow does. Among active flows, the strictest setting wins."""
    new_jobs: NewJobs | None
    """While active, the server starts nothing new."""
    except_priority: int | None
    """Jobs of this priority or higher pass `new_jobs`."""
    pool_size: int | None
    """The size of the agent's pool while active."""
    log_level: str | None
    """The agent's log level while active: debug, info, warning or error."""
    scheduler_role: SchedulerRoleAction | None
    run_job: str | None
    """APP/NAME of a job to run on that server, past its gate, once per activation."""
    notify: Sequence[str] | None
    """Channels to tell, once per activation."""
