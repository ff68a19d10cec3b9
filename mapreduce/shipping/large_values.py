"""Tells whether a value that is too large to travel is in a worker as it is in its caller."""

import array
import contextlib
import pickle
import sys
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128

from ...transport.encoding.values import PROTOCOL
from ...transport.host.lazy_names import is_instance

_MOST_BESIDE_ARRAYS = 1 << 20  # bytes; to pickle many objects for each job would take too long


def digest_of_large(value: Any) -> str | None:
    """Of the arrays in it. None if it is not mostly such."""
    digest, found = xxh3_128(), False
    for buffer in _buffers(value):
        digest.update(buffer)
        found = True
    return digest.hexdigest() if found else None


class _SmallFile:
    size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > _MOST_BESIDE_ARRAYS:
            raise pickle.PicklingError


def _buffers(value: Any) -> Iterator[Any]:
    if type(value) in (bytes, bytearray, array.array):
        yield value
    elif is_instance(value, "pandas", "DataFrame", "Series"):
        table = sys.modules["pandas"].DataFrame(value)
        yield ascii([table.shape, list(table.columns), list(table.index[:2])]).encode()
        for column in (table.index, *(column.values for _, column in table.items())):
            yield from _buffers(column)
    elif is_instance(value, "numpy", "ndarray"):
        # Read-only, a file's cannot have changed, and may be far larger than memory.
        if not value.dtype.hasobject and getattr(value, "mode", None) != "r":
            yield ascii([value.shape, value.dtype]).encode()
            yield sys.modules["numpy"].asarray(value).ravel("K").view("u1")
            yield from _buffers(value.mask) if hasattr(value, "mask") else ()
    else:
        buffers: list[pickle.PickleBuffer] = []
        with contextlib.suppress(Exception):
            pickle.dump(value, _SmallFile(), PROTOCOL, buffer_callback=buffers.append)
            # The gaps between the fields of a record hold anything.
            yield from [each.raw() for each in buffers if "T{" not in memoryview(each).format]
