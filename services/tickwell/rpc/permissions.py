"""Who may call what. A method that is not in this table is closed to everyone.

Services check further: that a token covers the app in a request, and which fields are for admins only.
"""

from typing import NamedTuple

from tickwell.model.errors import PermissionDenied
from tickwell.rpc.access import Caller
from tickwell.v1.token_pb2 import ROLE_ADMIN, ROLE_AGENT, ROLE_OPERATOR, ROLE_VIEWER, Role


class Rule(NamedTuple):
    roles: tuple[Role.ValueType, ...] = ()
    cluster_wide: bool = False  # closed to tokens that are limited to apps
    audited: bool = False
    by_secret: bool = False  # takes the cluster's secret, and no token


CLOSED = Rule()
ANYONE = Rule((ROLE_VIEWER, ROLE_OPERATOR, ROLE_AGENT, ROLE_ADMIN))
READ = Rule((ROLE_VIEWER, ROLE_OPERATOR, ROLE_ADMIN))
OPERATE = Rule((ROLE_OPERATOR, ROLE_ADMIN), audited=True)
INSPECT = Rule((ROLE_ADMIN,), cluster_wide=True)
ADMINISTER = Rule((ROLE_ADMIN,), cluster_wide=True, audited=True)
WORK = Rule((ROLE_AGENT, ROLE_ADMIN))
CONTROL = Rule(by_secret=True)

_TABLE = {
    "tickwell.v1.JobService": {
        READ: "GetJob ListJobs GetJobStats GetRecentStates",
        OPERATE: "CreateJob PutJob UpdateJob DeleteJob BatchPutJobs BatchDeleteJobs "
        "PauseJob ResumeJob TriggerJob BackfillJob",
    },
    "tickwell.v1.RunService": {READ: "ListRuns GetRun WatchRun ReadLogs", OPERATE: "CancelRun RetryRun"},
    "tickwell.v1.AppService": {READ: "GetApp ListApps", OPERATE: "UpdateApp", ADMINISTER: "DeleteApp"},
    "tickwell.v1.AlertService": {READ: "ListAlerts", ADMINISTER: "TestAlert"},
    "tickwell.v1.ChannelService": {READ: "ListChannels", ADMINISTER: "PutChannel DeleteChannel"},
    "tickwell.v1.CalendarService": {READ: "ListCalendars", ADMINISTER: "PutCalendar DeleteCalendar"},
    "tickwell.v1.FlowService": {READ: "GetFlow ListFlows", ADMINISTER: "PutFlow DeleteFlow"},
    "tickwell.v1.ServerService": {
        READ: "ListServers GetServer",
        ADMINISTER: "DrainServer ResumeServer PromoteServer",
    },
    "tickwell.v1.TokenService": {
        ANYONE: "GetCaller",
        INSPECT: "ListTokens ListAuditEvents",
        ADMINISTER: "CreateToken RevokeToken",
    },
    "tickwell.v1.ClusterService": {READ: "GetStatus", OPERATE: "Apply", ADMINISTER: "Backup Restore"},
    "tickwell.internal.v1.DispatchService": {WORK: "Attach Vouch"},
    "tickwell.internal.v1.UplinkService": {WORK: "Join PutOutputs"},
    "tickwell.internal.v1.ControlService": {
        CONTROL: "AwaitDefinitions OpenRuns StopRun ListLiveRuns Describe"
    },
}
RULES = {
    f"/{service}/{method}": rule
    for service, rules in _TABLE.items()
    for rule, methods in rules.items()
    for method in methods.split()
}


def authorize(rule: Rule, caller: Caller, method: str) -> None:
    if caller.role not in rule.roles:
        roles = " or ".join(Role.Name(role).removeprefix("ROLE_").lower() for role in rule.roles)
        remedy = f"use one with the role {roles}" if roles else "no role may"
        raise PermissionDenied(f"token {caller.name} may not call {method}: {remedy}", reason="ROLE_REQUIRED")
    if rule.cluster_wide and caller.apps:
        raise PermissionDenied(
            f"{method} concerns the whole cluster, and token {caller.name} is limited to apps: "
            "use an admin token that has no --app",
            reason="CLUSTER_WIDE",
        )
