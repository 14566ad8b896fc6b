import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from balancer.rig import Rig
from harness import Cluster


@pytest.fixture(scope="package")
def shared_rig(tmp_path_factory, etcd, postgres):
    with Cluster(tmp_path_factory.mktemp("balancer"), etcd) as cluster:
        yield Rig(cluster, postgres.new_database())


@pytest.fixture
def rig(shared_rig):
    """Two brokers and three servers, shared. A test leaves them running, and its flows are deleted."""
    yield shared_rig
    shared_rig.press()
    for flow in list(shared_rig.client.flows.list()):
        shared_rig.client.flows.delete(flow.name)


@pytest.fixture
def webhook(rig):
    """What the channel `oncall` has been sent."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        rig.client.channels.put("oncall", f"http://127.0.0.1:{server.server_port}/")
        yield received
        server.shutdown()
