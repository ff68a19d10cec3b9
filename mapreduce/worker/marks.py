"""A page that a worker shares with its node, so that the node can tell what it died on."""

import mmap
import signal
import struct
from typing import Any

from xxhash import xxh3_128_digest

from ...transport.errors import printable

PAGE_BYTES = 4096
# The probe's thread cannot answer while C code holds the GIL. Some, as in `re`, looks for signals.
PROBE_SIGNAL = signal.SIGURG
_MARK = struct.Struct("16s255p")


def show_key(key: Any) -> str:
    try:
        text = repr(key)
    except ValueError:  # an int too long to print
        text = f"<{type(key).__name__}>"
    return printable(text if len(text) <= 200 else text[:200] + "...")


class Marks:
    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, PAGE_BYTES)

    def set(self, key: Any, encoded_key: bytes) -> bytes:
        mark = xxh3_128_digest(encoded_key)
        _MARK.pack_into(self._page, 0, mark, show_key(key).encode())
        return mark

    def clear(self) -> None:
        _MARK.pack_into(self._page, 0, b"", b"")

    def close(self) -> None:
        self._page.close()

    def read(self) -> tuple[bytes, str] | tuple[None, None]:
        mark, key = _MARK.unpack_from(self._page)
        return (mark, key.decode(errors="ignore")) if key else (None, None)
