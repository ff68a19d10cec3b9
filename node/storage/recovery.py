"""Reads replicas back from the disk, and finds out which of them are damaged."""

import contextlib
from collections.abc import Callable, Iterator

from ...transport.encoding.batch import Batch
from ...transport.encoding.block import Block, Rows
from . import records
from .disk import Disk, Place
from .disk_blocks import BlockCache, DiskBlocks, Stored, UnreadableError
from .feed import Feed
from .journal import Footprint, Journal, unpacked
from .log import UNKNOWN, Drop, MoveIn, Write
from .records import BlockRecord, CheckpointRecord, LogRecord, SegmentRecord
from .replica import Replica
from .segment import Image

_IsWanted = Callable[[int, int], bool]  # whether a generation's entries at a position are read


class Recovery:
    """It reads and checks every block, so that a node knows what it lacks before it speaks."""

    def __init__(self, disk: Disk, cache: BlockCache, journal: Journal, now: float) -> None:
        self._disk, self._cache, self._journal, self._now = disk, cache, journal, now
        self._stored: dict[int, Stored] = {}  # by id

    def replicas(self) -> dict[Place, Replica]:
        traced, replicas = self._disk.traced(), {}
        for place in sorted({*traced, *self._disk.places()}):
            replica = self._recover(place, traced.get(place, UNKNOWN))
            replica.synced, replicas[place] = replica.position, replica
        self._cache.freed += set(self._disk.block_ids()) - self._stored.keys()
        return replicas

    def _recover(self, place: Place, traced: int) -> Replica:
        with contextlib.suppress(UnreadableError):
            return self._replica(place, traced, lambda *_: True)
        with contextlib.suppress(UnreadableError):  # the damage may be to what was cleared since
            ends = self._ends_of_generations(place)
            return self._replica(place, traced, lambda each, at: at > ends.get(each, UNKNOWN))
        damaged = Replica(0, UNKNOWN, DiskBlocks(self._cache))
        damaged.alike = ()
        damaged.condemn()
        with contextlib.suppress(UnreadableError):  # its records may yet tell how far it was
            damaged.alike = self._replica(place, traced, lambda *_: False).alike
        self._journal.footprints[place] = Footprint()
        return damaged

    def _records(self, place: Place) -> Iterator[tuple[LogRecord, int]]:
        """Each with its size."""
        for data in self._disk.log(place, UNKNOWN):
            yield records.decode(data, place, LogRecord), len(data)

    def _ends_of_generations(self, place: Place) -> dict[int, int]:
        """For each, the position up to which its entries have been dropped."""
        changes = (record.change for record, _ in self._records(place))
        ends: dict[int, int] = {}
        for change in reversed([each for each in changes if type(each.edit) in (Drop, MoveIn)]):
            if isinstance(edit := change.edit, Drop):
                ends |= dict.fromkeys(edit.generations, change.position)
            elif isinstance(edit, MoveIn):
                is_dropped = ends.get(edit.generation, UNKNOWN) > change.position
                ends[edit.staged] = change.position if is_dropped else UNKNOWN
        return ends

    def _replica(self, place: Place, traced: int, is_wanted: _IsWanted) -> Replica:
        data, footprint = self._disk.checkpoint(place) or b"", Footprint()
        checkpoint = records.decode(data, place, CheckpointRecord)
        disk_blocks = DiskBlocks(self._cache)
        replica = Replica(checkpoint.epoch, checkpoint.position, disk_blocks)
        lead_s = checkpoint.to_unix_s - self._journal.to_unix_s
        for generation, segment in checkpoint.segments.items():
            if is_wanted(generation, checkpoint.position + 1):
                replica.new_segment(generation).restore(self._image(segment, disk_blocks, lead_s))
            footprint.blocks += map(self._stored_as, [*segment.blocks, *segment.shelved])
        for retry in checkpoint.retries:
            replica.remember(retry, self._now)
        replica.feeds = {head.generation: Feed(head) for head in checkpoint.feeds}
        footprint.checkpoint_bytes = len(data)
        for record, size in self._records(place):
            if self._is_next(record, size, replica, footprint):
                self._replay(record, replica, is_wanted)
        if replica.position < traced:  # damage may also look like a shorter history
            raise UnreadableError
        self._journal.footprints[place] = footprint
        return replica

    def _is_next(
        self, record: LogRecord, size: int, replica: Replica, footprint: Footprint
    ) -> bool:
        """Counts it in the footprint. One from before the checkpoint is only kept for others."""
        stored = list(map(self._stored_as, record.all_blocks))
        if record.change.position <= replica.position:
            footprint.kept_blocks += stored
            footprint.kept_bytes += size + sum(each.size for each in stored)
            return False
        if record.change.after != replica.position:
            raise UnreadableError
        footprint.log_blocks += stored
        footprint.log_bytes += size
        return True

    def _replay(self, record: LogRecord, replica: Replica, is_wanted: _IsWanted) -> None:
        change, large = record.change, {}
        if isinstance(change.edit, Write) and not is_wanted(
            change.edit.generation, change.position
        ):
            change.edit.batch = Batch()
        else:
            change, large = unpacked(record, self._read)
        replica.apply(change, self._now, record.to_unix_s - self._journal.to_unix_s)
        replica.shelve_large(change, large)
        self._cache.forget_objects()

    def _image(self, record: SegmentRecord, disk_blocks: DiskBlocks, lead_s: float) -> Image:
        def opened(block: BlockRecord) -> Rows:
            rows = disk_blocks.open(Block(self._read(block), block.alive))
            rows.is_resolved = block.is_resolved
            self._cache.forget_objects()
            return rows

        expiries = {key: expiry + lead_s for key, expiry in record.shelved_expiries}
        blocks, shelved = list(map(opened, record.blocks)), list(map(opened, record.shelved))
        return Image(record.loose.shifted(lead_s), record.files, blocks, shelved, expiries)

    def _stored_as(self, block: BlockRecord) -> Stored:
        if block.id not in self._stored:
            self._stored[block.id] = Stored(block.id, block.checksum, block.size, self._cache.freed)
        return self._stored[block.id]

    def _read(self, block: BlockRecord) -> bytes:
        data = self._cache.read(stored := self._stored_as(block))
        self._cache.note(data, stored)
        return data
