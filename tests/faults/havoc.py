"""Rounds of random faults. A round's faults overlap, and all are healed before the next round."""

import json
import random
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

import grpc
import psutil

from faults.proxy import Cut
from harness import Process
from tickwell.model.times import now_ms
from tickwell.v1.cluster_pb2 import GetStatusRequest
from tickwell.v1.cluster_pb2_grpc import ClusterServiceStub

ACTIONS = ("kill", "freeze", "partition")
# Shorter than any timeout, about as long as a lease, and longer than an agent may be silent.
LENGTHS = [(0.1, 2)] * 4 + [(2, 8)] * 5 + [(16, 22)]
RETURN_SECONDS = 60


@dataclass(eq=False)
class Fault:
    action: str
    node: Process
    begin: float  # seconds into its round
    end: float
    cut: Cut | None
    began: int = 0
    ended: bool = False


class Havoc:
    """Writes each fault to `faults.jsonl`, and to `troubles.txt` what a service must never do."""

    def __init__(self, stage, folder, seed):
        self._stage, self._folder = stage, folder
        self._random = random.Random(seed)
        self._deck = []
        self._down = set()  # killed, and not yet started again
        self._starting = set()
        self._brokers = [
            stage.cluster.stub(ClusterServiceStub, address=b.grpc) for b in stage.kinds["broker"]
        ]
        self.count = 0

    def round(self, longest):
        """No fault in it lasts more than `longest` seconds."""
        faults, origin = self._plan(longest), time.monotonic()
        while faults:
            now = time.monotonic() - origin
            for fault in list(faults):
                if not fault.began:
                    if now >= fault.begin:
                        self._begin(fault)
                elif not fault.ended:
                    if now >= fault.end:
                        self._end(fault)
                elif fault.node not in self._starting or now > longest + RETURN_SECONDS:
                    if fault.node in self._starting:
                        self.trouble(f"{self._name(fault.node)} did not come back in {RETURN_SECONDS} s")
                    self._write(fault)
                    faults.remove(fault)
            self.rest(0.05)
        self.rest(self._random.uniform(0, min(4, longest / 4)))

    def rest(self, seconds):
        """Meanwhile starts again what has ended, as a supervisor would."""
        until = time.monotonic() + seconds
        while True:
            for node in set(self._stage.network.nodes) - self._down:
                running = node.running
                if node in self._starting and self._is_ready(node):
                    self._starting.remove(node)
                if not running:
                    # One that cannot reach etcd or a broker as it starts says so and ends.
                    if node not in self._starting:
                        self.trouble(f"{self._name(node)} ended by itself: {node.log()[-300:]!r}")
                    self._starting.add(node.spawn())
            if time.monotonic() >= until:
                return
            time.sleep(0.05)

    def trouble(self, text):
        print(text, flush=True)
        with (self._folder / "troubles.txt").open("a") as file:
            file.write(f"at {now_ms()}: {text}\n")

    def _plan(self, longest):
        pick, faults = self._random, {}
        for _ in range(pick.choice([1, 2, 2, 3, 4] if longest > 10 else [3, 4])):
            # Dealt from a deck, so that even a short run meets most kinds of fault.
            if not self._deck:
                self._deck = [(action, kind) for action in ACTIONS for kind in self._stage.kinds]
                pick.shuffle(self._deck)
            action, kind = self._deck.pop()
            begin = pick.uniform(0, min(3, longest / 3)) if faults else 0
            end = begin + min(pick.uniform(*pick.choice(LENGTHS)), longest - begin)
            for node in self._victims(kind):
                cut = Cut(node, self._far_side(node), pick.random() < 0.3) if action == "partition" else None
                faults.setdefault(node, Fault(action, node, begin, end, cut))
        return list(faults.values())

    def _victims(self, kind):
        nodes, pick = self._stage.kinds[kind], self._random
        several, aimed, shuffled = pick.random(), pick.random() < 0.7, pick.sample(nodes, len(nodes))
        if aimed and (chief := self._chief(kind)):
            shuffled.sort(key=lambda node: node is not chief)
        if several < (0.35 if kind == "broker" else 0.1):
            return shuffled
        return shuffled[: 2 if several < 0.25 else 1]

    def _chief(self, kind):
        """etcd's leader or the role's holder, where a fault does the most."""
        if kind == "etcd":
            for member in self._stage.etcd.members:
                with suppress(grpc.RpcError):
                    if (status := member.status()).leader == status.header.member_id:
                        return member
        if kind == "scheduler":
            for broker in self._brokers:
                with suppress(grpc.RpcError):
                    status = broker.GetStatus(GetStatusRequest(), timeout=2)
                    return self._stage.cluster.schedulers.get(status.scheduler)
        return None

    def _far_side(self, node):
        """Everything, or only one kind of those that it talks to."""
        kinds = self._stage.kinds | {"postgres": [self._stage.postgres]}
        partners = {
            "etcd": ["etcd", "scheduler"],
            "broker": ["etcd", "postgres", "agent"],
            "scheduler": ["etcd", "agent"],
            "agent": ["scheduler", "broker"],
        }[self._stage.kind_of(node)]
        chosen = list(kinds) if self._random.random() < 0.5 else [self._random.choice(partners)]
        return frozenset(other for kind in chosen for other in kinds[kind] if other is not node)

    def _begin(self, fault):
        fault.began, node = now_ms(), fault.node
        if fault.cut:
            self._stage.network.cut(fault.cut)
        elif fault.action == "freeze":
            _signal_all(node, signal.SIGSTOP)
        else:
            self._down.add(node)
            node.kill()
            self._stage.network.refuse(node)

    def _end(self, fault):
        fault.ended, node = True, fault.node
        if fault.cut:
            self._stage.network.heal(fault.cut)
        elif fault.action == "freeze":
            _signal_all(node, signal.SIGCONT)
        else:
            self._stage.network.listen(node)
            self._down.remove(node)
            self._starting.add(node.spawn())

    def _write(self, fault):
        kinds, cut = self._stage.kinds, fault.cut
        if cut:
            harmed = [a for a in kinds["agent"] if any(cut.parts(a, s) for s in kinds["scheduler"])]
        else:
            harmed = [agent for agent in kinds["agent"] if agent is fault.node]
        row = {
            "action": fault.action,
            "kind": self._stage.kind_of(fault.node),
            "name": fault.node.name,
            "began": fault.began,
            "healed": now_ms(),
            "agents": [agent.name for agent in harmed],  # those that may lose tasks by it
        }
        if cut:
            row |= {"from": sorted(other.log_path.stem for other in cut.others), "reset": cut.reset}
        with (self._folder / "faults.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")
        self.count += 1

    def _is_ready(self, node):
        kind = self._stage.kind_of(node)
        return node.running if kind == "etcd" else f"tickwell {kind} ready" in node.log()

    def _name(self, node):
        return f"{self._stage.kind_of(node)} {node.name}"


def _signal_all(node, number):
    """With its children, as when a whole machine stalls. An agent's warden would vouch for it otherwise."""
    with suppress(psutil.Error):
        parent = psutil.Process(node.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.send_signal(number)
