"""A Unix socket for callers and nodes on a node's own host, which spares each message TLS and TCP.

They learn of it over TLS, with a token that they must send first. So they too hold the key.
"""

import asyncio
import contextlib
import hmac
import os
import secrets
import socket
from collections.abc import Callable
from pathlib import Path
from typing import cast

from ..host.folders import short_path
from ..wire.frames import Codec
from ..wire.hello import LocalSocket
from ..wire.link import Link

_TOKEN_BYTES = 32

OnLink = Callable[[Link], None]


class _Unauthenticated(asyncio.Protocol):
    def __init__(self, link: Link, doors: dict[bytes, OnLink]) -> None:
        self._link, self._doors = link, doors
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) < _TOKEN_BYTES:
            return
        for token, on_link in self._doors.items():
            if hmac.compare_digest(self._received[:_TOKEN_BYTES], token):
                self._transport.set_protocol(self._link)
                self._link.connection_made(self._transport)
                on_link(self._link)
                self._link.data_received(self._received[_TOKEN_BYTES:])
                return
        self._transport.abort()


class LocalListener:
    def __init__(self, folder: Path, codec: Codec, on_client: OnLink, on_peer: OnLink) -> None:
        """`folder` is private. The callbacks must give the link its handler."""
        self._path, self._codec = os.fsencode(folder / "socket"), codec
        self._client_token, self._peer_token = (secrets.token_bytes(_TOKEN_BYTES) for _ in range(2))
        self._doors = {self._client_token: on_client, self._peer_token: on_peer}
        self._is_listening = False

    def offer(self, to_peer: bool) -> LocalSocket | None:
        token = self._peer_token if to_peer else self._client_token
        return LocalSocket(self._path, token) if self._is_listening else None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()

        def accept() -> _Unauthenticated:
            return _Unauthenticated(Link(self._codec, lambda *_: None), self._doors)

        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with contextlib.suppress(OSError):  # the disk may be full; TLS will do then
                with short_path(self._path) as path:
                    listener.bind(path)
                server = await loop.create_unix_server(accept, sock=listener, backlog=512)
                stack.callback(server.close)
                self._is_listening = True
            await asyncio.Future()
