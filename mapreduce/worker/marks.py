"""A page that a worker shares with its node, so that the node can tell what it died on."""

import mmap
import signal
import struct
from typing import Any

import msgspec

from ...transport.errors import printable
from ..messages.tasks import Mark

PAGE_BYTES = 32 << 10  # room for the longest path, and a key
# The probe's thread cannot answer while C code holds the GIL. Some, as in `re`, looks for signals.
PROBE_SIGNAL = signal.SIGURG
_LENGTH = struct.Struct("I")


def show_key(key: Any) -> str:
    try:
        text = repr(key)
    except ValueError:  # an int too long to print
        text = f"<{type(key).__name__}>"
    return printable(text if len(text) <= 200 else text[:200] + "...")


class Marks:
    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, PAGE_BYTES)

    def set(self, mark: Mark) -> None:
        # The length comes last, as the worker may be killed at any moment.
        if _LENGTH.size + len(data := msgspec.msgpack.encode(mark)) <= PAGE_BYTES:
            self._page[_LENGTH.size : _LENGTH.size + len(data)] = data
            _LENGTH.pack_into(self._page, 0, len(data))

    def clear(self) -> None:
        _LENGTH.pack_into(self._page, 0, 0)

    def close(self) -> None:
        self._page.close()

    def read(self) -> Mark | None:
        [length] = _LENGTH.unpack_from(self._page)
        try:
            return msgspec.msgpack.decode(self._page[_LENGTH.size :][:length], type=Mark)
        except ValueError:  # there is none, or a process that it has forked wrote too
            return None
