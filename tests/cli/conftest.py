import io
import itertools
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from harness import Cluster
from tickwell.cli import main

_apps = itertools.count()


class Done(NamedTuple):
    code: int
    out: str
    err: str


class Tickwell:
    """Runs commands in the test's own process, which spares each its start-up."""

    def __init__(self, capture, monkeypatch):
        self._capture = capture
        self._monkeypatch = monkeypatch

    def attempt(self, *arguments, input=b""):
        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(input)))
        self._capture.readouterr()
        code = main.exit_code_of(lambda: main.run([str(word) for word in arguments]))
        return Done(code, *self._capture.readouterr())

    def __call__(self, *arguments, **options):
        done = self.attempt(*arguments, **options)
        assert done.code == 0, done
        return done.out

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options))

    def refuses(self, code, *arguments, **options):
        """Returns the one line that it ends in."""
        done = self.attempt(*arguments, **options)
        assert (done.code, done.out, done.err.count("\n")) == (code, "", 1), done
        return done.err


@pytest.fixture
def offline(capsys, monkeypatch, tmp_path):
    """With a home in which nothing runs."""
    for name in [name for name in os.environ if name.startswith("TICKWELL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TICKWELL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return Tickwell(capsys, monkeypatch)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cli")) as cluster:
        cluster.up("--module", Path(__file__).parents[1] / "sdk" / "server_handlers.py")
        yield cluster


@pytest.fixture
def tickwell(offline, server, monkeypatch):
    monkeypatch.setenv("TICKWELL_HOME", str(server.home))
    return offline


@pytest.fixture
def app():
    """An app that no other test uses."""
    return f"app{next(_apps)}"
