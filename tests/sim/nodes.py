"""A real scheduler behind simulated streams, and a real agent core whose handlers are make-believe."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sim.network import Node, Pipe, Remote
from tickwell.agent.core import Core
from tickwell.agent.task import DONE, Ending
from tickwell.internal.v1 import dispatch_pb2 as pb
from tickwell.model.errors import TickwellError
from tickwell.model.runs import RunId
from tickwell.rpc.access import Tokens
from tickwell.rpc.server_names import check_stored_claim
from tickwell.rpc.tls import Tls
from tickwell.scheduler.desk import Desk
from tickwell.scheduler.election import Election
from tickwell.scheduler.standby import Standby
from tickwell.scheduler.tenure import Tenure

HANDLERS = ("work", "split", "before", "total")


class Scheduler(Node):
    def __init__(self, world, name):
        super().__init__(world, name)
        store = Remote(self, world.keys)
        self.stop = asyncio.Event()
        self.desk = Desk(Standby(store), partial(check_stored_claim, store, Tokens(store)))
        self.election = Election(store, name, f"{name}:1", 0, Tls())
        tenure = Tenure(store, self.election, self.desk, "generation", compact=True)
        self.streams = []
        self.way_to_agents = Node(world, f"between {name} and the agents")
        work = self.election.mirror.run(), self.election.stay_enrolled(), self._serve(tenure)
        self._tasks = [world.spawn(each) for each in work]

    async def _serve(self, tenure):
        await self.election.enrolled.wait()
        await tenure.run(self.stop)
        self.world.keys.revoke(self.election.me.lease)
        self.kill()

    def kill(self):
        self.dead = True
        for task in self._tasks:
            task.cancel()
        for stream in self.streams:
            stream.cut()


class Stream:
    def __init__(self, agent, scheduler):
        self.open = True
        self._agent = agent
        self._requests = asyncio.Queue()
        ends = agent, scheduler, scheduler.way_to_agents
        self.up = Pipe(ends, self._requests.put_nowait)
        self._down = Pipe(ends, self._arrive)
        self.up.send(pb.AgentMessage(hello=agent.hello))
        scheduler.streams.append(self)
        self._serving = agent.world.spawn(self._serve(scheduler))

    async def _serve(self, scheduler):
        with suppress(TickwellError):
            await scheduler.desk.Attach(self._read(), self)
        self._down.send(None)

    async def _read(self):
        while message := await self._requests.get():
            yield message

    async def write(self, message):
        self._down.send(message)

    def _arrive(self, message):
        if message is None:
            self.drop()
        elif self.open:
            self._agent.core.receive(self, message, time.monotonic() * 1000)
            self._agent.poke()

    def cut(self):
        """The scheduler's end goes first."""
        self._serving.cancel()
        self._down.send(None)

    def drop(self):
        """The agent's end goes first."""
        self.open = False
        self._agent.core.detach(self)
        self.up.send(None)


@dataclass
class Start:
    run: RunId
    job: str
    attempt: int
    task: int
    task_attempt: int
    handler: str
    params: dict
    item: object
    server: str
    wall: int
    began: float
    ended: float | None = None
    results: list | None = None


class Agent(Node):
    """What a task does is in its job's params: `ms`, `fail` (attempts), `fail_items`, `stuck`, `widths`."""

    def __init__(self, world, name, pool=8, handlers=HANDLERS, labels=None, apps=()):
        super().__init__(world, name)
        self.core = Core(pool)
        self.hello = pb.Hello(
            name=name,
            incarnation=str(world.chance.getrandbits(48)),
            handlers=handlers,
            labels=labels,
            apps=apps,
            started_at=world.now,
        )
        self.frozen_until = 0.0
        self.streams = {}
        self._running = {}
        self._timer = None
        self.poke()

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, time.monotonic() + seconds)

    def gate(self, **gate):
        self.core.configure(pb.Gate(**gate), self.core.slots.size)
        self.poke()

    def kill(self):
        self.dead = True
        for stream in self.streams.values():
            stream.drop()
        for start, _ in self._running.values():
            start.ended = time.monotonic()

    def poke(self):
        if self._timer is not None:
            self._timer.cancel()
        if self.dead:
            return
        loop, core, now = asyncio.get_running_loop(), self.core, time.monotonic() * 1000
        if self.frozen_until > now / 1000:
            self._timer = loop.call_at(self.frozen_until, self.poke)
            return
        self._dial()
        while task := core.start(now):
            self._begin(task)
        for report in core.tick(now, time.time() * 1000):
            core.stream.up.send(pb.AgentMessage(report=report))
        if complaint := core.complaint(now):
            for stream in self.streams.values():
                stream.up.send(complaint)
        for task in core.take_stopped():
            if task in self._running and not json.loads(task.params or "{}").get("stuck"):
                self._running[task][1].cancel()
                loop.call_soon(self._end, task, DONE)
        self._timer = loop.call_later(max(core.patience(now), 1) / 1000, self.poke)

    def _dial(self):
        for name, scheduler in self.world.schedulers.items():
            if not scheduler.dead and not (name in self.streams and self.streams[name].open):
                self.streams[name] = Stream(self, scheduler)

    def _begin(self, task):
        detail, params = task.detail, json.loads(task.params or "{}")
        handler = detail.handler or task.spec.job.handler
        item = json.loads(detail.item or "null")
        start = Start(
            RunId(task.uid, task.at, detail.seq),
            task.job,
            detail.attempt or 1,
            detail.task,
            detail.task_attempt or 1,
            handler,
            params,
            item,
            self.name,
            self.world.now,
            time.monotonic(),
        )
        self.world.starts.append(start)
        ending = Ending(value=detail.item) if detail.collect else DONE
        if handler == "total":
            start.results = [
                (feed.level, index, ok, value)
                for feed in task.feeds
                for index, ok, value in zip(feed.index, feed.ok, feed.value, strict=True)
            ]
        elif handler == "split":
            widths, depth = params["widths"], item or 0
            last = depth + 1 == len(widths)
            items = [str(n if last else depth + 1) for n in range(widths[depth])]
            self.core.offer(
                task, pb.Mapped(number=task.number, handler="work" if last else "split", items=items)
            )
            ending = DONE
        if handler in params.get("failing", ["work"]) and (
            max(start.attempt, start.task_attempt) <= params.get("fail", 0)
            or item in params.get("fail_items", ())
        ):
            ending = Ending(pb.OUTCOME_FAILED, "the handler raised", error="boom")
        ms = params.get("ms", 0) if handler == "work" else 5
        self._running[task] = start, asyncio.get_running_loop().call_later(ms / 1000, self._end, task, ending)

    def _end(self, task, ending):
        if self.dead or task not in self._running:
            return
        start, _ = self._running.pop(task)
        start.ended = time.monotonic()
        self.core.end(task, start.ended * 1000, ending._replace(has_output=True))
        self.poke()
