"""The frames that a link has yet to write. Long ones go in pieces, as the other end takes them."""

import asyncio
from collections import deque
from collections.abc import Callable

from .frames import FRAGMENT, HEADER, PIECE_BYTES

_PIECES_PER_TURN = 8


class Outbox:
    def __init__(self, transport: asyncio.Transport) -> None:
        self.queued_bytes = 0
        self.pieces_written = 0
        self._transport = transport
        self._queue: deque[memoryview] = deque()
        self._waiters: list[tuple[int, Callable[[], None]]] = []
        self._is_paused = self._is_due = self._fragments = False

    def let_urgent_frames_pass(self) -> None:
        self._fragments = True

    def write(self, frame: bytearray, is_urgent: bool) -> None:
        is_its_turn = len(frame) <= PIECE_BYTES and not self._queue and not self._is_paused
        if is_its_turn or (is_urgent and self._fragments):
            self._transport.write(frame)
            return
        self._queue.append(memoryview(frame))
        self.queued_bytes += len(frame)
        if not self._is_due:
            self._go_on()

    def when_down_to(self, queued_bytes: int, callback: Callable[[], None]) -> None:
        """Or when the link has closed."""
        if self.queued_bytes <= queued_bytes:
            callback()
        else:
            self._waiters.append((queued_bytes, callback))

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._go_on_soon()

    def close(self) -> None:
        self._queue.clear()
        self.queued_bytes = 0
        self._tell_waiters()

    def _go_on_soon(self) -> None:
        if self._queue and not self._is_paused and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._go_on)

    def _go_on(self) -> None:
        self._is_due, budget = False, _PIECES_PER_TURN * PIECE_BYTES
        if self._transport.is_closing():
            return
        while self._queue and not self._is_paused and budget > 0:
            piece = self._queue.popleft()
            if len(piece) > PIECE_BYTES:
                self._queue.appendleft(piece[PIECE_BYTES:])
                piece = piece[:PIECE_BYTES]
            self.queued_bytes -= len(piece)
            self.pieces_written += 1
            budget -= len(piece)
            if self._fragments:
                self._transport.writelines([HEADER.pack(len(piece), FRAGMENT, 0), piece])
            else:
                self._transport.write(piece)
        self._go_on_soon()
        self._tell_waiters()

    def _tell_waiters(self) -> None:
        waiters, self._waiters = self._waiters, []
        for queued_bytes, callback in waiters:
            self.when_down_to(queued_bytes, callback)
