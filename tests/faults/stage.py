"""The cluster that scripts/chaos mistreats. Every link between its processes passes through a proxy."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import tickwell
from faults.proxy import Network
from harness import Cluster, Etcd, Postgres, free_port
from harness.process import ROOT

SERVERS = ("s1", "s2", "s3")


def _port(address):
    return int(address.rpartition(":")[2])


class Stage(ExitStack):
    def start(self, folder):
        self.network = network = Network()
        self.callback(network.close)
        self.etcd = Etcd(folder / "etcd", members=3)
        self.callback(self.etcd.close)
        store = ["--etcd", ",".join(self._front_etcd())]
        for member in self.etcd.members:
            member.spawn()
        self.postgres = self.enter_context(Postgres(folder))
        self.history_url = self.postgres.new_database()
        history = self.history_url.replace(
            f"127.0.0.1:{self.postgres.port}", network.front(self.postgres, self.postgres.port)
        )
        for member in self.etcd.members:
            member.ready()

        cluster = Cluster(folder, self.etcd, env={"PYTHONPATH": str(self._copy_code(folder / "code"))})
        self.cluster = self.enter_context(cluster)
        brokers = []
        for _ in range(2):
            port = free_port()
            own = ["--listen", f"127.0.0.1:{port}", "--http", f"127.0.0.1:{free_port()}"]
            brokers.append(
                network.front(cluster.broker(*store, *own, "--history", history, wait=False), port)
            )
        for name in SERVERS:
            port, advertised = free_port(), free_port()
            own = ["--listen", f"127.0.0.1:{port}", "--advertise", f"127.0.0.1:{advertised}"]
            network.front(cluster.scheduler(name, *store, *own, wait=False), port, advertised)
        token = cluster.token
        for service in [*cluster.brokers, *cluster.schedulers.values()]:
            service.ready()
        for name in SERVERS:
            brokers.reverse()
            env = {"RIG_SERVER": name, "TICKWELL_BROKER": ",".join(brokers)}
            modules = ["--module", "balancer.handlers", "--module", "faults.handlers"]
            cluster.agent(name, *modules, wait=False, env=env, token=token)
        for agent in cluster.agents.values():
            agent.ready()
        cluster.settle()
        self.kinds = {
            "etcd": self.etcd.members,
            "broker": cluster.brokers,
            "scheduler": list(cluster.schedulers.values()),
            "agent": list(cluster.agents.values()),
        }
        network.nodes = [node for nodes in self.kinds.values() for node in nodes]

    def kind_of(self, node):
        return next(kind for kind, nodes in self.kinds.items() if node in nodes)

    def _front_etcd(self):
        """Makes the members talk through proxies, and gives the URLs for their clients."""
        for member in self.etcd.members:
            proxied = "http://" + self.network.front(member, _port(member.peer_url))
            for each in self.etcd.members:
                each.command = [
                    word.replace(member.peer_url, proxied) if word.startswith("--initial-") else word
                    for word in each.command
                ]
        return ["http://" + self.network.front(member, _port(member.url)) for member in self.etcd.members]

    def _copy_code(self, code):
        """So that an edit to the checkout during a long run does not reach the services as they restart."""
        shutil.copytree(Path(tickwell.__file__).parent, code / "tickwell")
        for package in ("balancer", "faults"):
            (code / package).mkdir()
            shutil.copy(ROOT / "tests" / package / "handlers.py", code / package)
        self.callback(shutil.rmtree, code, ignore_errors=True)
        return code
