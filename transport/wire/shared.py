"""One stream connection on a caller's event loop, on which many short requests are open at once."""

import asyncio
import itertools
import ssl

from ..errors import LinkError
from .blocking import BlockingLink
from .frames import REPLY, REQUEST, Codec, FrameReader, Message, frame

_READ_BYTES = 1 << 18
_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError


class SharedLink:
    """It takes over a blocking link, as asyncio has no transport for a socket with TLS begun."""

    def __init__(self, link: BlockingLink, codec: Codec) -> None:
        self.closed = False
        self._link, self._socket, self._codec = link, link.socket, codec
        self._loop, self._descriptor = asyncio.get_running_loop(), link.socket.fileno()
        self._reader, self._numbers = FrameReader(), itertools.count()
        self._awaited: dict[int, asyncio.Future[Message]] = {}  # cancelled ones too, till answered
        self._unsent = bytearray()
        self._has_heard, self._watchdog = False, None
        self._socket.setblocking(False)
        self._loop.add_reader(self._descriptor, self._read)

    def request(self, message: Message) -> "asyncio.Future[Message]":
        if self.closed:
            raise LinkError("the connection closed")
        if not self._unsent:  # what is asked within one turn of the loop goes in one write
            self._loop.add_writer(self._descriptor, self._write)
        call = next(self._numbers) % 0xFFFF_FFFF + 1
        self._unsent += frame(REQUEST, call, message)
        future = self._awaited[call] = self._loop.create_future()
        if self._watchdog is None:
            self._watch()
        return future

    def _write(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except _WOULD_BLOCK:
            return
        except OSError as error:
            self.close(f"the connection broke: {error}")
            return
        if not self._unsent:
            self._loop.remove_writer(self._descriptor)

    def _read(self) -> None:
        try:
            if not (data := self._socket.recv(_READ_BYTES)):
                raise LinkError("the connection closed")
            self._has_heard = True
            for kind, call, body in self._reader.feed(data):
                if kind == REPLY:
                    reply, future = self._codec.decode(body), self._awaited.pop(call)
                    if not future.done():
                        future.set_result(reply)
        except _WOULD_BLOCK:
            return
        except (OSError, LinkError) as error:
            self.close(f"the connection broke: {error}")

    def notice_end(self) -> None:
        """The loop may not have run since the node went."""
        if not self.closed and not self._awaited:
            self._read()

    def _watch(self) -> None:
        self._has_heard = False
        self._watchdog = self._loop.call_later(self._link.timeout_s, self._check_silence)

    def _check_silence(self) -> None:
        """A node that is at work keeps saying so."""
        self._watchdog = None
        if self._awaited and not self._has_heard:
            self.close("the connection broke: timed out")
        elif self._awaited:
            self._watch()

    def interrupt(self) -> None:
        """From any thread."""
        self._link.interrupt()

    def close(self, reason: str = "the connection closed") -> None:
        """In the loop's thread, or once the loop is closed."""
        if self.closed:
            return
        self.closed = True
        if not self._loop.is_closed():
            self._loop.remove_reader(self._descriptor)
            self._loop.remove_writer(self._descriptor)
            for future in self._awaited.values():
                if not future.done():
                    future.set_exception(LinkError(reason))
        self._awaited.clear()
        self._link.close()
