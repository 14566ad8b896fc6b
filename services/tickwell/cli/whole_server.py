"""What `tickwell up` runs: a broker and a scheduler in this process, and an agent as its child.

They start in that order and stop in the opposite one, so that the agent can report its last results and
the broker can archive them. If the broker or the scheduler fails, all three stop. The agent is started
again whenever it dies, unless it never got as far as being ready: then its fault is one of set-up.
"""

import asyncio
import contextlib
import dataclasses
import logging
import shlex
import time
from pathlib import Path

import click

from tickwell.agent.service import AgentOptions
from tickwell.broker import service as broker
from tickwell.cli import demo, output
from tickwell.cli.service_flags import Flags, broker_options, store_options, tls_of
from tickwell.cli.stored_tokens import create_token
from tickwell.cli.supervisor import AgentProcess
from tickwell.console.links import sign_in_link
from tickwell.home import Home
from tickwell.model.errors import InvalidArgument, TickwellError, Unauthenticated
from tickwell.rpc.access import Tokens
from tickwell.rpc.tasks import Parts, Stopped
from tickwell.rpc.tls import join_address, split_address
from tickwell.scheduler import service as scheduler
from tickwell.sdk.client import AsyncClient
from tickwell.store import keys
from tickwell.store.base import Put, Store
from tickwell.store.cluster import await_new_generation, join
from tickwell.store.open import open_store
from tickwell.v1.token_pb2 import ROLE_ADMIN, ROLE_AGENT, Token

log = logging.getLogger(__name__)

_RESTART_SECONDS = (0.1, 10.0)  # the first pause, which doubles, and the longest
_STEADY_SECONDS = 30  # An agent that lasts this long starts the pauses over.


