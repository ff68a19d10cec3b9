"""Tells whether an array that is too large to travel is in a worker as it is in its caller."""

import array
import sys
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128


def digest_of_large(value: Any) -> str | None:
    """Of an array, of bytes, or of a DataFrame's numbers. None for anything else."""
    digest, found = xxh3_128(), False
    for buffer in _buffers(value):
        digest.update(buffer)
        found = True
    return digest.hexdigest() if found else None


def _buffers(value: Any) -> Iterator[Any]:
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    if type(value) in (bytes, bytearray, array.array):
        yield value
    elif pandas and isinstance(value, pandas.DataFrame | pandas.Series):
        table = pandas.DataFrame(value)
        yield ascii([table.shape, list(table.columns)]).encode()
        for _, column in table.items():
            yield from _buffers(column.values)
    elif numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
        if getattr(value, "mode", None) == "r":  # a file's, which may be far larger than memory
            return
        yield ascii([value.shape, value.dtype]).encode()
        yield value.ravel("K").view("u1")
