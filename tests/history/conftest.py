import email
import email.policy
import uuid
from types import SimpleNamespace

import psycopg
import pytest
from aiosmtpd.controller import Controller

from harness import free_port
from history.rig import Stage
from tickwell.broker.history import archiver, audit, health, history


@pytest.fixture(autouse=True)
def brisk_housekeeping(monkeypatch):
    monkeypatch.setattr(archiver, "_TEND_SECONDS", 0.05)


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """So that a slow machine is not taken for a database that is down."""
    monkeypatch.setattr(audit, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(health, "_READ_SECONDS", 60)
    monkeypatch.setattr(history, "_ARCHIVE_SECONDS", 60)


@pytest.fixture
def stage(embedded_store):
    return Stage(embedded_store)


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'history.db'}"


@pytest.fixture
def schema_url(postgres):
    """A schema is far cheaper to make than a database."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgres.url(), autocommit=True) as admin:
        admin.execute(f"CREATE SCHEMA {name}")
    return f"{postgres.url()}?options=-csearch_path%3D{name}"


@pytest.fixture(params=["sqlite", "schema"], ids=["sqlite", "postgresql"])
def address(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def mailbox():
    box = SimpleNamespace(taken=[])

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            box.taken.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    server = Controller(Handler(), hostname="127.0.0.1", port=free_port(), server_hostname="localhost")
    server.start()
    box.url = f"mailto://127.0.0.1:{server.port}?from=tickwell@example.com&to=oncall@example.com&format=text"
    yield box
    server.stop()
