"""One stream connection in a node: notices, and requests with replies, in both directions."""

import asyncio
import itertools
import logging
from collections.abc import Callable, Coroutine
from typing import Any, cast

from ..errors import GridError, LinkError
from ..host.rare_warnings import warn_rarely
from .frames import (
    CANCEL,
    KEEPALIVE,
    NOTICE,
    REPLY,
    REQUEST,
    Codec,
    Failure,
    FrameReader,
    Message,
    frame,
)

log = logging.getLogger("gridnode")

MAX_UNSENT_BYTES = 1 << 30
MAX_OPEN_CALLS = 10_000

# The call's number is zero for a notice, which gets no reply.
Handler = Callable[["Link", int, Message], None]


class Link(asyncio.Protocol):
    def __init__(self, codec: Codec, handler: Handler) -> None:
        self._handler = handler
        self._on_close: list[Callable[[], None]] = []
        self.closed = False
        self._codec = codec
        self._reader = FrameReader()
        self._numbers = itertools.count()
        self._awaited: dict[int, asyncio.Future[Message]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._writable = asyncio.Event()
        self._writable.set()

    def hand_to(self, handler: Handler) -> None:
        """It gets all later notices and requests."""
        self._handler = handler

    def when_closed(self, callback: Callable[[], None]) -> None:
        self._on_close.append(callback)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._writable.set()
        for future in self._awaited.values():
            if not future.done():
                future.set_exception(LinkError("the connection closed"))
        for task in self._serving.values():
            task.cancel()
        while self._on_close:
            self._on_close.pop()()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        try:
            for kind, call, body in self._reader.feed(data):
                if self.closed:
                    return
                self._dispatch(kind, call, body)
        except LinkError as error:
            warn_rarely("malformed", f"closing a link: {error}")
            self.abort()

    def _dispatch(self, kind: int, call: int, body: memoryview) -> None:
        if kind in (NOTICE, REQUEST):
            self._handler(self, call, self._codec.decode(body))
        elif kind == REPLY:
            future = self._awaited.get(call)
            if future is not None and not future.done():
                future.set_result(self._codec.decode(body))
        elif kind == CANCEL:
            if call in self._serving:
                self._serving[call].cancel()
        elif kind != KEEPALIVE:
            raise LinkError(f"a frame of unknown kind {kind} came")

    def write(self, kind: int, call: int, message: Message | None) -> None:
        if self.closed or self.transport.is_closing():
            return
        if self.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            log.warning("closing a link whose other end has stopped reading")
            self.abort()
            return
        self.transport.write(frame(kind, call, message))

    @property
    def is_serving(self) -> bool:
        return bool(self._serving)

    def notify(self, message: Message) -> None:
        self.write(NOTICE, 0, message)

    def reply(self, call: int, message: Message) -> None:
        self.write(REPLY, call, message)

    async def drain(self) -> None:
        await self._writable.wait()

    async def request(self, message: Message) -> Message:
        """The reply, which may be a `Failure`. Cancelling this cancels the other side's work."""
        if self.closed:
            raise LinkError("the connection closed")
        call = next(self._numbers) % 0xFFFF_FFFF + 1
        future = self._awaited[call] = asyncio.get_running_loop().create_future()
        try:
            self.write(REQUEST, call, message)
            return await future
        except asyncio.CancelledError:
            self.write(CANCEL, call, None)
            raise
        finally:
            del self._awaited[call]

    def serve(self, call: int, work: Coroutine[Any, Any, Message]) -> None:
        """Reply with what `work` returns or raises. The work ends when the link does."""
        if len(self._serving) >= MAX_OPEN_CALLS:
            work.close()
            self.reply(call, Failure("LimitError", f"more than {MAX_OPEN_CALLS} open requests"))
            return

        def finished(task: asyncio.Task[None]) -> None:
            work.close()  # in case it was cancelled before its first step
            if self._serving.get(call) is task:  # the next request may have its number already
                del self._serving[call]

        self._serving[call] = asyncio.create_task(self._answer(call, work))
        self._serving[call].add_done_callback(finished)

    async def _answer(self, call: int, work: Coroutine[Any, Any, Message]) -> None:
        try:
            self.reply(call, await work)
        except GridError as error:
            self.reply(call, Failure.of(error))
        except Exception as error:
            log.exception("a request failed unexpectedly")
            self.reply(call, Failure.of(error))

    def abort(self) -> None:
        self.closed = True
        self.transport.abort()
