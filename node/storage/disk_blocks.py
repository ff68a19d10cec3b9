"""Blocks that are on disk, and in memory while there is room for them.

A block's room on disk is freed once nothing in this process refers to it. The journal refers to all
that the disk's own records do.
"""

import weakref
from collections import OrderedDict
from typing import Any

from ...transport.encoding.block import Block, Rows, check, checksum_of
from ...transport.errors import DamagedDataError
from .disk import Disk

_BYTES_PER_SEARCH = 1000  # to read so many takes as long


class UnreadableError(Exception):
    """A stored block is damaged. Its replica is marked so, and must not be used again."""


class Stored:
    """One block on disk."""

    __slots__ = ("_freed", "checksum", "id", "size")

    def __init__(self, block_id: int, checksum: int, size: int, freed: list[int]) -> None:
        self.id, self.checksum, self.size, self._freed = block_id, checksum, size, freed

    def __del__(self) -> None:
        self._freed.append(self.id)


class BlockCache:
    """For all of a store's replicas. The block that was read first goes first."""

    def __init__(self, disk: Disk, limit_bytes: int) -> None:
        self.limit_bytes, self.size = limit_bytes, 0
        self.unsynced: dict[int, bytes] = {}  # by id
        self.freed: list[int] = []
        self.has_met_damage = False
        self.evicted_bytes = 0  # so far
        self._disk, self._last_id = disk, max(disk.block_ids(), default=0)
        self._resident: OrderedDict[int, weakref.ref[StoredRows]] = OrderedDict()  # by their `id`
        self._at_hand: dict[int, tuple[bytes, Stored]] = {}  # by the `id` of the bytes
        self._new: dict[int, bytes] = {}
        self.new_bytes = 0

    def store(self, data: bytes) -> Stored:
        """Once for each object, until `forget_objects`."""
        if id(data) not in self._at_hand:
            self._last_id += 1
            self.unsynced[self._last_id] = self._new[self._last_id] = data
            self.new_bytes += len(data)
            self.note(data, Stored(self._last_id, checksum_of(data), len(data), self.freed))
        return self._at_hand[id(data)][1]

    def note(self, data: bytes, stored: Stored) -> None:
        self._at_hand[id(data)] = data, stored

    def forget_objects(self) -> None:
        self._at_hand.clear()

    def take_new(self) -> dict[int, bytes]:
        new, self._new, self.new_bytes = self._new, {}, 0
        return new

    def read(self, stored: Stored) -> bytes:
        if (data := self.unsynced.get(stored.id)) is not None:
            return data
        data = self._disk.block(stored.id)
        try:
            check(Block(data))
        except DamagedDataError:
            raise UnreadableError from None
        if checksum_of(data) != stored.checksum:  # it is whole, but another
            raise UnreadableError
        return data

    def admit(self, rows: "StoredRows") -> None:
        self.make_room(rows.stored.size)
        self._resident[id(rows)] = weakref.ref(rows)
        self.size += rows.stored.size

    def make_room(self, size: int) -> None:
        while self._resident and self.size + size > self.limit_bytes:
            key, reference = next(iter(self._resident.items()))
            if (oldest := reference()) is None:
                self._resident.move_to_end(key)  # it is being freed just now
                return
            self.release(oldest)
            self.evicted_bytes += oldest.stored.size
            del oldest.data, oldest.hashes

    def holds(self, rows: "StoredRows") -> bool:
        return id(rows) in self._resident

    def release(self, rows: "StoredRows") -> None:
        if self._resident.pop(id(rows), None):
            self.size -= rows.stored.size


class DiskBlocks:
    """One replica's way to the disk."""

    def __init__(self, cache: BlockCache) -> None:
        self.cache, self.is_damaged = cache, False

    def open(self, block: Block) -> Rows:
        return StoredRows(block, self.cache.store(block.data), self)

    def mark_damaged(self) -> None:
        self.is_damaged = self.cache.has_met_damage = True


class StoredRows(Rows):
    __slots__ = ("__weakref__", "_disk_blocks", "stored")

    def __init__(self, block: Block, stored: Stored, disk_blocks: DiskBlocks) -> None:
        self.stored, self._disk_blocks = stored, disk_blocks
        super().__init__(block)
        disk_blocks.cache.admit(self)

    @property
    def search_cost(self) -> int:
        return 1 if self._disk_blocks.cache.holds(self) else 1 + self.size // _BYTES_PER_SEARCH

    def __getattr__(self, name: str) -> Any:
        """Python calls this only for what is missing, so a block in memory costs nothing more."""
        if name not in ("data", "hashes"):
            raise AttributeError(name)
        try:
            self._take_in(self._disk_blocks.cache.read(self.stored))
        except UnreadableError:
            self._disk_blocks.mark_damaged()
            raise
        self._disk_blocks.cache.admit(self)
        return getattr(self, name)

    def __del__(self) -> None:
        self._disk_blocks.cache.release(self)
