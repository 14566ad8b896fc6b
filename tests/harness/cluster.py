"""A Tickwell cluster of real processes.

with Cluster(folder, etcd) as cluster:
    cluster.start(schedulers=2, agents=2, agent_flags=["--allow", "shell"])
    client = cluster.client()
    cluster.holder().kill()
"""

import asyncio
import functools
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc

from harness.polling import eventually
from harness.ports import free_address
from harness.process import Process
from tickwell.internal.v1.stored_pb2 import Member
from tickwell.rpc.channels import CHANNEL_OPTIONS, bearer
from tickwell.rpc.tls import Tls
from tickwell.store import keys
from tickwell.store.open import open_store
from tickwell.v1.cluster_pb2 import GetStatusRequest
from tickwell.v1.cluster_pb2_grpc import ClusterServiceStub

TICKWELL = [sys.executable, "-m", "tickwell"]


class Service(Process):
    """A broker, scheduler, agent or `up`. Its `grpc` and `http` addresses stay the same over a restart."""

    def __init__(self, kind, name, flags, folder, env):
        super().__init__(name, [*TICKWELL, kind, *flags], folder / f"{kind}-{name}.log", env=env, cwd=folder)
        self.kind = kind
        self.grpc = self.http = None

    def ready(self):
        line = self.wait_for(rf"tickwell {self.kind} ready (.*)\n")[1]
        addresses = dict(re.findall(r"(grpc|http)=(\S+)", line))
        self.grpc, self.http = addresses.get("grpc"), addresses.get("http")
        return self


