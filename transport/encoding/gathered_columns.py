"""What a `Gathering` does for many entries, at native speed. Only then is this imported."""

import itertools

import numpy
import pyarrow
from xxhash import xxh3_64_intdigest

from . import block
from .arrays import Numbers, take
from .batch import Batch
from .block import assemble, flags_for
from .entry import PICKLE, WITH_KEY, with_version


class _Column:
    """Items end to end. They are joined as they come, while they are in the processor's cache."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        self._lengths: list[Numbers] = []

    def add(self, items: list[bytes]) -> int:
        self._pieces.append(b"".join(items))
        self._lengths.append(numpy.fromiter(map(len, items), numpy.int64, len(items)))
        return len(self._pieces[-1])

    def finish(self) -> None:
        self.data, self.lengths = b"".join(self._pieces), numpy.concatenate(self._lengths)
        self.offsets = _offsets(self.lengths)
        self._pieces = []

    def item(self, row: int) -> bytes:
        return self.data[self.offsets[row] : self.offsets[row + 1]]

    def in_order(self, order: Numbers) -> tuple[Numbers, memoryview]:
        """The offsets and the bytes."""
        buffers = [None, pyarrow.py_buffer(self.offsets), pyarrow.py_buffer(self.data)]
        items = pyarrow.Array.from_buffers(pyarrow.large_binary(), len(self.lengths), buffers)
        taken = take(items, order)
        return _offsets(self.lengths[order]).astype("<u4"), memoryview(taken.buffers()[2])


def _offsets(lengths: Numbers) -> Numbers:
    return numpy.concatenate([[0], lengths.cumsum()])


class GatheredColumns:
    def __init__(self) -> None:
        self._keys, self._contents = _Column(), _Column()
        self._digests: list[Numbers] = []

    def add(self, keys: list[bytes], contents: list[bytes]) -> int:
        self._digests.append(numpy.fromiter(map(xxh3_64_intdigest, keys), numpy.uint64, len(keys)))
        return self._keys.add(keys) + self._contents.add(contents)

    def take(self, version: int, segment_count: int) -> dict[int, Batch]:
        keys, contents, digests = self._keys, self._contents, numpy.concatenate(self._digests)
        self._keys, self._contents, self._digests = _Column(), _Column(), []
        keys.finish()
        contents.finish()
        places = digests % segment_count << 32 | digests >> 32
        order = _without_replaced(places, keys)
        is_large = (keys.lengths + contents.lengths)[order] > block.MAX_ENTRY_BYTES
        small = order[~is_large]
        batches = _in_blocks(keys, contents, small, places[small], version) if len(small) else {}
        for row in order[is_large].tolist():
            batch = batches.setdefault(int(places[row] >> 32), Batch())
            batch.keys.append(keys.item(row))
            batch.payloads.append(with_version(contents.item(row), version))
        return batches


def _without_replaced(places: Numbers, keys: _Column) -> Numbers:
    """The rows in the order of their places, but only the last of each key."""
    order = places.argsort()
    in_order = places[order]
    twins = numpy.flatnonzero(in_order[1:] == in_order[:-1])
    if not len(twins):
        return order
    suspects = numpy.union1d(order[twins], order[twins + 1])
    last_rows = {keys.item(row): row for row in suspects.tolist()}
    counts = numpy.ones(len(order), bool)
    counts[suspects] = False
    counts[list(last_rows.values())] = True
    return order[counts[order]]


def _in_blocks(
    keys: _Column, contents: _Column, order: Numbers, places: Numbers, version: int
) -> dict[int, Batch]:
    key_offsets, key_bytes = keys.in_order(order)
    content_offsets, content_bytes = contents.in_order(order)
    marks = numpy.frombuffer(content_bytes, numpy.uint8)[content_offsets[:-1]]
    flags = flags_for({mark for mark in (PICKLE, WITH_KEY) if mark in marks})
    hashes, segments = places.astype("<u4"), places >> 32
    # A block ends with its segment, and at each multiple of a block's limits.
    bytes_before = key_offsets[:-1] + content_offsets[:-1]
    shares = segments, bytes_before // block.MAX_BYTES, numpy.arange(len(order)) // block.MAX_ROWS
    is_edge = numpy.any([share[1:] != share[:-1] for share in shares], axis=0)
    batches: dict[int, Batch] = {}
    for start, stop in itertools.pairwise(
        [0, *(numpy.flatnonzero(is_edge) + 1).tolist(), len(order)]
    ):
        columns = [
            hashes[start:stop].data,
            key_offsets[start : stop + 1].data,
            content_offsets[start : stop + 1].data,
            key_bytes[key_offsets[start] : key_offsets[stop]],
            content_bytes[content_offsets[start] : content_offsets[stop]],
        ]
        batch = batches.setdefault(int(segments[start]), Batch())
        batch.blocks += (assemble(version, stop - start, flags, columns),)
    return batches
