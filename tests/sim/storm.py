"""One seed: a mix of jobs under random faults and edits, then calm, then the checks."""

import asyncio
import time
from contextlib import suppress

from sim import checks
from tickwell.model.errors import NotFound
from tickwell.v1 import flow_pb2

STORM_SECONDS = 35
KINDS = {
    "quick": {},
    "spread": {"distribution": "one", "params": {"ms": 300}},
    "slow": {"params": {"ms": 5000}},
    "queue": {"overlap": "queue", "params": {"ms": 2500}, "distribution": "one", "selection": "hash"},
    "replace": {"overlap": "replace", "params": {"ms": 6000}},
    "allow": {"overlap": "allow", "params": {"ms": 4000}, "distribution": "one"},
    "flaky": {"retries": 2, "retry_delay": "500ms", "params": {"fail": 1, "ms": 100}},
    "stuck": {"timeout": "500ms", "params": {"ms": 3000, "stuck": True}},
    "prompt": {"start_deadline": "1s", "catch_up": {"window": "3s", "older": "skip"}},
    "brief": {"catch_up": {"window": "2s"}},
    "all": {"distribution": "all", "params": {"ms": 400}, "reduce": "total"},
    "pair": {"instances": 2, "params": {"ms": 200}, "task_retries": 1, "retry_delay": "200ms"},
    "shards": {"shards": [1, 2, 3], "prepare": "before", "reduce": "total", "params": {"ms": 900}},
    "grid": {
        "handler": "split",
        "distribution": "grid",
        "reduce": "total",
        "task_retries": 1,
        "retry_delay": "200ms",
        "params": {"widths": [2, 3], "ms": 200},
    },
}


