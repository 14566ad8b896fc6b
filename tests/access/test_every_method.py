"""Walks every method that reflection lists, so a new one fails here until someone says who may call it."""

import threading
from functools import partial

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from harness import Cluster
from tickwell.internal.v1 import dispatch_pb2, dispatch_pb2_grpc, uplink_pb2, uplink_pb2_grpc
from tickwell.rpc.access import new_token
from tickwell.rpc.channels import bearer
from tickwell.rpc.status import to_error
from tickwell.store.cluster import join
from tickwell.v1 import job_service_pb2, job_service_pb2_grpc, run_service_pb2, run_service_pb2_grpc
from tickwell.v1.token_pb2 import CreateTokenRequest, RevokeTokenRequest, Token
from tickwell.v1.token_pb2_grpc import TokenServiceStub

# Written out again on purpose: a slip in rpc/permissions.py must disagree with something.
READS = """GetCaller GetStatus GetJob ListJobs GetJobStats ListRuns GetRun WatchRun ReadLogs GetApp ListApps
    ListAlerts ListChannels ListCalendars GetFlow ListFlows ListServers GetServer GetRecentStates"""
OPERATIONS = """CreateJob PutJob UpdateJob DeleteJob BatchPutJobs BatchDeleteJobs PauseJob ResumeJob
    TriggerJob BackfillJob CancelRun RetryRun UpdateApp Apply"""
WORK = "GetCaller Attach Join PutOutputs Vouch"
CLUSTER_WIDE = """DeleteApp TestAlert PutChannel DeleteChannel PutCalendar DeleteCalendar PutFlow DeleteFlow
    DrainServer ResumeServer PromoteServer CreateToken ListTokens RevokeToken ListAuditEvents Backup
    Restore"""
CONTROL = "AwaitDefinitions OpenRuns StopRun ListLiveRuns Describe"

OPEN_SERVICES = {"grpc.health.v1.Health", "grpc.reflection.v1alpha.ServerReflection"}
GATE_REASONS = {"NO_TOKEN", "BAD_TOKEN", "BAD_SECRET", "ROLE_REQUIRED", "CLUSTER_WIDE"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, etcd):
    with Cluster(tmp_path_factory.mktemp("cluster"), etcd) as cluster:
        yield cluster.start(agents=0)


@pytest.fixture(scope="module")
def methods(cluster):
    found = []
    for service in (cluster.brokers[0], cluster.schedulers["s1"]):
        channel = cluster.channel(service.grpc)
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        for name in set(database.get_services()) - OPEN_SERVICES:
            found += [(channel, method) for method in pool.FindServiceByName(name).methods]
    return found


@pytest.fixture(scope="module")
def issue(cluster):
    stub = cluster.stub(TokenServiceStub)

    def issue(name, role, *apps):
        token = Token(name=name, role=f"ROLE_{role.upper()}", apps=apps)
        return stub.CreateToken(CreateTokenRequest(token=token)).secret

    return issue


def call(channel, method, secret, request=b""):
    """The answers, or the error. On the wire every kind of call is a stream of messages each way."""
    stream = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    try:
        return list(stream(iter([request]), metadata=bearer(secret), timeout=20))
    except grpc.RpcError as error:
        return to_error(error)


def admitted(methods, secret):
    """The methods that an empty request gets into. None may break on it."""
    outcomes = {method.name: call(channel, method, secret) for channel, method in methods}
    codes = {name: getattr(outcome, "code", "OK") for name, outcome in outcomes.items()}
    assert not {name for name, code in codes.items() if code in ("INTERNAL", "DEADLINE_EXCEEDED")}
    return {name for name, outcome in outcomes.items() if getattr(outcome, "reason", "") not in GATE_REASONS}


def test_every_method_is_accounted_for(methods):
    expected = " ".join([READS, OPERATIONS, WORK, CLUSTER_WIDE, CONTROL]).split()
    assert {method.name for _, method in methods} == set(expected)


@pytest.mark.parametrize(
    "secret", ["", "wrong", new_token(Token(name="admin"))[0]], ids=["none", "wrong", "forged"]
)
def test_nothing_answers_without_a_valid_token(methods, secret):
    assert {call(channel, method, secret).code for channel, method in methods} == {"UNAUTHENTICATED"}


