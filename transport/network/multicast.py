"""A node's multicast channel."""

import asyncio
import contextlib
import socket
from collections.abc import Callable
from typing import cast

import asyncio_dgram
from asyncio_dgram.aio import DatagramServer

from ..errors import ConfigError
from ..host.rare_warnings import warn_rarely
from .sockets import Network, multicast_pair

_MAX_QUEUED = 256
_LOOK_S, _DEAF_AFTER = 1.0, 3


class Multicast:
    def __init__(self, network: Network, on_datagram: Callable[[bytes], None]) -> None:
        self._network, self._group = network, network.group
        self._unheard = 0  # datagrams that it has sent since it heard one; its own come back too
        self._sockets = multicast_pair(network)
        self._on_datagram = on_datagram
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue(_MAX_QUEUED)

    def send(self, datagram: bytes) -> None:
        with contextlib.suppress(asyncio.QueueFull):  # the protocols expect loss
            self._outbox.put_nowait(datagram)

    async def run(self) -> None:
        while True:
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(self._receive()), tasks.create_task(self._transmit())
                sockets = await self._new_sockets()
                for task in working:
                    task.cancel()
            self._sockets = sockets

    async def _new_sockets(self) -> tuple[socket.socket, socket.socket]:
        """Once it is deaf. Sockets stay tied to an interface, even if another takes its address."""
        while True:
            await asyncio.sleep(_LOOK_S)
            if self._unheard >= _DEAF_AFTER:
                self._unheard = 0
                with contextlib.suppress(ConfigError):  # the address is not back yet
                    return multicast_pair(self._network)

    async def _receive(self) -> None:
        # The library's queue has no limit, but it stays short: `recv` does not yield to the loop
        # while anything is queued, and only the loop adds to the queue.
        with contextlib.closing(await asyncio_dgram.from_socket(self._sockets[0])) as stream:
            while True:
                data, _ = await stream.recv()
                self._unheard = 0
                self._on_datagram(data)

    async def _transmit(self) -> None:
        stream = cast(DatagramServer, await asyncio_dgram.from_socket(self._sockets[1]))
        with contextlib.closing(stream):
            while True:
                datagram = await self._outbox.get()
                self._unheard += 1
                try:
                    await stream.send(datagram, self._group)
                except OSError as error:
                    warn_rarely("multicast", f"a multicast datagram could not be sent: {error}")
