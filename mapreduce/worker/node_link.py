"""A worker's link to its node."""

import os
import socket
import threading
from collections import deque
from collections.abc import Callable

from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import REPLY, REQUEST, Codec, Message


class NodeLink:
    """Users' threads may read caches, so requests take turns. A fork gets a link of its own."""

    def __init__(self, descriptor: int, door: int, codec: Codec) -> None:
        for each in (descriptor, door):
            os.set_inheritable(each, False)
        self.link = BlockingLink(socket.socket(fileno=descriptor), codec)
        self._door, self._codec = socket.socket(fileno=door), codec
        self._turn = threading.Lock()
        self._put_off: deque[tuple[int, Message]] = deque()
        self._is_inherited = False
        os.register_at_fork(after_in_child=self._on_fork)

    def _on_fork(self) -> None:
        self._turn, self._is_inherited = threading.Lock(), True

    def _connect(self) -> None:
        ours, theirs = socket.socketpair()
        ours.settimeout(None)  # whatever default users' code has set
        with theirs:
            socket.send_fds(self._door, [b"."], [theirs.fileno()])
        self.link, self._is_inherited = BlockingLink(ours, self._codec), False

    def next_order(self) -> tuple[int, Message]:
        with self._turn:
            while not self._put_off:
                self._read()
            return self._put_off.popleft()

    def ask(self, message: Message, on_partial: Callable[[Message], None] | None = None) -> Message:
        with self._turn:
            if self._is_inherited:
                self._connect()
            self.link.write(REQUEST, 1, message)
            while True:
                kind, answer = self._read()
                if kind == REPLY:
                    return answer
                if kind != REQUEST and on_partial:
                    on_partial(answer)

    def _read(self) -> tuple[int, Message]:
        kind, call, message = self.link.read()
        if kind == REQUEST:
            self._put_off.append((call, message))
        return kind, message
