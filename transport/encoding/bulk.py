"""From many Python objects to blocks, and back. Callers and workers do this, and never a node."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from . import block
from .batch import Batch
from .block import Rows, assemble, flags_of
from .entry import all_with_version, decode_scalars
from .keys import decode_plain_keys

_LEAST_ROWS_PER_SEGMENT, _LEAST_ROWS = 8, 2048  # fewer are not worth blocks, or importing numpy
_LOOSE_WEIGHT_BYTES = 128  # a loose entry is as much work for a node as so many bytes
_DECODED_BYTES = 256 << 10  # at a time, so that the objects are still in the processor's cache


def by_segment(
    keys: list[bytes], contents: list[bytes], version: int, segment_count: int
) -> dict[int, Batch]:
    """Of two entries with one key, the later counts."""
    if len(keys) < max(_LEAST_ROWS, _LEAST_ROWS_PER_SEGMENT * segment_count):
        return Batch(keys, all_with_version(contents, version)).by_segment(segment_count)
    if max(map(len, contents)) + max(map(len, keys)) <= block.MAX_ENTRY_BYTES:
        return _in_blocks(keys, contents, version, segment_count)
    small: dict[bytes, bytes] = {}
    large: dict[bytes, bytes] = {}
    for key, content in dict(zip(keys, contents, strict=True)).items():
        (small if len(key) + len(content) <= block.MAX_ENTRY_BYTES else large)[key] = content
    payloads = all_with_version(list(large.values()), version)
    batches = Batch(list(large), payloads).by_segment(segment_count)
    if small:
        for segment, some in _in_blocks(
            list(small), list(small.values()), version, segment_count
        ).items():
            batches.setdefault(segment, Batch()).blocks = some.blocks
    return batches


def _in_blocks(
    keys: list[bytes], contents: list[bytes], version: int, segment_count: int
) -> dict[int, Batch]:
    import numpy

    count = len(keys)
    digests = numpy.fromiter(map(xxh3_64_intdigest, keys), numpy.uint64, count)
    places = digests % segment_count << 32 | digests >> 32
    order = places.argsort()
    places = places[order]
    if (places[1:] == places[:-1]).any():
        distinct = dict(zip(keys, contents, strict=True))
        if len(distinct) < count:
            return _in_blocks(list(distinct), list(distinct.values()), version, segment_count)
    columns, offsets = [], []
    for items in (keys, contents):
        lengths = numpy.fromiter(map(len, items), numpy.uint32, count)[order]
        offsets.append(numpy.concatenate([[0], lengths.cumsum()]).astype("<u4"))
        columns.append(numpy.fromiter(items, object, count)[order])
    hashes, segments, flags = places.astype("<u4"), places >> 32, flags_of(contents)
    # A block ends with its segment, and at each multiple of a block's limits.
    bytes_before = offsets[0][:-1] + offsets[1][:-1]
    shares = segments, bytes_before // block.MAX_BYTES, numpy.arange(count) // block.MAX_ROWS
    is_edge = numpy.any([share[1:] != share[:-1] for share in shares], axis=0)
    edges = [0, *(numpy.flatnonzero(is_edge) + 1).tolist(), count]
    batches: dict[int, Batch] = {}
    for start, stop in itertools.pairwise(edges):
        numbers = [hashes[start:stop].data, *(each[start : stop + 1].data for each in offsets)]
        pieces = [b"".join(column[start:stop].tolist()) for column in columns]
        batch = batches.setdefault(int(segments[start]), Batch())
        batch.blocks += (assemble(version, stop - start, flags, numbers + pieces),)
    return batches


def in_messages(batches: dict[int, Batch], limit_bytes: int) -> Iterator[dict[int, Batch]]:
    """To be written in this order."""
    message, size = dict[int, Batch](), 0
    for segment, batch in batches.items():
        for part in batch.split(limit_bytes):
            part_size = part.size + _LOOSE_WEIGHT_BYTES * len(part.keys)
            if message and (segment in message or size + part_size > limit_bytes):
                yield message
                message, size = {}, 0
            message[segment] = part
            size += part_size
    if message:
        yield message


class Decoded(NamedTuple):
    keys: Sequence[Any]
    values: list[Any]


def decoded(batch: Batch) -> Iterator[Decoded | Batch]:
    """Scalars come as objects. What would have to be unpickled comes as loose entries."""
    if batch.keys:
        yield batch.loose
    opened = batch.open_blocks()
    for some in _in_groups([rows for rows in opened if rows.has_only_scalars]):
        count, pieces = sum(rows.count for rows in some), [r.pieces(0, r.count) for r in some]
        keys = decode_plain_keys(count, [keys for keys, _ in pieces])
        values = decode_scalars(count, [contents for _, contents in pieces])
        if sum(rows.living for rows in some) < count:
            alive = b"".join(rows.alive or b"\1" * rows.count for rows in some)
            keys, values = (list(itertools.compress(each, alive)) for each in (keys, values))
        yield Decoded(keys, values)
    for some in _in_groups([rows for rows in opened if not rows.has_only_scalars]):
        yield Batch().with_rows(some)


def _in_groups(blocks: list[Rows]) -> Iterator[list[Rows]]:
    group, size = [], 0
    for rows in blocks:
        group.append(rows)
        size += len(rows.data)
        if size >= _DECODED_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