@pytest.mark.parametrize(
    ("role", "apps", "allowed"),
    [
        ("viewer", [], [READS]),
        ("operator", [], [READS, OPERATIONS]),
        ("agent", [], [WORK]),
        ("admin", [], [READS, OPERATIONS, WORK, CLUSTER_WIDE]),
        ("viewer", ["iot"], [READS]),
        ("operator", ["iot"], [READS, OPERATIONS]),
        ("agent", ["iot"], [WORK]),
        ("admin", ["iot"], [READS, OPERATIONS, WORK]),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_role_reaches_its_methods_and_no_others(methods, issue, role, apps, allowed):
    secret = issue("-".join(["a", role, *apps]), role, *apps)
    assert admitted(methods, secret) == set(" ".join(allowed).split())


def test_the_clusters_secret_reaches_the_control_service_alone(cluster, methods):
    assert admitted(methods, cluster.with_store(join).secret) == set(CONTROL.split())


def test_another_apps_admin_neither_sees_nor_changes_an_app(cluster, methods, issue):
    jobs = cluster.stub(job_service_pb2_grpc.JobServiceStub)
    job = {"app": "payroll", "name": "salaries", "handler": "pay"}
    jobs.CreateJob(job_service_pb2.CreateJobRequest(job=job))
    run = jobs.TriggerJob(job_service_pb2.TriggerJobRequest(job="payroll/salaries"))
    before = jobs.GetJob(job_service_pb2.GetJobRequest(job="payroll/salaries"))
    # What names the app, by a request's field and that field's type.
    changed = job | {"handler": "other"}
    naming = {
        ("job", None): "payroll/salaries",
        ("job", "Job"): changed,
        ("jobs", None): ["payroll/salaries"],
        ("jobs", "Job"): [changed],
        ("manifest", "Manifest"): {"jobs": [changed]},
        ("id", None): run.id,
        ("app", None): "payroll",
        ("app", "App"): {"name": "payroll", "timezone": "Asia/Tokyo"},
        ("name", None): "payroll",
        ("hello", "Hello"): {"name": "intruder", "incarnation": "1", "apps": ["payroll"]},
    }
    secret = issue("outsider", "admin", "iot")
    for channel, method in methods:
        answer = call(channel, method, secret)
        assert not any(b"payroll" in message for message in (answer if isinstance(answer, list) else []))
        for field in method.input_type.fields:
            if value := naming.get((field.name, field.message_type and field.message_type.name)):
                request = GetMessageClass(method.input_type)(**{field.name: value})
                if method.name == "BackfillJob":
                    request.start.seconds, request.end.seconds = 1, 2
                answer = call(channel, method, secret, request.SerializeToString())
                refused = getattr(answer, "code", "") in ("PERMISSION_DENIED", "NOT_FOUND")
                assert refused or answer == [b""], (method.name, field.name, answer)
    assert jobs.GetJob(job_service_pb2.GetJobRequest(job="payroll/salaries")) == before
    runs = cluster.stub(run_service_pb2_grpc.RunServiceStub)
    assert runs.GetRun(run_service_pb2.GetRunRequest(id=run.id)).state == run.state


def test_revoking_a_token_ends_its_streams_on_broker_and_scheduler(cluster, issue):
    secret = issue("doomed", "admin")
    jobs = cluster.stub(job_service_pb2_grpc.JobServiceStub, secret)
    jobs.CreateJob(job_service_pb2.CreateJobRequest(job={"name": "waits", "handler": "absent"}))
    run = jobs.TriggerJob(job_service_pb2.TriggerJobRequest(job="waits"))
    hello, ended = dispatch_pb2.Hello(name="a", incarnation="1"), threading.Event()

    def opening_with(message):
        yield message
        ended.wait(60)

    dispatch = cluster.stub(dispatch_pb2_grpc.DispatchServiceStub, secret, cluster.schedulers["s1"].grpc)
    streams = [
        cluster.stub(run_service_pb2_grpc.RunServiceStub, secret).WatchRun(
            run_service_pb2.WatchRunRequest(id=run.id)
        ),
        cluster.stub(uplink_pb2_grpc.UplinkServiceStub, secret).Join(
            opening_with(uplink_pb2.JoinRequest(hello=hello))
        ),
        dispatch.Attach(opening_with(dispatch_pb2.AgentMessage(hello=hello))),
    ]
    for stream in streams:
        next(stream)
    cluster.stub(TokenServiceStub).RevokeToken(RevokeTokenRequest(name="doomed"))
    for doomed in (
        lambda: jobs.GetJob(job_service_pb2.GetJobRequest(job="waits")),
        *(partial(list, s) for s in streams),
    ):
        with pytest.raises(grpc.RpcError) as raised:
            doomed()
        assert raised.value.code() is grpc.StatusCode.UNAUTHENTICATED
    ended.set()
