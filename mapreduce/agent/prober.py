"""A node's end of a worker's `Probe`."""

import asyncio
import contextlib
import os
import socket

import msgspec

from ..messages.status import TaskSample
from ..worker.marks import PROBE_SIGNAL

_ANSWER_S = 0.3


class Prober:
    def __init__(self) -> None:
        self._socket, self.their_end = socket.socketpair()
        self._socket.setblocking(False)
        self._received, self._has_line = b"", asyncio.Event()
        self._is_closed = False
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        self._received += data
        if self._received.endswith(b"\n"):
            self._has_line.set()

    async def sample(self, pid: int) -> TaskSample:
        if self._has_line.is_set():  # an answer that came too late
            self._received = b""
            self._has_line.clear()
        for ask in (lambda: self._socket.send(b"?"), lambda: os.kill(pid, PROBE_SIGNAL)):
            with contextlib.suppress(OSError, msgspec.DecodeError):  # a timeout is one too
                if not self._is_closed:
                    ask()
                    await asyncio.wait_for(self._has_line.wait(), _ANSWER_S)
                    return msgspec.json.decode(self._received.splitlines()[-1], type=TaskSample)
        return TaskSample(component="code that does not let Python run, as a C library's may")

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()
