"""Many entries of one segment in a single immutable, checksummed bytes object.

After the header come the columns: the keys' hashes in rising order, where each key and each content
begins, the versions unless all share one, the keys, and the contents. An offset counts from the
first of its column, so any run of rows can be cut out by copying alone. Numbers are little-endian.
"""

import itertools
import operator
import struct
from array import array
from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from ..errors import DamagedDataError
from .entry import NO_VALUE, PICKLE, VERSION_BYTES, WITH_KEY, marks_of, with_version

HASH_END = 1 << 32
# Work on one block is one step of a node's loop. Larger entries gain nothing from being in one.
MAX_ROWS, MAX_BYTES, MAX_ENTRY_BYTES = 4096, 1 << 20, 16 << 10

_CHECKSUM = struct.Struct("<Q")
_HEADER = struct.Struct("<QIBxxx")  # the shared version or zero, the number of rows, and flags
_HASHES_AT = _CHECKSUM.size + _HEADER.size
_OFFSET, _TWO_OFFSETS = struct.Struct("<I"), struct.Struct("<II")
_HAS_PICKLES, _HAS_KEYS = 1, 2
_ROW_BYTES = 12  # a hash and two offsets

Piece = bytes | memoryview


class Block(Struct, frozen=True, array_like=True, gc=False):
    data: bytes
    alive: bytes | None = None  # a zero for each row that no longer counts; None if all do

    def __len__(self) -> int:
        if self.alive is None:
            return _HEADER.unpack_from(self.data, _CHECKSUM.size)[1]
        return self.alive.count(1)


class Columns(NamedTuple):
    hashes: Sequence[int]
    keys: Sequence[bytes]
    contents: Sequence[bytes]
    versions: Sequence[int]


def hash_of(key: bytes) -> int:
    """The half of the digest that has the least bearing on the key's segment."""
    return xxh3_64_intdigest(key) >> 32


def hashes_of(keys: Iterable[bytes]) -> list[int]:
    return [digest >> 32 for digest in map(xxh3_64_intdigest, keys)]


def flags_for(marks: set[int]) -> int:
    return _HAS_PICKLES * (PICKLE in marks) | _HAS_KEYS * (WITH_KEY in marks)


def assemble(version: int, rows: int, flags: int, columns: Iterable[Piece]) -> Block:
    body = b"".join([_HEADER.pack(version, rows, flags), *columns])
    return Block(_CHECKSUM.pack(xxh3_64_intdigest(body)) + body)


def checksum_of(data: bytes) -> int:
    """As the block states it."""
    return int.from_bytes(data[: _CHECKSUM.size], "little")


def check(block: Block) -> None:
    data = block.data
    digest = xxh3_64_intdigest(memoryview(data)[_CHECKSUM.size :])
    if data[: _CHECKSUM.size] != _CHECKSUM.pack(digest):
        raise DamagedDataError("a block of entries fails its checksum; is a host's memory faulty?")


def pack(columns: Columns) -> Block:
    """In any order, but no key twice."""
    order = sorted(range(len(columns.hashes)), key=columns.hashes.__getitem__)
    in_order = Columns._make(list(map(each.__getitem__, order)) for each in columns)
    hashes, keys, contents, versions = in_order
    shared = versions[0] if versions.count(versions[0]) == len(versions) else 0
    numbers = [array("I", hashes), _offsets(keys), _offsets(contents)]
    numbers += [] if shared else [array("Q", versions)]
    pieces = [*map(memoryview, numbers), *keys, *contents]
    return assemble(shared, len(order), flags_for(marks_of(contents)), pieces)


def _offsets(items: Sequence[bytes]) -> "array[int]":
    return array("I", itertools.accumulate(map(len, items), initial=0))


