"""Counts keys. Most words are short enough to be one number, and numbers sort very quickly."""

from collections.abc import Iterator

import numpy
import pyarrow

from ....transport.encoding import arrays
from ....transport.encoding.arrays import Array, Numbers, call, take, to_numbers

_SHORT_BYTES = 7  # the eighth holds the length
_MASKS = numpy.array([256**length - 1 for length in range(_SHORT_BYTES + 1)], numpy.uint64)


class KeyCounter:
    """For keys of one type."""

    def __init__(self, kind: pyarrow.DataType) -> None:
        self._kind = kind
        self._short: list[Numbers] = []
        self._others: list[Array] = []

    def add(self, keys: Array) -> int:
        """Returns the bytes that it takes to hold and count them."""
        size = 0
        if not arrays.is_whole(keys):
            offsets, data = arrays.offsets_and_bytes(keys)
            lengths = numpy.diff(offsets)
            is_short = lengths <= _SHORT_BYTES
            short = numpy.flatnonzero(is_short)
            padded = data.tobytes() + bytes(8)
            eights = numpy.ndarray(len(data) + 1, "<u8", padded, strides=(1,))
            lengths = lengths.take(short).astype(numpy.uint64)
            self._short.append(
                eights[offsets.take(short)] & _MASKS.take(lengths.view("i8")) | lengths << 56
            )
            keys, size = take(keys, numpy.flatnonzero(~is_short)), 16 * len(short)
        self._others.append(keys)
        return size + arrays.size_of(keys)

    def counts(self) -> Iterator[tuple[Array, Numbers]]:
        """Distinct keys, and how often each has come."""
        counted = call("value_counts", pyarrow.chunked_array(self._others))
        if len(counted):
            yield counted.field(0), to_numbers(counted.field(1))
        if not any(map(len, self._short)):
            return
        numbers = numpy.concatenate(self._short)
        numbers.sort()
        firsts = numpy.flatnonzero(numpy.concatenate([[True], numbers[1:] != numbers[:-1]]))
        eights = numbers[firsts].view(numpy.uint8).reshape(-1, 8)
        data = eights[numpy.arange(8, dtype=numpy.uint8) < eights[:, 7:]]
        keys = arrays.from_ends(eights[:, 7].cumsum(), data, self._kind)
        yield keys, numpy.diff(firsts, append=len(numbers))