class Storm:
    def __init__(self, world):
        self.world, self.chance = world, world.chance
        self.fields = {}  # by job name
        self.versions = []  # checks.Version, of every job
        self.triggered = []
        self.harmed_agents = self.gated = self.stepped = False
        self.high = 0  # the latest that the clock has shown

    async def run(self):
        world, chance = self.world, self.chance
        await world.start(("s1", "s2"), ("s1", "s2"), pool=chance.choice([1, 2, 8]))
        for kind in chance.sample(list(KINDS), 4):
            self.fields[kind] = {**KINDS[kind], **self._schedule()}
            await self._save(kind)
        world.unknown_commits, world.slow_hops = chance.choice([0, 0.02, 0.15]), chance.choice([0, 0.02])
        end = time.monotonic() + STORM_SECONDS
        users = [world.spawn(self._edit(end)), world.spawn(self._trigger(end))]
        faults = [name for name in dir(self) if name.startswith("fault_")]
        faults = chance.sample(faults, chance.randint(3, len(faults)))
        while time.monotonic() < end:
            await asyncio.sleep(chance.expovariate(1 / 3))
            fault = chance.choice(faults)
            world.faults[fault.removeprefix("fault_").replace("_", " ")] += 1
            getattr(self, fault)()
        world.unknown_commits = world.slow_hops = 0
        await asyncio.gather(*users)
        await self._calm()
        checks.check(self)

    async def _calm(self):
        world = self.world
        for agent in world.agents.values():
            agent.gate()
        await world.live()
        for name, fields in self.fields.items():
            fields["paused"] = True
            await self._save(name)
        deadline = time.monotonic() + 300
        while True:
            await asyncio.sleep(2)
            live = await world.live()
            term = world.holder and world.holder.desk.term
            if term and not term.core.state.open and world.now > self.high:
                return
            assert time.monotonic() < deadline, f"runs are stuck: {live}"

    def _schedule(self):
        period = self.chance.choice([1700, 3000, 4100])
        return {"second_delay" if self.chance.random() < 0.2 else "every": f"{period}ms"}

    def _mark(self):
        self.high = max(self.high, self.world.now)
        return self.high

    async def _save(self, name):
        sent = self.world.now
        await self.world.put(name, **self.fields[name])
        self.versions.append(checks.Version(self.world.jobs[f"default/{name}"], sent, self._mark()))

    async def _edit(self, end):
        for _ in range(self.chance.randint(0, 3)):
            await asyncio.sleep(self.chance.uniform(0, max(0, end - time.monotonic())))
            name = self.chance.choice(list(self.fields))
            fields, edit = self.fields[name], self.chance.choice(["pause", "retime", "rework", "recreate"])
            self.world.faults["job edit"] += 1
            if edit == "pause":
                fields["paused"] = not fields.get("paused")
            elif edit == "retime" and "every" in fields:
                fields["every"] = f"{self.chance.randint(1500, 5000)}ms"
            elif edit == "rework":
                fields["priority"] = self.chance.randint(1, 9)
            elif edit == "recreate":
                stored, sent = self.world.jobs[f"default/{name}"], self.world.now
                await self.world.delete(name)
                self.versions.append(checks.Version(stored, sent, self._mark(), deleted=True))
            await self._save(name)

    async def _trigger(self, end):
        while time.monotonic() < end:
            await asyncio.sleep(self.chance.uniform(0, 12))
            if jobs := list(self.world.jobs.values()):
                with suppress(NotFound):
                    self.triggered.append(run := await self.world.trigger(self.chance.choice(jobs).uid))
                    if self.chance.random() < 0.3:
                        await asyncio.sleep(self.chance.uniform(0, 0.5))
                        await self.world.cancel(run)

    def _any_scheduler(self):
        holder = self.world.holder
        return holder if holder and self.chance.random() < 0.8 else self.world.schedulers[self._name()]

    def _name(self):
        return self.chance.choice(["s1", "s2"])

    def _later(self, work, *arguments):
        asyncio.get_running_loop().call_later(self.chance.choice([0.05, 1, 6]), work, *arguments)

    def _revive(self, name):
        if self.world.schedulers[name].dead:
            self.world.scheduler(name)
        elif self.world.schedulers[name].stop.is_set():
            self._later(self._revive, name)

    def fault_scheduler_crash(self):
        node = self._any_scheduler()
        # Its agents learn of the death when the stall ends, and until then are cut off from its restart.
        self.harmed_agents |= node.stalled_until > time.monotonic()
        node.kill()
        if self.chance.random() < 0.5:
            self.world.keys.revoke(node.election.me.lease)
        self._later(self._revive, node.name)

    def fault_scheduler_restart(self):
        node = self._any_scheduler()
        node.stop.set()
        self._later(self._revive, node.name)

    def fault_scheduler_freeze(self):
        self._any_scheduler().stall(self.chance.choice([0.5, 3, 7, 20]))

    def fault_lease_revoked(self):
        self.world.keys.revoke(self._any_scheduler().election.me.lease)

    def fault_handover(self):
        if self.world.holder:
            self.world.hand_over(self._name())

    def fault_store_outage(self):
        self.world.keys.down_until = time.monotonic() + self.chance.choice([0.5, 3, 18])

    def fault_stream_cut(self):
        for stream in self.world.agents[self._name()].streams.values():
            self.chance.choice([stream.cut, stream.drop])()

    def fault_agent_crash(self):
        agent = self.world.agents[self._name()]
        if not agent.dead:
            self.harmed_agents = True
            agent.kill()
            self._later(self.world.agent, agent.name)

    def fault_agent_cut_off(self):
        self.harmed_agents = True
        agent = self.world.agents[self._name()]
        self.chance.choice([agent.stall, agent.freeze])(self.chance.choice([2, 9, 19]))

    def fault_scheduler_cut_from_agents(self):
        self.harmed_agents = True
        self._any_scheduler().way_to_agents.stall(self.chance.choice([2, 9, 19]))

    def fault_gate(self):
        self.gated = True
        agent = self.world.agents[self._name()]
        agent.gate(new_jobs=self.chance.choice(flow_pb2.NewJobs.values()[1:]), reason="a flow")
        self._later(agent.gate)

    def fault_clock_step(self):
        self._mark()
        self.stepped = True
        self.world.clock.offset += self.chance.choice([-8, -1, 2, 30])
