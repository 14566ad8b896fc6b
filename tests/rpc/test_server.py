"""The server and its gate, over real sockets, with small servicers of the test's own."""

import asyncio

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import Authority, free_port
from tickwell.model import errors, limits
from tickwell.rpc.access import caller
from tickwell.rpc.channels import bearer, dial
from tickwell.rpc.server import Server
from tickwell.rpc.status import to_error
from tickwell.rpc.tasks import cancel
from tickwell.rpc.tls import Tls
from tickwell.store import keys
from tickwell.store.base import Delete
from tickwell.v1 import cluster_pb2, cluster_pb2_grpc, job_pb2, job_service_pb2, job_service_pb2_grpc


class Jobs(job_service_pb2_grpc.JobServiceServicer):
    failure = None

    async def GetJob(self, request, context):
        if self.failure:
            raise self.failure
        await asyncio.sleep(0)
        return job_pb2.Job(name=caller().name)

    PauseJob = GetJob


class Streams(cluster_pb2_grpc.ClusterServiceServicer):
    async def Apply(self, requests, context):
        async for _ in requests:
            yield cluster_pb2.ApplyResponse()

    async def Backup(self, request, context):
        while True:
            await context.write(cluster_pb2.BackupResponse(data=bytes(100_000)))


def add_unlisted(servicer, server):
    handler = grpc.unary_unary_rpc_method_handler(servicer.GetJob)
    server.add_registered_method_handlers("tickwell.v1.NewService", {"Method": handler})


class Running:
    def __init__(self, tokens, listen="127.0.0.1:0", tls=None):
        self.jobs, self.writes = Jobs(), []
        self.server = Server(
            listen, tls or Tls(), tokens, lambda: "", lambda *write: self.writes.append(write)
        )
        self.server.add(self.jobs, job_service_pb2_grpc.add_JobServiceServicer_to_server)
        self.server.add(Streams(), cluster_pb2_grpc.add_ClusterServiceServicer_to_server)
        self.server.add(self.jobs, add_unlisted)

    async def __aenter__(self):
        self.address = await self.server.start()
        self.channel = dial(self.address)
        self.job_stub = job_service_pb2_grpc.JobServiceStub(self.channel)
        self.cluster_stub = cluster_pb2_grpc.ClusterServiceStub(self.channel)
        return self

    async def __aexit__(self, *_):
        await self.channel.close()
        await self.server.stop(0)

    def get(self, secret, job=""):
        return self.job_stub.GetJob(job_service_pb2.GetJobRequest(job=job), metadata=bearer(secret))


@pytest.fixture
async def running(tokens):
    async with Running(tokens) as running:
        yield running


async def refusal(call):
    with pytest.raises(grpc.RpcError) as raised:
        await call
    return to_error(raised.value)


async def drain(stream):
    while await stream.read() is not grpc.aio.EOF:
        pass


def check_health(channel):
    return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)


async def test_concurrent_calls_each_see_their_own_caller(running, issue):
    secrets = {name: await issue(name) for name in "abc"}
    jobs = await asyncio.gather(*(running.get(secrets[name]) for name in "abc" * 10))
    assert "".join(job.name for job in jobs) == "abc" * 10


async def test_a_method_that_no_one_has_opened_is_closed_even_to_an_admin(running, issue):
    call = running.channel.unary_unary("/tickwell.v1.NewService/Method")(
        b"", metadata=bearer(await issue("a"))
    )
    assert isinstance(await refusal(call), errors.PermissionDenied)


async def test_errors_arrive_with_their_kind_reason_and_field(running, issue):
    secret = await issue("a")
    for kind in (one for one in errors.TickwellError.__subclasses__() if one.__module__ == errors.__name__):
        running.jobs.failure = kind("né: do this", reason="WHY", field="jobs[7].cron")
        error = await refusal(running.get(secret))
        assert (error.code, error.message, error.reason, error.field) == (
            kind.code,
            "né: do this",
            "WHY",
            "jobs[7].cron",
        )


async def test_a_huge_message_keeps_its_remedy_and_a_bug_shows_no_detail(running, issue, caplog):
    secret = await issue("a")
    running.jobs.failure = errors.InvalidArgument("語" * 100_000 + " is too long", field="語" * 1000)
    error = await refusal(running.get(secret))
    assert isinstance(error, errors.InvalidArgument) and error.message.endswith("語 is too long")
    running.jobs.failure = KeyError("private")
    error = await refusal(running.get(secret))
    assert error.code == "INTERNAL" and "private" not in str(error) and "private" in caplog.text


async def test_a_message_just_past_the_limit_is_refused(running, issue):
    secret = await issue("a")
    assert await running.get(secret, "x" * (limits.MESSAGE_BYTES - 5))
    assert isinstance(
        await refusal(running.get(secret, "x" * (limits.MESSAGE_BYTES - 4))), errors.LimitExceeded
    )


