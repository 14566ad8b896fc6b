import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Cluster

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The server that docs/examples/README.md starts, in a copy of that folder."""
    folder = tmp_path_factory.mktemp("checkout") / "docs" / "examples"
    shutil.copytree(EXAMPLES, folder, ignore=shutil.ignore_patterns("node_modules", "*.db*"))
    command = (EXAMPLES / "README.md").read_text().split("```sh\n")[1].split("```")[0]
    with Cluster(folder) as cluster:
        cluster.up(*command.replace("\\", "").split()[2:])
        yield cluster


@pytest.fixture
def shell(server):
    """Runs the `sh` blocks of a page, or of one section of it, and returns what they print."""

    def run(page, heading="", *, path=(), cwd=server.folder):
        text = (EXAMPLES.parent / page).read_text()
        if heading:
            text = text.split(f"# {heading}\n")[1].split("\n#")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", text, re.S))
        folders = [Path(sys.executable).parent, *path, server.env["PATH"]]
        env = server.env | {"TICKWELL_BROKER": server.address, "TICKWELL_TOKEN": server.token}
        env["PATH"] = os.pathsep.join(map(str, folders))
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script], cwd=cwd, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
