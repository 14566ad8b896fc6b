"""What the broker's tests share."""

import asyncio
import contextlib
import functools
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory

from tickwell.broker.catalog import Catalog
from tickwell.broker.draft import Draft
from tickwell.broker.holder import Holder
from tickwell.broker.writer import Writer
from tickwell.internal.v1.stored_pb2 import Version
from tickwell.model.codec import from_plain
from tickwell.model.errors import TickwellError
from tickwell.rpc.access import Caller
from tickwell.rpc.status import to_error
from tickwell.rpc.tasks import cancel
from tickwell.rpc.tls import Tls
from tickwell.store import keys
from tickwell.store.base import Item
from tickwell.store.cluster import join
from tickwell.store.mirror import mirror
from tickwell.v1 import token_pb2
from tickwell.v1.alert_pb2_grpc import ChannelServiceStub
from tickwell.v1.app_pb2_grpc import AppServiceStub
from tickwell.v1.calendar_pb2_grpc import CalendarServiceStub
from tickwell.v1.cluster_pb2 import ApplyRequest, Manifest, RestoreRequest
from tickwell.v1.cluster_pb2_grpc import ClusterServiceStub
from tickwell.v1.job_pb2 import Job
from tickwell.v1.job_service_pb2_grpc import JobServiceStub
from tickwell.v1.run_service_pb2_grpc import RunServiceStub
from tickwell.v1.token_pb2_grpc import TokenServiceStub

ADMIN = Caller("root", token_pb2.ROLE_ADMIN)
OPERATOR = Caller("ops", token_pb2.ROLE_OPERATOR)
TENANT = Caller("tenant", token_pb2.ROLE_OPERATOR, frozenset({"a"}))
NOW = 1_800_000_000_000

_STUBS = (
    AppServiceStub,
    CalendarServiceStub,
    ChannelServiceStub,
    ClusterServiceStub,
    JobServiceStub,
    RunServiceStub,
    TokenServiceStub,
)


def job(key, **fields):
    app, _, name = key.partition("/")
    action = {} if fields.keys() & {"shell", "script", "http"} else {"handler": "h"}
    return from_plain(Job, {"app": app, "name": name, **action, **fields})


@contextlib.contextmanager
def refused(reason, field=None):
    """Expects a refusal, raised here or sent by a broker, and then holds it as `.error`."""
    seen = SimpleNamespace()
    with pytest.raises((TickwellError, grpc.RpcError)) as raised:
        yield seen
    seen.error = raised.value if isinstance(raised.value, TickwellError) else to_error(raised.value)
    assert seen.error.reason == reason, seen.error
    assert field is None or seen.error.field == field, seen.error


class Desk:
    """A catalog that is fed by hand, for the decisions alone."""

    def __init__(self):
        self.catalog = Catalog(None)
        self.catalog.begin()
        self.catalog.listed(0)
        self.now = NOW

    def do(self, decide, *args):
        """Commits one decision, a second after the last."""
        self.now += 1000
        draft = Draft(self.catalog, self.now)
        result = decide(draft, *args)
        self.commit(draft)
        return result

    def commit(self, draft):
        changes = {**draft.staged, keys.VERSION: Version(next_uid=draft.next_uid).SerializeToString()}
        self.catalog.apply([Item(key, value, self.catalog.revision + 1) for key, value in changes.items()])


@contextlib.asynccontextmanager
async def core(store):
    """A broker's catalog and writer on a real store."""
    cluster, catalog = await join(store), Catalog(store)
    holder = Holder(store, cluster, catalog, Tls())
    writer = Writer(store, cluster, catalog, holder)
    running = (mirror(store, keys.DEFINITIONS, catalog), holder.run(), writer.run())
    tasks = {asyncio.create_task(part) for part in running}
    try:
        await catalog.ready()
        yield SimpleNamespace(catalog=catalog, writer=writer, holder=holder)
    finally:
        await cancel(tasks)


class Api:
    """Every method by name, with its request's fields as keywords: `api.GetJob(job="a/b")`."""

    def __init__(self, cluster, token=None, address=None):
        self.raw = {}
        for kind in _STUBS:
            self.raw |= vars(cluster.stub(kind, token, address))

    def __getattr__(self, method):
        return lambda **fields: self.raw[method](_request_type(method)(**fields))

    def begin(self, method, **fields):
        """Makes a call, and gives its future."""
        call = self.raw[method]
        return call.func.future(_request_type(method)(**fields), **call.keywords)

    def backup(self):
        return b"".join(piece.data for piece in self.Backup())

    def restore(self, data, replace=False):
        starts = range(0, len(data) or 1, 1000)
        return self.raw["Restore"](
            RestoreRequest(data=data[at : at + 1000], replace=replace) for at in starts
        )

    def problems(self):
        return {problem.reason for problem in self.GetStatus().problems}

    def apply(self, *pieces, **options):
        """The last response to a manifest in pieces, each as in a file."""
        requests = [ApplyRequest(manifest=from_plain(Manifest, piece), **options) for piece in pieces]
        return list(self.raw["Apply"](iter(requests)))[-1]

    def names(self, **filters):
        return [f"{each.app}/{each.name}" for each in self.ListJobs(page_size=5000, **filters).jobs]


@functools.cache
def _request_type(method):
    found = descriptor_pool.Default().FindMessageTypeByName(f"tickwell.v1.{method}Request")
    return message_factory.GetMessageClass(found)
