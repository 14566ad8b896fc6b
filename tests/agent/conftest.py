"""One cluster for all the tests of this folder. Agent s1 serves the default app; others bring their own."""

import itertools
from pathlib import Path

import pytest

from harness import Cluster

HANDLERS = Path(__file__).with_name("agent_handlers.py")


class Site:
    def __init__(self, cluster):
        self.cluster = cluster
        self.client = cluster.client()
        self._numbers = itertools.count(1)

    def agent(self, app, *flags, **options):
        return self.cluster.agent(
            app, "--app", app, "--module", HANDLERS, "--allow", "shell", *flags, **options
        )

    def start(self, app="default", **fields):
        name = f"job-{next(self._numbers)}"
        self.client.jobs.create(name, app=app, **fields)
        return self.client.jobs.run(f"{app}/{name}")

    def run(self, app="default", **fields):
        return self.start(app, **fields).wait(30)

    def log(self, run):
        return b"".join(chunk.data for chunk in self.client.runs.handle(run.id).logs()).decode(
            errors="replace"
        )


@pytest.fixture(scope="package")
def site(tmp_path_factory, etcd):
    folder = tmp_path_factory.mktemp("agents")
    (folder / "secrets/default").mkdir(parents=True)
    (folder / "secrets/default/key").write_text("open sesame\n")
    flags = [
        "--app",
        "default",
        "--module",
        HANDLERS,
        "--allow",
        "shell,http",
        "--secrets",
        folder / "secrets",
    ]
    with Cluster(folder, etcd) as cluster:
        yield Site(cluster.start(agent_flags=flags))
