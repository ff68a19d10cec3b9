"""A Unix socket for callers on a node's own host, which spares each message TLS and TCP.

A caller learns of it over TLS, with a token that it must send first. So it too holds the key.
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


class _Unauthenticated(asyncio.Protocol):
    def __init__(self, token: bytes, link: Link, on_client: Callable[[Link], None]) -> None:
        self._token, self._link, self._on_client = token, link, on_client
        self._received = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received += data
        if len(self._received) < _TOKEN_BYTES:
            return
        if not hmac.compare_digest(self._received[:_TOKEN_BYTES], self._token):
            self._transport.abort()
            return
        self._transport.set_protocol(self._link)
        self._link.connection_made(self._transport)
        self._on_client(self._link)
        self._link.data_received(self._received[_TOKEN_BYTES:])


class LocalListener:
    def __init__(self, folder: Path, codec: Codec, on_client: Callable[[Link], None]) -> None:
        """`folder` is private. `on_client` must give the link its handler."""
        self.address: LocalSocket | None = None  # None while it is not listening
        self._path, self._codec, self._on_client = folder / "socket", codec, on_client

    async def run(self) -> None:
        loop, token = asyncio.get_running_loop(), secrets.token_bytes(_TOKEN_BYTES)

        def accept() -> _Unauthenticated:
            return _Unauthenticated(token, Link(self._codec, lambda *_: None), self._on_client)

        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            with contextlib.suppress(OSError):  # the disk may be full; TLS will do then
                with short_path(os.fsencode(self._path)) as path:
                    listener.bind(path)
                server = await loop.create_unix_server(accept, sock=listener, backlog=512)
                stack.callback(server.close)
                self.address = LocalSocket(os.fsencode(self._path), token)
            await asyncio.Future()