class Cluster:
    """`etcd` is an Etcd, or None for `up` on its own store. With `tls`, an Authority, every link has TLS.

    `env` goes to every process. Extra flags come last, so they override the ones given here.
    """

    def __init__(self, folder, etcd=None, *, prefix=None, tls=None, env=None):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home = self.folder / "home"
        self.etcd = etcd
        self.store_options = etcd.options(prefix) if etcd else None
        self.prefix = self.store_options.prefix if etcd else None
        self.tls = Tls(ca=tls.ca if tls else None)
        self.brokers, self.schedulers, self.agents = [], {}, {}
        self.env = {
            key: value for key, value in os.environ.items() if not key.startswith(("TICKWELL_", "OTEL_"))
        }
        self.env |= {"TICKWELL_HOME": str(self.home), "NO_COLOR": "1", "COLUMNS": "200"}
        self.env |= {"TICKWELL_TLS_CA": str(tls.ca)} if tls else {}
        self.env |= env or {}
        self._certificate = ["--tls-cert", tls.cert, "--tls-key", tls.key] if tls else []
        self._token = None
        self._cleanup = ExitStack()

    # Starting services

    def start(
        self, brokers=1, schedulers=1, agents=1, *, broker_flags=(), scheduler_flags=(), agent_flags=()
    ):
        """Starts that many more of each, named s1, s2 and so on, and waits until the cluster has them all."""
        starting = [self.broker(*broker_flags, wait=False) for _ in range(brokers)]
        starting += [self.scheduler(None, *scheduler_flags, wait=False) for _ in range(schedulers)]
        token = self.token  # made while the others start
        for service in starting:
            service.ready()
        for agent in [self.agent(None, *agent_flags, wait=False, token=token) for _ in range(agents)]:
            agent.ready()
        return self.settle()

    def broker(self, *flags, wait=True, env=None):
        """Its history is an SQLite file in the cluster's folder, unless `--history` is given."""
        own = ["--http", free_address(), "--history", f"sqlite:///{self.folder / 'history.db'}"]
        flags = [*self._serving_flags(), *own, *flags]
        self.brokers.append(self._service("broker", f"b{len(self.brokers) + 1}", flags, env))
        return self.brokers[-1].ready() if wait else self.brokers[-1]

    def scheduler(self, name=None, *flags, wait=True, env=None):
        name = name or f"s{len(self.schedulers) + 1}"
        flags = [*self._serving_flags(), "--name", name, *flags]
        self.schedulers[name] = service = self._service("scheduler", name, flags, env)
        return service.ready() if wait else service

    def agent(self, name=None, *flags, wait=True, env=None, token=None):
        name = name or f"s{len(self.agents) + 1}"
        env = self._client_env(token) | (env or {})
        self.agents[name] = service = self._service("agent", name, ["--name", name, *flags], env)
        return service.ready() if wait else service

    def up(self, *flags, env=None):
        """A whole server named s1, in the cluster's home."""
        flags = [*self._serving_flags(), "--http", free_address(), "--name", "s1", *flags]
        self.brokers.append(service := self._service("up", "s1", flags, env))
        service.ready()
        self._token = self._token or (self.home / "token").read_text().strip()
        return service

    def settle(self, timeout=30):
        """Waits until a broker sees every running scheduler and agent, and a holder if there can be one."""
        schedulers = {name for name, service in self.schedulers.items() if service.running}
        agents = sum(service.running for service in self.agents.values())
        stub = self.stub(ClusterServiceStub) if self.address else None

        def settled():
            status = stub.GetStatus(GetStatusRequest(), timeout=5)
            assert schedulers <= {status.scheduler, *status.spares}, status
            assert status.agents >= agents, status
            assert status.scheduler or not schedulers, status
            return True

        if stub:
            eventually(settled, timeout, what="the cluster to settle", ignore=(AssertionError, grpc.RpcError))
        return self

    # Looking at it

    @property
    def store_flags(self):
        if not (options := self.store_options):
            return []
        flags = ["--etcd", ",".join(options.etcd), "--prefix", options.prefix]
        for part in ("ca", "cert", "key", "user", "password"):
            if value := getattr(options, f"etcd_{part}"):
                flags += [f"--etcd-{part}", value]
        return flags

    @property
    def address(self):
        """Of every broker, separated by commas."""
        return ",".join(broker.grpc for broker in self.brokers if broker.grpc)

    @property
    def token(self):
        """An admin's."""
        self._token = self._token or self.cli(
            "token", "create", "admin", "--role", "admin", *self.store_flags
        )
        return self._token.strip()

    def new_token(self, name, role, *apps):
        scope = [word for app in apps for word in ("--app", app)]
        return self.cli("token", "create", name, "--role", role, *scope).strip()

    def with_store(self, work):
        """Returns `await work(store)` on the cluster's prefix, from sync and async code alike."""

        async def run():
            store = await open_store(self.store_options)
            try:
                return await work(store)
            finally:
                await store.close()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    def role(self):
        """The holder's name and epoch as etcd has them, or None."""
        items = self.with_store(lambda store: store.range(keys.ROLE)).items
        return (Member.FromString(items[0].value).name, items[0].revision) if items else None

    def holder(self):
        """The scheduler that holds the role, once one does."""
        return self.schedulers[eventually(self.role, what="a holder")[0]]

    # Calling it

    def run(self, *args, token=None, input=None, env=None, timeout=120):
        """Runs a `tickwell` command, and returns the CompletedProcess whatever its exit code."""
        return subprocess.run(
            [*TICKWELL, *map(str, args)],
            env=self.env | (self._client_env(token) if token or self._token else {}) | (env or {}),
            cwd=self.folder,
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )

    def cli(self, *args, **options):
        """Runs a command that must succeed, and returns its standard output."""
        done = self.run(*args, **options)
        assert done.returncode == 0, f"{args} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
        return done.stdout

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "-o", "json", **options))

    def client(self, token=None, **options):
        """An SDK client that closes with the cluster."""
        from tickwell import Client

        client = Client(self.address, token=token or self.token, tls_ca=self.tls.ca, **options)
        return self._cleanup.enter_context(client)

    def async_client(self, token=None, **options):
        """For `async with`."""
        from tickwell import AsyncClient

        return AsyncClient(self.address, token=token or self.token, tls_ca=self.tls.ca, **options)

    def channel(self, address=None):
        """A blocking channel that carries no token, by default to the first broker that is running."""
        address = address or next(broker.grpc for broker in self.brokers if broker.running)
        if self.tls.ca:
            channel = grpc.secure_channel(address, self.tls.certificates.for_client(), CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        return self._cleanup.enter_context(channel)

    def stub(self, stub_class, token=None, address=None):
        """A blocking generated stub whose calls carry a token: the admin's, or none for ""."""
        stub = stub_class(self.channel(address))
        metadata = bearer(self.token if token is None else token)
        for name, method in list(vars(stub).items()):
            setattr(stub, name, functools.partial(method, metadata=metadata, timeout=60))
        return stub

    def close(self):
        self._cleanup.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _serving_flags(self):
        # Not port 0: while a service is down, the kernel may give its port to another test.
        return [*self.store_flags, "--listen", free_address(), *self._certificate]

    def _client_env(self, token):
        return {"TICKWELL_BROKER": self.address, "TICKWELL_TOKEN": token or self.token}

    def _service(self, kind, name, flags, env):
        service = Service(kind, name, flags, self.folder, self.env | (env or {}))
        self._cleanup.callback(service.close)
        return service.spawn()
