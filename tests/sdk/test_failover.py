"""A broker that is down, frozen or cut off in mid-call, played by a relay in front of a real one."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from harness import eventually, free_port
from tickwell import Client, DeadlineExceeded, NotFound, Unavailable


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), None)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.upstream = upstream
        self.frozen = False
        # While set, answers are dropped, and the connection is cut once this returns true.
        self.cut_when = None

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(self.upstream.split(":")) as far:
            while True:
                for side in select.select([near, far], [], [], 0.02)[0]:
                    if not (data := side.recv(65536)):
                        return
                    if not self.frozen and not (self.cut_when and side is far):
                        (far if side is near else near).sendall(data)
                if self.cut_when and self.cut_when():
                    self.cut_when = None
                    return


@pytest.fixture
def relay(server):
    with Relay(server.address) as made:
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def relayed(server, relay):
    with Client(relay.address, token=server.token) as made:
        made.status()
        yield made


def test_an_unreachable_broker_is_one_line():
    address = f"127.0.0.1:{free_port()}"
    with Client(address, token="any") as client, pytest.raises(Unavailable) as caught:
        client.status()
    assert address in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_broker_that_is_down_is_passed_over_even_by_a_call_that_must_not_repeat(server, app):
    with Client([f"127.0.0.1:{free_port()}", server.address], token=server.token) as client:
        assert client.tokens.create(app, role="viewer").secret


def test_a_frozen_broker_is_left(server, relay):
    with Client([relay.address, server.address], token=server.token) as client:
        client.status()
        relay.frozen = True
        assert client.status().scheduler == "s1"


def test_a_call_has_a_deadline(relay, relayed):
    relay.frozen = True
    with pytest.raises(DeadlineExceeded, match=r"0\.1s"):
        relayed.with_options(timeout="100ms").status()


def test_a_write_whose_answer_is_lost_takes_effect_once(client, relay, relayed, app):
    job = f"{app}/once"
    relay.cut_when = lambda: client.jobs.list(app=app).all()
    assert relayed.jobs.create(job, handler="echo", overlap="allow").name == "once"

    relay.cut_when = lambda: client.runs.list(job).all()
    run = relayed.jobs.run(job).wait(20)
    assert [each.id for each in client.runs.list(job)] == [run.id]

    relay.cut_when = lambda: not client.jobs.list(app=app).all()
    relayed.jobs.delete(job)
    assert relay.cut_when is None
    with pytest.raises(NotFound):
        relayed.jobs.delete(job)


def test_a_write_that_cannot_be_repeated_is_not(client, relay, relayed, app):
    relay.cut_when = lambda: app in [token.name for token in client.tokens.list()]
    with pytest.raises(Unavailable):
        relayed.tokens.create(app, role="viewer")


def test_a_followed_log_resumes_with_nothing_repeated(client, relay, relayed, app, tmp_path):
    gate = tmp_path / "gate"
    client.jobs.create("x", app=app, shell=f"echo one; until [ -e {gate} ]; do sleep 0.02; done; echo two")
    chunks = relayed.jobs.run(f"{app}/x").logs(follow=True)
    assert next(chunks).data == b"one\n"
    relay.cut_when = lambda: True
    eventually(lambda: relay.cut_when is None)
    gate.touch()
    assert b"".join(chunk.data for chunk in chunks) == b"two\n"
