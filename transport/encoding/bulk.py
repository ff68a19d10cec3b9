"""Batches on their way from and to callers and workers: in messages, and as Python objects."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .batch import Batch
from .block import Rows
from .entry import decode_scalars
from .keys import decode_plain_keys

_LOOSE_WEIGHT_BYTES = 384  # a loose entry is as much work for a node as so many bytes
_DECODED_BYTES = 256 << 10  # at a time, so that the objects are still in the processor's cache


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
