"""One running agent: the shell that joins the core to its links, its workers and the clock.

All of this runs on the links' loop. Handlers never do, so one that blocks holds up no ping or timeout.
"""

import asyncio
import dataclasses
import logging
import math
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from importlib.metadata import version
from typing import Any

from tickwell.agent import children
from tickwell.agent.actions import Actions
from tickwell.agent.cadence import Cadence
from tickwell.agent.context import gauges
from tickwell.agent.core import Core
from tickwell.agent.handlers import Handler
from tickwell.agent.lanes import Coroutines, Threads
from tickwell.agent.links import Credentials
from tickwell.agent.load import sampler
from tickwell.agent.loops import background_loop, call_on
from tickwell.agent.outputs import Outputs
from tickwell.agent.pool import Pool, clock
from tickwell.agent.schedulers import Schedulers, Stream
from tickwell.agent.service import AgentOptions
from tickwell.agent.settings import Applied
from tickwell.agent.task import HANDLER_LOOP, LINK_LOOP, THREAD
from tickwell.agent.telemetry import observed
from tickwell.agent.uplink import Uplink
from tickwell.agent.warden import Beat
from tickwell.home import Target, find_broker
from tickwell.internal.v1.dispatch_pb2 import AgentMessage, Hello, SchedulerMessage
from tickwell.internal.v1.uplink_pb2 import JoinRequest, JoinResponse, Settings
from tickwell.model.errors import TickwellError
from tickwell.model.health import health
from tickwell.model.times import now_ms
from tickwell.rpc import telemetry
from tickwell.rpc.channels import bearer
from tickwell.rpc.tls import Tls

log = logging.getLogger(__name__)

# How long the start waits for the role's holder, and the end for results and outputs to be taken.
HOLDER_SECONDS = 2
PARTING_SECONDS = 10


def find_target(options: AgentOptions) -> Target:
    return find_broker(options.brokers, options.token, options.token_file, options.home)


