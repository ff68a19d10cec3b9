"""Cuts one segment's entries by ranges of their hashes.

All writes of a key then lie in one page. And a hash names a place in the segment on every owner,
however each has laid out its blocks.
"""

import math
from collections.abc import Iterator

from .batch import Batch
from .block import HASH_END, Rows, hashes_of
from .entry import without_value

MAX_LOOSE_ENTRIES = 25_000


def page_of(batch: Batch, start: int, limit_bytes: int) -> tuple[Batch, int]:
    """About so many bytes, from that hash on. Also where the next begins, or `HASH_END`."""
    pages = math.ceil(max(batch.size / limit_bytes, len(batch.keys) / MAX_LOOSE_ENTRIES))
    if pages <= 1 and not start:
        return batch, HASH_END
    stop = min(start + math.ceil(HASH_END / max(pages, 1)), HASH_END)
    hashes = hashes_of(batch.keys)
    within = [index for index, each in enumerate(hashes) if start <= each < stop]
    size = 0
    for index in sorted(within, key=hashes.__getitem__):  # large values do not spread evenly
        size += len(batch.keys[index]) + len(batch.payloads[index])
        if size > limit_bytes:
            stop = hashes[index] + 1
            break
    page = batch.loose.take(index for index in within if hashes[index] < stop)
    runs = [(rows, *rows.between(start, stop)) for rows in map(Rows, batch.blocks)]
    page.blocks = tuple(rows.cut(first, last) for rows, first, last in runs if first < last)
    page.is_resolved = batch.is_resolved
    return page, stop


def pages_of(batch: Batch, limit_bytes: int) -> Iterator[tuple[Batch, bool]]:
    """Each with whether it is the last."""
    start = 0
    while start < HASH_END:
        page, start = page_of(batch, start, limit_bytes)
        yield page, start == HASH_END


def without_values(batch: Batch) -> Batch:
    opened = list(map(Rows, batch.blocks))
    if any(rows.has_pickled_keys for rows in opened):
        batch, opened = batch.unpacked(), []
    payloads = list(map(without_value, batch.payloads))
    blocks = tuple(rows.without_values() for rows in opened)
    return Batch(batch.keys, payloads, batch.expiries, blocks, batch.is_resolved)