async def test_writes_that_may_have_taken_effect_are_audited(running, issue):
    secret, pause = await issue("a"), job_service_pb2.PauseJobRequest(job="j")
    pieces = [cluster_pb2.ApplyRequest(set="first"), cluster_pb2.ApplyRequest()]
    await running.get(secret)
    await running.job_stub.PauseJob(pause, metadata=bearer(secret))
    assert len([_ async for _ in running.cluster_stub.Apply(iter(pieces), metadata=bearer(secret))]) == 2
    running.jobs.failure = errors.NotFound("no")
    await refusal(running.job_stub.PauseJob(pause, metadata=bearer(secret)))
    running.jobs.failure = errors.Unavailable("saved, but not confirmed")
    await refusal(running.job_stub.PauseJob(pause, metadata=bearer(secret)))
    assert [(who.name, *what) for who, *what in running.writes] == [
        ("a", "PauseJob", pause),
        ("a", "Apply", pieces[0]),
        ("a", "PauseJob (unconfirmed)", pause),
    ]


async def test_revocation_ends_that_tokens_streams_whether_they_read_or_write(running, issue, embedded_store):
    revoked, kept = bearer(await issue("revoked")), bearer(await issue("kept"))
    writing = running.cluster_stub.Backup(cluster_pb2.BackupRequest(), metadata=revoked)
    reading, other = (running.cluster_stub.Apply(metadata=metadata) for metadata in (revoked, kept))
    await reading.write(cluster_pb2.ApplyRequest())
    await asyncio.gather(writing.read(), reading.read())
    await embedded_store.txn({}, [Delete(keys.TOKENS + "revoked")])

    for stream in (reading, writing):
        assert isinstance(await refusal(drain(stream)), errors.Unauthenticated)
    await other.write(cluster_pb2.ApplyRequest())
    assert await other.read() == cluster_pb2.ApplyResponse()


async def test_a_stream_whose_first_write_is_cancelled_still_gets_its_status(tokens, issue, monkeypatch):
    async def refuse_while_writing(self, request, context):
        writing = asyncio.create_task(context.write(cluster_pb2.BackupResponse()))
        await asyncio.sleep(0)
        await cancel([writing])
        raise errors.AlreadyExists("taken")

    monkeypatch.setattr(Streams, "Backup", refuse_while_writing)
    async with Running(tokens) as running:
        metadata = bearer(await issue("a"))
        call = running.cluster_stub.Backup(cluster_pb2.BackupRequest(), metadata=metadata, timeout=20)
        assert isinstance(await refusal(drain(call)), errors.AlreadyExists)


async def test_health_needs_no_token_and_follows_the_server(running):
    watch = health_pb2_grpc.HealthStub(running.channel).Watch(health_pb2.HealthCheckRequest())
    assert (await watch.read()).status == health_pb2.HealthCheckResponse.SERVING
    running.server.set_serving(False)
    for answer in (await watch.read(), await check_health(running.channel)):
        assert answer.status == health_pb2.HealthCheckResponse.NOT_SERVING


async def test_a_taken_port_is_one_line(running, tokens, capfd):
    with pytest.raises(errors.FailedPrecondition, match=rf"^--listen: {running.address} is in use"):
        await Running(tokens, running.address).server.start()
    assert capfd.readouterr().err == ""


async def test_proxy_variables_do_not_divert_cluster_traffic(running, monkeypatch):
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{free_port()}")
    for name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(name, raising=False)
    async with dial(running.address) as channel:
        assert await check_health(channel)


async def test_tls_is_checked_and_each_mismatch_names_its_remedy(running, tokens, authority, tmp_path):
    async with Running(tokens, tls=Tls(authority.cert, authority.key)) as secure:
        async with dial(secure.address, Tls(ca=authority.ca)) as channel:
            assert await check_health(channel)
        for address, tls, remedy in (
            (secure.address, Tls(), "give --tls-ca"),
            (secure.address, Tls(ca=Authority(tmp_path).ca), "--tls-ca signed"),
            (running.address, Tls(ca=authority.ca), "if it has no TLS"),
            (f"127.0.0.1:{free_port()}", Tls(), "check that it runs"),
        ):
            async with dial(address, tls) as channel:
                error = await refusal(check_health(channel))
            assert isinstance(error, errors.Unavailable) and remedy in str(error)


async def test_bad_certificate_files_are_named(tokens, authority, tmp_path):
    for tls, message in (
        (Tls(cert=authority.cert), "give both --tls-cert and --tls-key"),
        (Tls(authority.cert, tmp_path / "absent"), "No such file"),
        (Tls(authority.cert, Authority(tmp_path).key), "mismatch"),
        (Tls(authority.cert, authority.key, authority.key), "--tls-ca: cannot use"),
    ):
        with pytest.raises(errors.InvalidArgument, match=message):
            Running(tokens, tls=tls)


@pytest.mark.parametrize("address", ["0.0.0.0:7400", ":7400", "[::]:7400", "localhost.example:7400"])
def test_beyond_loopback_is_tls_unless_insecure(address):
    assert Tls().dials_tls(address) and not Tls(insecure=True).dials_tls(address)
    assert not Tls(insecure=True).serves_tls(address)
    with pytest.raises(errors.InvalidArgument, match="give --tls-cert and --tls-key, or --insecure"):
        Tls().serves_tls(address)


@pytest.mark.parametrize("address", ["127.0.0.1:7400", "[::1]:7400", "localhost:0"])
def test_loopback_needs_no_tls(address):
    assert not Tls().dials_tls(address) and not Tls().serves_tls(address)


@pytest.mark.parametrize(
    "address", ["", "7400", "localhost", "localhost:65536", "http://localhost:1", "::1:7400"]
)
def test_a_bad_address_is_refused(address):
    with pytest.raises(errors.InvalidArgument, match="write HOST:PORT"):
        Tls().serves_tls(address)