class Runtime:
    def __init__(
        self,
        options: AgentOptions,
        target: Target,
        handlers: Mapping[str, Handler],
        handler_loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self._options = options
        self._token = target.token
        self._loop = loop = asyncio.get_running_loop()
        self._outputs = Outputs()
        self.actions = Actions(options, handlers, self._outputs, lambda task, piece: pool.offer(task, piece))
        self._core = Core(options.pool_size, self.actions)
        self._pool = pool = Pool(self._core, lambda: call_on(loop, self._report_soon))
        finish = self._outputs.finish
        pool.lanes = {
            THREAD: Threads(pool, finish),
            HANDLER_LOOP: Coroutines(pool, finish, HANDLER_LOOP, handler_loop or background_loop("handlers")),
            LINK_LOOP: Coroutines(pool, finish, LINK_LOOP, loop),
        }
        self._applied = Applied(pool, self.actions, options.pool_size)
        hello = Hello(
            name=options.name,
            incarnation=os.urandom(8).hex(),
            apps=options.apps,
            labels=options.labels,
            handlers=sorted(handlers),
            allow=sorted(set(options.allow)),
            started_at=now_ms(),
            version=version("tickwell"),
        )
        tls = options.tls or Tls()
        tls = dataclasses.replace(tls, ca=tls.ca or target.ca)
        self._credentials = Credentials(hello, bearer(target.token), tls)
        self._uplink = Uplink(target.brokers, self._credentials, self._sample, self._hear)
        self._schedulers = Schedulers(
            self._credentials, self._receive, self._detach, self._refused, self._spawn
        )
        self._parts: set[asyncio.Task[None]] = set()
        self._fault: asyncio.Future[BaseException] = loop.create_future()
        self._timer: asyncio.TimerHandle | None = None
        self._tick_at = math.inf
        self._cadence = Cadence()

    async def run(self, stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
        """Runs until `stop` is set or the agent is refused, and then shuts down gracefully."""
        name = self._options.name
        stopping = asyncio.create_task(stop.wait())
        try:
            async with telemetry.serve_metrics(self._options.metrics):
                observed[name] = self._core, self._outputs
                self._spawn(self._uplink.run(self._options.connect_timeout))
                self._spawn(self._outputs.deliver(self._uplink.put))
                self._spawn(self._upkeep())
                self._spawn(self._greet(on_ready))
                self._tick()
                ends: list[asyncio.Future[Any]] = [stopping, self._fault]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                await self._shut_down()
        finally:
            stopping.cancel()
            await self._close()
        if self._fault.done():
            raise self._fault.result()

    async def _greet(self, on_ready: Callable[[], None]) -> None:
        await self._uplink.joined.wait()
        await _until(lambda: not self._schedulers.addresses or self._core.permit > clock(), HOLDER_SECONDS)
        on_ready()

    async def _shut_down(self) -> None:
        core, grace = self._core, self._options.grace
        with self._pool as now:
            core.shut_down(now)
        self._tick()
        if core.slots.running:
            log.info("waiting up to %g s for %d running tasks", grace, len(core.slots.running))
        if not await _until(lambda: not core.slots.running, grace):
            log.warning("%d tasks are still running after --grace, and end as lost", len(core.slots.running))
            with self._pool as now:
                core.abandon(now)
            self._tick()
            ending = children.KILL_AFTER_SECONDS + 1
            await _until(lambda: all(task.spec.lingers for task in list(core.slots.running)), ending)
        self._outputs.flush()

        takeover_by = time.monotonic() + HOLDER_SECONDS

        def delivered() -> bool:
            # A holder that has just left may have left assignments behind, which the next one would send.
            alone = core.stream is None and core.ledger.settled and time.monotonic() > takeover_by
            results = core.parted or alone or not self._schedulers.addresses
            return results and not (self._outputs.unsent and self._uplink.connected)

        if not self._fault.done():
            await _until(delivered, PARTING_SECONDS)
            await _until(lambda: not self._outputs.unsent, 1)
        if not core.ledger.settled or self._outputs.unsent:
            log.warning(
                "leaving with %d results and %d outputs undelivered",
                len(core.ledger.held),
                self._outputs.unsent,
            )

    async def _close(self) -> None:
        with self._pool as now:
            self._core.shut_down(now)
            self._core.abandon(now)
        self._tick()
        for part in self._parts:
            part.cancel()
        await asyncio.gather(*self._parts, return_exceptions=True)
        self._tick_at = -math.inf
        if self._timer:
            self._timer.cancel()
        for lane in self._pool.lanes.values():
            lane.close()
        self._applied.replace(Settings(gate=self._applied.settings.gate))
        if observed.get(self._options.name) == (self._core, self._outputs):
            del observed[self._options.name]
        await self.actions.close()
        # This blocks for a moment, since no thread can be started while the interpreter exits.
        children.warden.leave(self._credentials.hello.incarnation)

    def _spawn(self, part: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._parts.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(part)
        self._parts.add(task)
        task.add_done_callback(ended)

    def _fail(self, error: BaseException) -> None:
        if not self._fault.done():
            self._fault.set_result(error)

    def _refused(self, error: TickwellError) -> None:
        if self._core.stream is None:
            self._fail(error)

    def _receive(self, stream: Stream, message: SchedulerMessage) -> None:
        core, synced = self._core, message.HasField("sync")
        with self._pool as now:
            core.receive(stream, message, now)
            urgent = synced or core.ledger.unreported or bool(message.cancel)
            patience = core.patience(now)
        if synced and core.stream is stream:
            log.info("following the scheduler at %s", stream.address)
        elif synced:
            # It will not send another on this stream, and it may be the rightful holder by the next.
            stream.close()
        self._pool.rouse()
        self._tick_by(self._cadence.next if urgent else now + patience)

    def _detach(self, stream: Stream) -> None:
        with self._pool:
            self._core.detach(stream)

    def _report_soon(self) -> None:
        self._tick_by(self._cadence.next)

    def _tick_by(self, when: float) -> None:
        if when < self._tick_at:
            if self._timer:
                self._timer.cancel()
            self._tick_at = when
            self._timer = self._loop.call_later(max(0, when - clock()) / 1000, self._tick)

    def _tick(self) -> None:
        core, pool = self._core, self._pool
        with pool as now:
            pool.has_news = False
            reports = core.tick(now, time.time() * 1000)
            stopped, patience = core.take_stopped(), core.patience(now)
            complaint = core.complaint(now)
            if any(report.batch for report in reports):
                self._cadence.reported(now, core.slots.foreground.ended, core.slots.foreground.queued)
        self._tick_at = math.inf
        self._tick_by(now + max(1, patience))
        for report in reports:
            assert isinstance(core.stream, Stream)
            core.stream.send(AgentMessage(report=report))
        if complaint is not None:
            for stream in self._schedulers.streams:
                stream.send(complaint)
        for task in stopped:
            pool.lanes[task.spec.lane].interrupt(task)
        pool.rouse()

    def _hear(self, response: JoinResponse) -> None:
        self._applied.silence = 0
        if response.HasField("peers"):
            self._schedulers.learn(response.peers.addresses, from_broker=True)
        if response.HasField("settings"):
            self._applied.replace(response.settings)
            self._report_soon()

    def _sample(self) -> JoinRequest:
        load, slots, watched = sampler.sample(), self._core.slots, self._applied.settings.watched_jobs
        load.gauges.update(gauges.copy())
        with self._pool:
            load.running, load.queued, load.pool_size = len(slots.running), slots.queued, slots.size
            running = {task.job for task in slots.running}.intersection(watched) if watched else ()
        return JoinRequest(load=load, running_jobs=running, dropped_outputs=self._outputs.dropped)

    async def _upkeep(self) -> None:
        hello, _, tls = self._credentials
        ca, cert = (str(path) if path else None for path in (tls.ca, tls.cert))
        while True:
            schedulers = sorted(self._schedulers.addresses)
            children.warden.beat(
                Beat(hello.name, hello.incarnation, self._token, schedulers, ca, cert, tls.insecure)
            )
            load = sampler.sample()
            self._core.health = health(load.cpu, load.memory)
            self._applied.age()
            self.actions.workers.trim()
            await asyncio.sleep(1)


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        await asyncio.sleep(0.01)
    return True
