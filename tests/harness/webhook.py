"""A receiver of alerts."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


@contextlib.contextmanager
def serve_webhook():
    """Answers `status`, and keeps what it took in `taken`. The path /silent is never answered."""
    hook, closing = SimpleNamespace(status=200, taken=[], paths=[]), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), hook.status
            hook.paths.append(self.path)
            if self.path == "/silent":
                closing.wait()
                return
            if status == 200:
                hook.taken.append(body)
            self.send_response(status)
            self.send_header("Content-Security-Policy", "x" * 10_000)  # past aiohttp's default limit
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        hook.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield hook
        finally:
            closing.set()
            server.shutdown()