class WholeServer:
    def __init__(self, flags: Flags, home: Home, agent: AgentOptions, child: AgentProcess) -> None:
        self._flags = flags
        self._home = home
        self._agent = agent
        self._child = child
        self._tls = tls_of(flags)
        if self._tls.cert and not self._tls.ca:  # The parts check each other against what they serve.
            self._tls = dataclasses.replace(self._tls, ca=self._tls.cert)
        # Several `up`s may share an etcd.
        self._token_name = f"local-{agent.name[:100]}" if flags["etcd"] else "local"
        self._agent_token: Put | None = None

    async def serve(self, stop: asyncio.Event) -> None:
        self._parts = Parts(stop)
        async with contextlib.AsyncExitStack() as stack:
            with contextlib.suppress(Stopped):
                options = store_options(self._flags, self._home.path / "store.db")
                store = await self._parts.watch(open_store(options))
                stack.push_async_callback(store.close)
                await self._start(store, stack)
                await self._parts.watch(asyncio.Future())

    async def _start(self, store: Store, stack: contextlib.AsyncExitStack) -> None:
        await self._parts.watch(self._ensure_token(store))
        listen, http = await self._start_broker(store, stack)
        await self._start_scheduler(store, stack, listen)

        address, ca = self._reachable(listen), str(Path(self._tls.ca).absolute()) if self._tls.ca else None
        self._home.publish(address, ca, self._tls.insecure)
        await stack.enter_async_context(self._parts.running(self._keep_token(store)))
        client = AsyncClient(address, token=self._home.token(), tls_ca=ca, insecure=self._tls.insecure)
        await stack.enter_async_context(client)

        # The demo's jobs outlast --demo, and still need their handlers.
        with_demo = self._flags["demo"] or await self._parts.watch(demo.is_loaded(client))
        modules = [*self._agent.modules, *[demo.HANDLERS] * with_demo]
        options = dataclasses.replace(self._agent, brokers=address, tls=self._tls, modules=modules)
        ready = asyncio.Event()
        supervising = self._supervise(store, options, ready)
        await stack.enter_async_context(self._parts.running(supervising, patient=True))  # it has its --grace
        await self._parts.watch(ready.wait())

        if self._flags["demo"]:
            await self._parts.watch(demo.load(client))
        self._announce(listen, http)
        if self._flags["demo"]:
            await self._parts.watch(demo.show_runs(client))

    async def _start_broker(self, store: Store, stack: contextlib.AsyncExitStack) -> tuple[str, str]:
        options = dataclasses.replace(
            broker_options(self._flags, self._home.path / "history.db"), tls=self._tls
        )
        stop, bound = asyncio.Event(), asyncio.Future[tuple[str, str]]()
        serving = broker.serve(options, store, stop, lambda listen, http: bound.set_result((listen, http)))
        await stack.enter_async_context(self._parts.running(serving, stop=stop))
        return await self._parts.watch(bound)

    async def _start_scheduler(self, store: Store, stack: contextlib.AsyncExitStack, beside: str) -> None:
        options = scheduler.SchedulerOptions(
            name=self._agent.name,
            listen=self._flags["scheduler_listen"] or join_address(split_address(beside)[0], 0),
            advertise=self._flags["advertise"],
            priority=self._flags["priority"],
            tls=self._tls,
            compact=self._flags["compact"],
        )
        stop, bound = asyncio.Event(), asyncio.Future[str]()
        serving = scheduler.serve(options, store, stop, bound.set_result)
        await stack.enter_async_context(self._parts.running(serving, stop=stop))
        await self._parts.watch(bound)

    def _reachable(self, bound: str) -> str:
        """An address at which this machine reaches a listener, under the name that its certificate has."""
        host, port = split_address(bound)
        if self._flags["advertise"] and self._tls.cert:
            return join_address(self._flags["advertise"], port)
        return join_address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)

    async def _ensure_token(self, store: Store) -> None:
        """Makes a new admin token if the home's is missing or revoked, or a restore has dropped it."""
        try:
            await Tokens(store).authenticate(self._home.token() or "")
        except (Unauthenticated, InvalidArgument):
            secret, _ = await create_token(store, Token(name=self._token_name, role=ROLE_ADMIN), replace=True)
            self._home.save_token(secret)

    async def _keep_token(self, store: Store) -> None:
        """A restore replaces every token, and would lock this server's own user and agent out."""
        while True:
            try:
                cluster = await join(store)
                if not cluster.restoring:
                    await self._ensure_token(store)
                    if self._agent_token:
                        await store.txn({}, [self._agent_token])
                await await_new_generation(store, cluster.generation, restoring=cluster.restoring)
            except TickwellError as error:
                log.warning("cannot check the local token: %s", error)
                await asyncio.sleep(1)

    async def _supervise(self, store: Store, options: AgentOptions, ready: asyncio.Event) -> None:
        pause, token = _RESTART_SECONDS[0], Token(name=f"{self._token_name}-agent", role=ROLE_AGENT)
        while True:
            started = time.monotonic()
            try:
                self._agent_token = None
                secret, stored = await create_token(store, token, replace=True)
                self._agent_token = Put(keys.TOKENS + token.name, stored.SerializeToString())
            except TickwellError as error:
                if not ready.is_set():
                    raise
                why = f"has no token ({error})"
            else:
                status = await self._child.run(dataclasses.replace(options, token=secret), ready.set)
                why = f"was killed by signal {-status}" if status < 0 else f"exited with {status}"
                if not ready.is_set():
                    # With a positive status it has said why itself.
                    raise (
                        click.exceptions.Exit(status)
                        if status > 0
                        else TickwellError(f"the agent {why} as it started")
                    )
            if time.monotonic() - started > _STEADY_SECONDS:
                pause = _RESTART_SECONDS[0]
            log.warning("the agent %s; starting it again in %s", why, output.span(pause))
            await asyncio.sleep(pause)
            pause = min(pause * 2, _RESTART_SECONDS[1])

    def _announce(self, listen: str, http: str) -> None:
        link = sign_in_link(self._reachable(http), self._home.token() or "", secure=bool(self._tls.cert))
        first = "tickwell job create hello --every 2s --shell 'echo hi'", "tickwell run list hello"
        suggestions = demo.SUGGESTIONS if self._flags["demo"] else first
        lines = [
            f"tickwell up ready grpc={listen} http={http}",
            "",
            f"  Console  {link}  (signs you in once)",
            f"  Home     {self._home.path}",
            "",
            "Try this in another terminal, and stop the server with Ctrl-C:",
            "",
            *[f"  export TICKWELL_HOME={shlex.quote(str(self._home.path))}"]
            * (self._home.path != Home.default()),
            *(f"  {command}" for command in suggestions),
            "",
        ]
        print("\n".join(lines), flush=True)
