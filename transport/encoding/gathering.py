"""Gathers encoded entries, and makes blocks of them for each segment. A node never does this."""

import itertools
from collections.abc import Callable
from typing import Any

from ..host.forks import between_forks
from . import block
from .batch import Batch
from .block import Block, Columns, hashes_of
from .entry import all_with_version
from .keys import grouped, segments_of

LEAST_ROWS = 8  # fewer entries of a segment stay loose
ROWS_WORTH_COLUMNS = 50_000  # for fewer, Python is done before numpy and pyarrow are imported


class Gathering:
    """Of two entries with one key, the later counts."""

    def __init__(self, may_use_columns: Callable[[], bool] = lambda: True) -> None:
        self.size = 0  # in bytes
        self._may_use_columns = may_use_columns
        self._count = 0
        self._keys: list[bytes] = []
        self._contents: list[bytes] = []
        self._columns: Any = None  # a `GatheredColumns`, once there have been many entries

    def __len__(self) -> int:
        return self._count

    def add(self, keys: list[bytes], contents: list[bytes]) -> int:
        """Returns their size."""
        self._count += len(keys)
        if self._columns is None and self._count >= ROWS_WORTH_COLUMNS and self._may_use_columns():
            with between_forks:  # or a child might find the libraries half imported
                from .gathered_columns import GatheredColumns
            self._columns = GatheredColumns()
            if self._keys:
                self._columns.add(self._keys, self._contents)
            self._keys, self._contents = [], []
        if self._columns is not None:
            size = self._columns.add(keys, contents)
        else:
            size = sum(map(len, keys)) + sum(map(len, contents))
            self._keys += keys
            self._contents += contents
        self.size += size
        return size

    def take(self, version: int, segment_count: int) -> dict[int, Batch]:
        is_empty, self._count, self.size = not self._count, 0, 0
        if is_empty:
            return {}
        if self._columns is not None:
            return self._columns.take(version, segment_count)
        entries = dict(zip(self._keys, self._contents, strict=True))
        self._keys, self._contents = [], []
        by_segment = grouped(segments_of(entries, segment_count), list(entries))
        return {segment: _batch(keys, entries, version) for segment, keys in by_segment.items()}


def _batch(keys: list[bytes], entries: dict[bytes, bytes], version: int) -> Batch:
    small = [key for key in keys if len(key) + len(entries[key]) <= block.MAX_ENTRY_BYTES]
    if len(small) < LEAST_ROWS:
        small = []
    loose = list(itertools.filterfalse(set(small).__contains__, keys))
    payloads = all_with_version([entries[key] for key in loose], version)
    return Batch(loose, payloads, None, _blocks(small, [entries[key] for key in small], version))


def _blocks(keys: list[bytes], contents: list[bytes], version: int) -> tuple[Block, ...]:
    if not keys:
        return ()
    if len(keys) == 1 or (
        len(keys) <= block.MAX_ROWS and sum(map(len, contents)) <= block.MAX_BYTES
    ):
        return (block.pack(Columns(hashes_of(keys), keys, contents, [version] * len(keys))),)
    half = len(keys) // 2
    return _blocks(keys[:half], contents[:half], version) + _blocks(
        keys[half:], contents[half:], version
    )
