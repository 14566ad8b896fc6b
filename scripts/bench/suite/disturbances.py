"""What a steady run can go on to suffer. Each step is judged afterwards, from the handlers' record."""

import time
from dataclasses import dataclass, field
from functools import partial

from harness import eventually
from suite import create
from suite.record import audit, longest_pause
from suite.report import say
from suite.stage import timed

RECOVERY_SECONDS = 90


@dataclass
class Step:
    name: str
    began: float = field(default_factory=time.time)
    ended: float = 0
    facts: dict = field(default_factory=dict)

    def end(self, stage):
        self.facts["recovered"] = stage.record.await_on_time(time.time() + 0.1, RECOVERY_SECONDS)
        self.ended = time.time() - 0.5  # what was due later may not have started when the next step begins
        say(f"{self.name} took {self.ended - self.began:.1f} s, until runs were on time again")
        return self

    def judge(self, plan, rows):
        result = {"workload": self.name} | self.facts
        if not self.name.startswith("create"):
            pause, resumed = longest_pause(rows, self.began, self.ended)
            result |= {"resumed_s": resumed - self.began} | (
                {} if self.name == "cold" else {"pause_s": pause}
            )
        return result | audit(plan, rows, round(self.began * 1000), round(self.ended * 1000))


def cause(stage, names):
    for name in names:
        yield from {"create": _create, "cold": _cold}.get(name, partial(_lose_role, name))(stage)


def _create(stage):
    for way, default in (("apply", 50_000), ("batch", 50_000), ("single", 5_000)):
        step = Step(f"create-{way}")
        step.facts = create.measure(stage, way, max(1, round(default * stage.options.scale)))
        yield step.end(stage)


def _lose_role(name, stage):
    holder, spare = stage.await_spare()
    stage.record.await_on_time(time.time(), RECOVERY_SECONDS, hold=2)
    step = Step(name)
    if name == "move":
        step.facts["call_s"] = timed(lambda: stage.client.servers.promote(spare.name))
    elif name == "freeze":
        holder.freeze()
    else:
        holder.kill()
    yield step.end(stage)
    if name == "freeze":
        holder.thaw()
        time.sleep(1)  # until it has found out, it is neither holder nor spare


def _cold(stage):
    """Every service stops, and a broker, a scheduler and an agent start together. etcd stays up."""
    cluster = stage.cluster
    holder, agent, broker = cluster.holder(), cluster.agents["s1"], cluster.brokers[0]
    for scheduler in cluster.schedulers.values():
        if scheduler is not holder:
            scheduler.kill()
    for service in (agent, holder, broker):
        service.stop(120)
    step = Step("cold")
    for service in (broker, holder, agent):
        service.spawn()
    stage.announce()
    eventually(lambda: stage.client.jobs.list().page(1), 180, what="the broker to answer")
    step.facts["api_s"] = time.time() - step.began
    yield step.end(stage)
