"""A network that can be cut: a TCP proxy on loopback in front of each server's port.

All clients of a server share its proxy, since services learn addresses from each other. A connection's
origin is therefore told by which process owns its far end.
"""

import asyncio
import threading
from contextlib import suppress
from typing import NamedTuple

import psutil
import uvloop

from harness import Process, free_port


class Cut(NamedTuple):
    """No bytes pass between `node` and any of `others`. They are held until it heals, unless `reset`."""

    node: Process
    others: frozenset[Process]
    reset: bool

    def parts(self, one, other):
        return (one is self.node and other in self.others) or (other is self.node and one in self.others)


class _End(asyncio.Protocol):
    """One of a link's two sockets."""

    def __init__(self, link):
        self.link, self.transport, self.full = link, None, False

    @property
    def far(self):
        return self.link.back if self is self.link.front else self.link.front

    def connection_made(self, transport):
        self.transport = transport
        self.link.opened(self)

    def data_received(self, data):
        self.link.waiting.append((self.far, data))
        self.link.flow()

    def connection_lost(self, _):
        self.link.waiting.append((self.far, None))
        self.link.flow()

    def pause_writing(self):
        self.full = True

    def resume_writing(self):
        self.full = False
        asyncio.get_running_loop().call_soon(self.link.flow)


class _Link:
    def __init__(self, network, server, port):
        self.network, self.server, self.port = network, server, port
        self.front, self.back = _End(self), _End(self)
        self.waiting = []  # for an end: bytes, or None to close it
        self.client = self.client_port = self.dialling = None
        self.held = False

    def opened(self, end):
        if end is self.front:
            self.client_port = (end.transport.get_extra_info("peername") or ("", 0))[1]
            self.network.links.add(self)
            self.network.judge([self])
        elif self in self.network.links:
            self.flow()
        else:
            end.transport.abort()

    def flow(self):
        if self not in self.network.links:
            return
        if not self.held and not self.dialling:
            self.dialling = asyncio.create_task(self._dial())
        while self.waiting and not self.held and self.back.transport:
            end, data = self.waiting.pop(0)
            if data is None:
                self.network.links.discard(self)
                end.transport.close()
                return
            if not end.transport.is_closing():
                end.transport.write(data)
        for end in (self.front, self.back):
            if end.transport and not end.transport.is_closing():
                stop = self.waiting or end.far.full
                (end.transport.pause_reading if stop else end.transport.resume_reading)()

    def abort(self):
        self.network.links.discard(self)
        for end in (self.front, self.back):
            if end.transport:
                end.transport.abort()

    async def _dial(self):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.back, "127.0.0.1", self.port)
        except OSError:
            self.abort()


class Network:
    """Runs in a thread of its own. `nodes` are the processes that a cut may name."""

    def __init__(self):
        self.nodes, self.links = [], set()
        self._cuts = []
        self._routes = {}  # the proxy's port: the server, and its own port
        self._listeners = {}
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def front(self, server, port, own=None):
        """The address of a new proxy to a port of `server`."""
        own = own or free_port()
        self._routes[own] = server, port
        self.listen(server)
        return f"127.0.0.1:{own}"

    def listen(self, server):
        async def listen():
            for own, route in self._routes.items():
                if route[0] is server and own not in self._listeners:
                    self._listeners[own] = await self._loop.create_server(
                        lambda route=route: _Link(self, *route).front, "127.0.0.1", own
                    )

        self._call(listen())

    def refuse(self, server):
        """Until `listen`, as a dead server's own port would. Spares tell a crash by that."""

        async def refuse():
            for own in [own for own in self._listeners if self._routes[own][0] is server]:
                self._listeners.pop(own).close()

        self._call(refuse())

    def cut(self, cut):
        self._call(self._set([*self._cuts, cut]))

    def heal(self, cut):
        self._call(self._set([other for other in self._cuts if other is not cut]))

    def judge(self, links):
        if self._cuts and not all(link.client for link in links):
            owners = self._owners()
            for link in links:
                link.client = link.client or owners.get(link.client_port)
        for link in links:
            cuts = [cut for cut in self._cuts if cut.parts(link.client, link.server)]
            link.held = bool(cuts)
            if any(cut.reset for cut in cuts):
                link.abort()
            link.flow()

    def close(self):
        for server, _ in self._routes.values():
            self.refuse(server)
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _set(self, cuts):
        self._cuts = cuts
        self.judge(list(self.links))

    def _owners(self):
        """The node behind each local port that is connected to a proxy, its children's included."""
        nodes, owners = {node.pid: node for node in self.nodes}, {}
        for socket in psutil.net_connections("tcp"):
            if socket.pid and socket.raddr and socket.raddr.port in self._routes:
                with suppress(psutil.Error):
                    parent = socket.pid if socket.pid in nodes else psutil.Process(socket.pid).ppid()
                    owners[socket.laddr.port] = nodes.get(parent)
        return owners

    def _call(self, work):
        asyncio.run_coroutine_threadsafe(work, self._loop).result(60)
