"""One stream connection in a node: notices, and requests with replies, in both directions."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, cast

from ..errors import GridError, LinkError
from ..host.rare_warnings import warn_rarely
from .blocking import widen
from .frames import (
    CANCEL,
    KEEPALIVE,
    NOTICE,
    PIECE_BYTES,
    REPLY,
    REQUEST,
    Codec,
    Failure,
    Frame,
    FrameReader,
    Message,
    frame,
)
from .outbox import Outbox

log = logging.getLogger("gridnode")

MAX_UNSENT_BYTES = 1 << 30
_TURN_S = 0.002
_DRAINED_BYTES = 8 << 20
MAX_OPEN_CALLS = 10_000

# The call's number is zero for a notice, which gets no reply.
Handler = Callable[["Link", int, Message], None]


def too_many_calls() -> Failure:
    return Failure("LimitError", f"more than {MAX_OPEN_CALLS} open requests")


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
        self._reads = 0
        self._on_long_request: Callable[[Link, int], None] | None = None
        self._has_asked = self._is_held = False  # for the long request that is arriving
        self._arrived: deque[Frame] = deque()
        self._is_giving_way = False

    def hand_to(self, handler: Handler) -> None:
        """It gets all later notices and requests."""
        self._handler = handler

    def when_closed(self, callback: Callable[[], None]) -> None:
        self._on_close.append(callback)

    def hold_long_requests(self, on_long_request: Callable[["Link", int], None]) -> None:
        """It is told the length of each, of which no more is read until `go_on_reading`."""
        self._on_long_request = on_long_request

    def go_on_reading(self) -> None:
        self._is_held = False
        self._set_reading()

    @property
    def progress(self) -> int:
        """It grows while long frames move in either direction."""
        return self._reads + self.outbox.pieces_written

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.outbox = Outbox(self.transport)
        widen(transport.get_extra_info("socket"))

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self.outbox.close()
        for future in self._awaited.values():
            if not future.done():
                future.set_exception(LinkError("the connection closed"))
        for task in self._serving.values():
            task.cancel()
        while self._on_close:
            self._on_close.pop()()

    def pause_writing(self) -> None:
        self.outbox.pause()

    def resume_writing(self) -> None:
        self.outbox.resume()

    def data_received(self, data: bytes) -> None:
        self._reads += 1
        try:
            self._arrived += self._reader.feed(data)
        except LinkError as error:
            self._refuse(error)
        if not self._is_giving_way:
            self._take_turn()

    def _take_turn(self) -> None:
        arrived, until = self._arrived, time.perf_counter() + _TURN_S
        try:
            while arrived and not self.closed:
                self._has_asked = False
                self._dispatch(*arrived.popleft())
                if time.perf_counter() > until:  # the loop would read on and on from a busy link
                    self._is_giving_way = True
                    self._set_reading()
                    asyncio.get_running_loop().call_soon(self._come_back)
                    return
        except LinkError as error:
            self._refuse(error)
        if self._reader.begun and self._on_long_request and not self._has_asked:
            kind, length = self._reader.begun
            if kind == REQUEST and length > PIECE_BYTES and not self.closed:
                self._has_asked = self._is_held = True
                self._set_reading()
                self._on_long_request(self, length)

    def _come_back(self) -> None:
        self._is_giving_way = False
        self._take_turn()
        self._set_reading()

    def _set_reading(self) -> None:
        if self.closed or self.transport.is_closing():
            return
        if self._is_giving_way or self._is_held:
            self.transport.pause_reading()
        else:
            self.transport.resume_reading()

    def _refuse(self, error: LinkError) -> None:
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

    def write(self, kind: int, call: int, message: Message | None, is_urgent: bool = False) -> None:
        if self.closed or self.transport.is_closing():
            return
        if self.outbox.queued_bytes + self.transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            log.warning("closing a link whose other end has stopped reading")
            self.abort()
            return
        self.outbox.write(frame(kind, call, message), is_urgent)

    @property
    def is_serving(self) -> bool:
        return bool(self._serving)

    def notify(self, message: Message, is_urgent: bool = False) -> None:
        """An urgent one may pass those that wait to be written."""
        self.write(NOTICE, 0, message, is_urgent)

    def reply(self, call: int, message: Message) -> None:
        self.write(REPLY, call, message)

    async def drain(self) -> None:
        has_room = asyncio.Event()
        self.outbox.when_down_to(_DRAINED_BYTES, has_room.set)
        await has_room.wait()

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
            self.reply(call, too_many_calls())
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
