"""Reads replicas back from the disk, and finds out which of them are damaged."""

from ...transport.encoding.block import Block, Rows
from . import records
from .disk import Disk, Place
from .disk_blocks import BlockCache, DiskBlocks, Stored, UnreadableError
from .feed import Feed
from .journal import Footprint, Journal, unpacked
from .log import UNKNOWN
from .records import BlockRecord, CheckpointRecord, LogRecord, SegmentRecord
from .replica import Replica
from .segment import Image


class Recovery:
    """It reads and checks every block, so that a node knows what it lacks before it speaks."""

    def __init__(self, disk: Disk, cache: BlockCache, journal: Journal, now: float) -> None:
        self._disk, self._cache, self._journal, self._now = disk, cache, journal, now
        self._stored: dict[int, Stored] = {}  # by id

    def replicas(self) -> dict[Place, Replica]:
        traced, replicas = self._disk.traced(), {}
        for place in sorted({*traced, *self._disk.places()}):
            try:
                replica = self._replica(place)
                # Damage may also look like a shorter history.
                if replica.position < traced.get(place, UNKNOWN):
                    raise UnreadableError
            except UnreadableError:
                replica = Replica(0, UNKNOWN, disk_blocks := DiskBlocks(self._cache))
                disk_blocks.mark_damaged()
                self._journal.footprints[place] = Footprint()
            replica.synced, replicas[place] = replica.position, replica
        self._cache.freed += set(self._disk.block_ids()) - self._stored.keys()
        return replicas

    def _replica(self, place: Place) -> Replica:
        data, footprint, disk_blocks = (
            self._disk.checkpoint(place) or b"",
            Footprint(),
            DiskBlocks(self._cache),
        )
        checkpoint = records.decode(data, place, CheckpointRecord)
        replica = Replica(checkpoint.epoch, checkpoint.position, disk_blocks)
        lead_s = checkpoint.to_unix_s - self._journal.to_unix_s
        for generation, segment in checkpoint.segments.items():
            replica.new_segment(generation).restore(self._image(segment, disk_blocks, lead_s))
            footprint.blocks += map(self._stored_as, [*segment.blocks, *segment.shelved])
        for retry in checkpoint.retries:
            replica.remember(retry, self._now)
        replica.feeds = {head.generation: Feed(head) for head in checkpoint.feeds}
        footprint.checkpoint_bytes = len(data)
        for data in self._disk.log(place, UNKNOWN):
            self._replay(records.decode(data, place, LogRecord), len(data), replica, footprint)
        self._journal.footprints[place] = footprint
        return replica

    def _replay(self, record: LogRecord, size: int, replica: Replica, footprint: Footprint) -> None:
        stored = list(map(self._stored_as, record.all_blocks))
        if record.change.position <= replica.position:
            footprint.kept_blocks += stored
            footprint.kept_bytes += size + sum(each.size for each in stored)
            return
        if record.change.after != replica.position:
            raise UnreadableError
        footprint.log_blocks += stored
        footprint.log_bytes += size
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
