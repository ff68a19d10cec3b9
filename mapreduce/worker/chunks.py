"""Keys with their values, cut into pickles of about a given size.

A chunk is three columns: keys, how many values each has (None: one each), and the values. Columns
pickle faster than pairs, and can be cut anywhere, even within one key's values.
"""

import bisect
import io
import itertools
import operator
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...transport.encoding.entry import check_size
from ...transport.encoding.values import ATOMS, PROTOCOL, dump_value, load_value

ARROW_MARK = b"Arrow..."  # begins a chunk of the fast path, and keeps its buffers aligned
_MAX_VALUES = 1 << 16

Columns = tuple[Sequence[Any], Sequence[int] | None, list[Any]]


def _dump(columns: Columns, is_flat: bool) -> bytes:
    keys, _, values = columns
    is_flat = is_flat or ATOMS.issuperset(map(type, values))
    if not (is_flat and ATOMS.issuperset(map(type, keys))):
        return dump_value(columns)
    file = io.BytesIO()
    pickler = pickle.Pickler(file, PROTOCOL)
    pickler.fast = True  # there are no cycles, and the memo is most of the cost
    pickler.dump(columns)
    return file.getvalue()


def load_chunk(data: bytes) -> Columns:
    return load_value(data)


def groups_of(columns: Columns) -> Iterator[tuple[Any, list[Any]]]:
    keys, counts, values = columns
    if counts is None:
        return zip(keys, map(list, zip(values)), strict=True)
    return zip(keys, _lists(counts, values), strict=True)


def _lists(counts: Sequence[int], values: list[Any]) -> Iterator[Any]:
    ends = list(itertools.accumulate(counts))
    return map(operator.getitem, itertools.repeat(values), map(slice, [0, *ends], ends))


def iterators_of(columns: Columns) -> Iterator[tuple[Any, Iterator[Any]]]:
    keys, counts, values = columns
    if counts is None:
        return zip(keys, map(iter, zip(values)), strict=True)
    return zip(keys, map(iter, _lists(counts, values)), strict=True)


class Chunker:
    """Learns from each chunk how many values make up the size."""

    def __init__(self, target_bytes: int) -> None:
        self._target_bytes = target_bytes
        self.values_per_chunk = 1
        self.is_flat = False  # a promise that the values are atoms or lists of atoms

    def cut(
        self, keys: Sequence[Any], counts: Iterable[int] | None, values: Iterable[Any]
    ) -> Iterator[bytes]:
        ends = None if counts is None else list(itertools.accumulate(counts))
        remaining, start = iter(values), 0
        while some := list(itertools.islice(remaining, self.values_per_chunk)):
            yield from self._pack(keys, ends, start, some)
            start += len(some)

    def _pack(
        self, keys: Sequence[Any], ends: list[int] | None, start: int, values: list[Any]
    ) -> Iterator[bytes]:
        stop = start + len(values)
        if ends is None:
            some_keys, counts = keys[start:stop], None
        else:
            first, last = bisect.bisect_right(ends, start), bisect.bisect_left(ends, stop)
            edges = [start, *ends[first:last], stop]
            some_keys, counts = keys[first : last + 1], list(map(operator.sub, edges[1:], edges))
        data = _dump((some_keys, counts, values), self.is_flat)
        if len(data) > 4 * self._target_bytes and len(values) > 1:
            half = len(values) // 2
            del data
            yield from self._pack(keys, ends, start, values[:half])
            yield from self._pack(keys, ends, start + half, values[half:])
            return
        check_size(data)
        fitting = len(values) * self._target_bytes // len(data)
        self.values_per_chunk = max(1, min(fitting, 8 * self.values_per_chunk, _MAX_VALUES))
        yield data