class Rows:
    """An open block. Its bytes never change, but its rows die as their keys are written anew."""

    __slots__ = (
        *("_alive", "_contents_at", "_flags", "_keys_at", "count", "data"),
        *("dead_bytes", "hashes", "high", "is_resolved", "living", "low", "shared_version", "size"),
    )

    def __init__(self, block: Block) -> None:
        data = block.data
        self.shared_version, self.count, self._flags = _HEADER.unpack_from(data, _CHECKSUM.size)
        count = self.count
        self._take_in(data)
        self.size, self.low, self.high = len(data), self.hashes[0], self.hashes[-1]
        keys_at = self._versions_at + (0 if self.shared_version else VERSION_BYTES * count)
        # Each less its column's first offset, so that adding a row's offset finds the row.
        self._keys_at = keys_at - self._offset(0, 0)
        self._contents_at = self._keys_at + self._offset(0, count) - self._offset(1, 0)
        self._alive = None if block.alive is None else bytearray(block.alive)
        self.living = len(block)
        self.dead_bytes = len(data) * (count - self.living) // count  # exact for later deaths
        self.is_resolved = False  # it shares no living key with another block that is

    def _take_in(self, data: bytes) -> None:
        self.data = data
        self.hashes = memoryview(data)[_HASHES_AT : _HASHES_AT + 4 * self.count].cast("I")

    @property
    def search_cost(self) -> int:
        """As a number of searches."""
        return 1

    @property
    def has_only_scalars(self) -> bool:
        return not self._flags

    @property
    def has_pickled_keys(self) -> bool:
        return bool(self._flags & _HAS_KEYS)

    @property
    def alive(self) -> bytes | None:
        return None if self._alive is None else bytes(self._alive)

    @property
    def _versions_at(self) -> int:
        return _HASHES_AT + _ROW_BYTES * self.count + 8

    def _offsets_at(self, column: int) -> int:
        """Column 0 is of the keys, and 1 of the contents."""
        return _HASHES_AT + 4 * self.count + 4 * column * (self.count + 1)

    def _offset(self, column: int, row: int) -> int:
        return _OFFSET.unpack_from(self.data, self._offsets_at(column) + 4 * row)[0]

    def _offset_column(self, column: int, start: int, stop: int) -> memoryview:
        at = self._offsets_at(column)
        return memoryview(self.data)[at + 4 * start : at + 4 * stop + 4]

    def _version_column(self, start: int, stop: int) -> memoryview:
        at, width = self._versions_at, 0 if self.shared_version else VERSION_BYTES
        return memoryview(self.data)[at + width * start : at + width * stop]

    # Single rows

    def key(self, row: int) -> bytes:
        start, stop = _TWO_OFFSETS.unpack_from(self.data, _HASHES_AT + 4 * (self.count + row))
        return self.data[self._keys_at + start : self._keys_at + stop]

    def payload(self, row: int) -> bytes:
        data, at = self.data, self._contents_at
        start, stop = _TWO_OFFSETS.unpack_from(data, _HASHES_AT + 4 * (2 * self.count + 1 + row))
        if self.shared_version:
            return with_version(data[at + start : at + stop], self.shared_version)
        version_at = self._versions_at + VERSION_BYTES * row
        return data[version_at : version_at + VERSION_BYTES] + data[at + start : at + stop]

    def living_with(self, key_hash: int) -> list[int]:
        hashes, alive, rows = self.hashes, self._alive, []
        row = bisect_left(hashes, key_hash)
        while row < self.count and hashes[row] == key_hash:
            if alive is None or alive[row]:
                rows.append(row)
            row += 1
        return rows

    def living_among(self, key_hashes: set[int]) -> list[int]:
        if 16 * len(key_hashes) > self.count:  # a pass over the column beats so many searches
            key_hashes = key_hashes.intersection(self.hashes)
        return [row for key_hash in key_hashes for row in self.living_with(key_hash)]

    def kill(self, row: int) -> None:
        if self._alive is None:
            self._alive = bytearray(b"\1") * self.count
        assert self._alive[row]
        self._alive[row] = 0
        self.living -= 1
        size = _ROW_BYTES
        for column in (0, 1):
            start, stop = _TWO_OFFSETS.unpack_from(self.data, self._offsets_at(column) + 4 * row)
            size += stop - start
        self.dead_bytes = min(self.dead_bytes + size, self.size)

    # Runs of rows

    def between(self, low: int, high: int) -> tuple[int, int]:
        """The rows whose hashes are at least `low`, and below `high`."""
        return bisect_left(self.hashes, low), bisect_left(self.hashes, high)

    def pieces(self, start: int, stop: int) -> tuple[memoryview, memoryview]:
        """The keys end to end, and the contents, of dead rows too."""
        data, keys_at, contents_at = memoryview(self.data), self._keys_at, self._contents_at
        keys = data[keys_at + self._offset(0, start) : keys_at + self._offset(0, stop)]
        contents = data[contents_at + self._offset(1, start) : contents_at + self._offset(1, stop)]
        return keys, contents

    def _items(self, column: int, start: int, stop: int) -> Iterable[bytes]:
        at = self._contents_at if column else self._keys_at
        edges = list(map(at.__add__, self._offset_column(column, start, stop).cast("I")))
        return map(self.data.__getitem__, map(slice, edges, edges[1:]))

    def keys(self) -> list[bytes]:
        """Of the living rows."""
        keys = self._items(0, 0, self.count)
        return list(keys if self._alive is None else itertools.compress(keys, self._alive))

    def columns(self, start: int, stop: int) -> Columns:
        """Of the living rows."""
        versions: Iterable[int] = itertools.repeat(self.shared_version, stop - start)
        if not self.shared_version:
            versions = self._version_column(start, stop).cast("Q")
        keys, contents = self._items(0, start, stop), self._items(1, start, stop)
        columns = self.hashes[start:stop], keys, contents, versions
        if self._alive is not None:
            columns = [itertools.compress(each, self._alive[start:stop]) for each in columns]
        return Columns._make(map(list, columns))

    def kill_run(self, start: int, stop: int) -> None:
        if self._alive is None:
            self._alive = bytearray(b"\1") * self.count
        dying = self._alive.count(1, start, stop)
        if dying:
            self.dead_bytes += (self.size - self.dead_bytes) * dying // self.living
            self._alive[start:stop] = bytes(stop - start)
            self.living -= dying

    def cut(self, start: int, stop: int) -> Block:
        alive = self.alive and self.alive[start:stop]
        if (start, stop) == (0, self.count):
            return Block(self.data, alive)
        check(Block(self.data))  # or the new checksum would vouch for any damage
        offsets = (self._offset_column(column, start, stop) for column in (0, 1))
        columns = self.hashes[start:stop], *offsets, self._version_column(start, stop)
        block = assemble(
            self.shared_version, stop - start, self._flags, [*columns, *self.pieces(start, stop)]
        )
        return Block(block.data, alive)

    # All rows

    def visible(self, hidden: Collection[int]) -> Block | None:
        """The rows that are alive now and have none of these versions."""
        if self.shared_version or not hidden:
            is_hidden = self.shared_version in hidden or not self.living
            return None if is_hidden else Block(self.data, self.alive)
        versions = self._version_column(0, self.count).cast("Q")
        shown = map(operator.not_, map(set(hidden).__contains__, versions))
        alive = bytes(shown if self._alive is None else map(operator.and_, shown, self._alive))
        return Block(self.data, alive) if 1 in alive else None

    def without_values(self) -> Block:
        assert not self.has_pickled_keys
        check(Block(self.data))
        count, (keys, _) = self.count, self.pieces(0, self.count)
        offsets = self._offset_column(0, 0, count), memoryview(array("I", range(count + 1)))
        columns = self.hashes, *offsets, self._version_column(0, count), keys, NO_VALUE * count
        return Block(assemble(self.shared_version, count, 0, columns).data, self.alive)
