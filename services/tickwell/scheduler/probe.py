"""Telling a scheduler whose process has ended from one that is merely slow or out of reach."""

import asyncio

import grpc

from tickwell.rpc.channels import dial
from tickwell.rpc.tls import Tls


async def refuses(address: str) -> bool:
    """Whether the host is there and says that nothing listens on the port."""
    host, _, port = address.rpartition(":")
    try:
        async with asyncio.timeout(1):
            _, writer = await asyncio.open_connection(host.strip("[]"), int(port))
    except (OSError, ValueError) as error:
        return isinstance(error, ConnectionRefusedError)
    writer.close()
    return False


async def gone(address: str, tls: Tls) -> None:
    """Returns once an address that has answered refuses. One that never has may only be misadvertised."""
    async with dial(address, tls) as channel:
        await channel.channel_ready()
        pause = 0.01
        while True:
            if channel.get_state(try_to_connect=True) == grpc.ChannelConnectivity.READY:
                await channel.wait_for_state_change(grpc.ChannelConnectivity.READY)
                pause = 0.01
            if await refuses(address):
                return
            await asyncio.sleep(pause)
            pause = min(pause * 2, 0.5)
