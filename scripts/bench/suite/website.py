"""The cheapest site that answers a GET, so that it is the caller who is measured: website.py PORT"""

import asyncio
import sys

import uvloop


class Answer(asyncio.Protocol):
    def connection_made(self, transport):
        self._transport, self._unread = transport, b""

    def data_received(self, data):
        *requests, self._unread = (self._unread + data).split(b"\r\n\r\n")
        self._transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok" * len(requests))


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Answer, "127.0.0.1", port, backlog=1024)
    print("ready", flush=True)
    await server.serve_forever()


uvloop.run(serve(int(sys.argv[1])))
