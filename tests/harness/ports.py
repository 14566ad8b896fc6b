"""Ports that stay free until they are used, and while their server is down.

They lie below the range that the kernel hands out, so neither port 0 nor an outgoing connection takes one.
No port is given twice, by this process or by another: each claims whole blocks, by holding the UDP port
at a block's start for as long as it lives.
"""

import random
import socket
import threading
from contextlib import suppress

BLOCKS = range(10_000, 32_000, 50)

_claims = []
_lock = threading.Lock()


def _unused_ports():
    for first in random.SystemRandom().sample(BLOCKS, len(BLOCKS)):
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", first))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        yield from range(first, first + BLOCKS.step)


_ports = _unused_ports()


def free_port():
    with _lock:
        for port in _ports:
            # Some other program may listen there.
            with suppress(OSError), socket.create_server(("127.0.0.1", port)):
                return port
    raise RuntimeError("no port is left")


def free_address():
    return f"127.0.0.1:{free_port()}"
