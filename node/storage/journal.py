"""Turns what happens to replicas into commits, and knows what the disk holds of each."""

import itertools
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from ...transport.encoding.block import Block, Rows
from . import blocks, records
from .disk import Append, Checkpoint, Commit, Discard, Disk, Place
from .disk_blocks import BlockCache, Stored, StoredRows, UnreadableError
from .log import Change, Write
from .records import BlockRecord, CheckpointRecord, LogRecord, SegmentRecord
from .replica import Replica
from .segment import Image, block_of

_LEAST_LOG_BYTES = 256 << 10  # a shorter log is no reason for a checkpoint
_LONG_LOG_BYTES = 16 << 20
_SLACK_BYTES = 4 << 10
_LEAST_KEPT_BYTES = 1 << 20


class Footprint:
    """What the disk holds of one replica."""

    __slots__ = (
        "blocks",
        "checkpoint_bytes",
        "kept_blocks",
        "kept_bytes",
        "log_blocks",
        "log_bytes",
    )

    def __init__(self) -> None:
        self.checkpoint_bytes = self.log_bytes = 0
        self.kept_bytes = 0  # of the log from before the checkpoint, with its blocks
        self.blocks: list[Stored] = []
        self.log_blocks: list[Stored] = []
        self.kept_blocks: list[Stored] = []


def _stored(rows: Rows) -> Stored:
    assert isinstance(rows, StoredRows)
    return rows.stored


def _blocks_in(replica: Replica) -> list[Stored]:
    segments = map(replica.segment, replica.generations)
    return [_stored(rows) for segment in segments for rows in segment.all_blocks() if rows.living]


def _block_record(stored: Stored, alive: bytes | None, is_resolved: bool = False) -> BlockRecord:
    return BlockRecord(stored.id, stored.checksum, stored.size, alive, is_resolved)


def _segment_record(image: Image) -> SegmentRecord:
    plain, shelved = (
        [_block_record(_stored(rows), rows.alive, rows.is_resolved) for rows in each if rows.living]
        for each in (image.blocks, image.shelved)
    )
    expiries = list(image.shelved_expiries.items())
    return SegmentRecord(image.loose, image.files, plain, shelved, expiries)


def large_entries(change: Change) -> dict[int, Block]:
    """Each in a block, by its index in the batch, so that it is written to the disk only once."""
    edit = change.edit
    if (
        type(edit) is not Write
        or max(map(len, edit.batch.payloads), default=0) <= blocks.OWN_BLOCK_BYTES
    ):
        return {}
    entries = enumerate(zip(edit.batch.keys, edit.batch.payloads, strict=True))
    return {n: block_of([k], [p]) for n, (k, p) in entries if len(p) > blocks.OWN_BLOCK_BYTES}


def unpacked(
    record: LogRecord, read: Callable[[BlockRecord], bytes]
) -> tuple[Change, dict[int, Block]]:
    """Its change, and that one's large entries."""
    change, large = record.change, {n: Block(read(each)) for n, each in record.large.items()}
    if isinstance(change.edit, Write):
        change.edit.batch.blocks = tuple(Block(read(each), each.alive) for each in record.blocks)
        for index, block in large.items():
            change.edit.batch.payloads[index] = Rows(block).payload(0)
    return change, large


class Journal:
    def __init__(self, disk: Disk, cache: BlockCache, to_unix_s: float) -> None:
        self.to_unix_s = to_unix_s  # from this node's clock
        self.footprints: dict[Place, Footprint] = {}
        self.begun = self.synced = 0  # commits
        self._disk, self._cache = disk, cache
        self._next, self._writing = Commit(), Commit()
        self._next_bytes = self._writing_bytes = 0

    @property
    def unsynced_bytes(self) -> int:
        return self._next_bytes + self._cache.new_bytes + self._writing_bytes

    @property
    def needed(self) -> int:
        """The commit after which all that has happened so far is on disk."""
        return self.begun + bool(self._next.steps or self._cache.new_bytes)

    def append(
        self, place: Place, change: Change, large: dict[int, Block], clock_lead_s: float
    ) -> None:
        footprint, record = (
            self.footprints[place],
            LogRecord(change, [], clock_lead_s + self.to_unix_s),
        )
        if type(edit := change.edit) is Write and (edit.batch.blocks or large):
            payloads = [b"" if n in large else each for n, each in enumerate(edit.batch.payloads)]
            batch = replace(edit.batch, payloads=payloads, blocks=())
            record.change = replace(change, edit=replace(edit, batch=batch))
            record.blocks = [self._refer(footprint, block) for block in edit.batch.blocks]
            record.large = {n: self._refer(footprint, block) for n, block in large.items()}
        data = records.encode(record, place)
        footprint.log_bytes += len(data)
        self._next.steps.append(Append(place, change.position, data))
        self._next_bytes += len(data)

    def _refer(self, footprint: Footprint, block: Block) -> BlockRecord:
        footprint.log_blocks.append(stored := self._cache.store(block.data))
        return _block_record(stored, block.alive)

    def is_log_long(self, place: Place) -> bool:
        return self.footprints[place].log_bytes > _LONG_LOG_BYTES

    def wants_checkpoint(self, place: Place, replica: Replica, may_keep_log: bool) -> bool:
        """For a restart to be quick, or for room on disk to come back."""
        footprint, size = self.footprints[place], replica.size + replica.retry_bytes
        if footprint.kept_bytes and not may_keep_log:
            return True
        if footprint.log_bytes > max(footprint.checkpoint_bytes, _LEAST_LOG_BYTES):
            return True
        live = set(_blocks_in(replica))
        dead_bytes = sum(each.size for each in {*footprint.blocks, *footprint.log_blocks} - live)
        loose = max(0, size - sum(each.size for each in live))
        written = footprint.checkpoint_bytes + footprint.log_bytes
        return dead_bytes + written - loose > size // 4 + _SLACK_BYTES

    def checkpoint(self, place: Place, replica: Replica, may_keep_log: bool) -> int:
        """Returns the record's size."""
        segments = {g: _segment_record(replica.segment(g).image()) for g in replica.generations}
        where = replica.epoch, replica.position
        retries, heads = replica.retry_records(), [feed.head for feed in replica.feeds.values()]
        record = records.encode(
            CheckpointRecord(*where, retries, segments, self.to_unix_s, heads), place
        )
        old, new = self.footprints.get(place, Footprint()), Footprint()
        new.checkpoint_bytes, new.blocks = len(record), _blocks_in(replica)
        log_bytes = old.kept_bytes + old.log_bytes + sum(each.size for each in old.log_blocks)
        # Past that, a snapshot is less to send.
        if may_keep_log and log_bytes <= max(replica.size, _LEAST_KEPT_BYTES):
            new.kept_bytes, new.kept_blocks = log_bytes, old.kept_blocks + old.log_blocks
        self.footprints[place] = new
        self._next.steps.append(Checkpoint(place, replica.position, record, bool(new.kept_bytes)))
        self._next_bytes += len(record)
        return len(record)

    def discard(self, place: Place) -> None:
        self.footprints.pop(place, None)
        self._next.steps.append(Discard(place))

    def set_aside(self) -> None:
        self._next.set_aside = True

    def changes_after(self, place: Place, position: int) -> Iterator[Change]:
        """With expiries on this node's clock. They end early at any damage."""
        footprint = self.footprints[place]
        stored = {each.id: each for each in (*footprint.kept_blocks, *footprint.log_blocks)}
        steps = (*self._writing.steps, *self._next.steps)  # the disk may or may not have these
        unsynced = (s.record for s in steps if type(s) is Append and s.place == place)
        for data in itertools.chain(self._disk.log(place, position), unsynced):
            try:
                record = records.decode(data, place, LogRecord)
                change, _ = unpacked(record, lambda block: self._cache.read(stored[block.id]))
            except (UnreadableError, KeyError):  # the latter if it is just being emptied
                return
            if change.position <= position:
                continue
            if change.after != position:
                return
            if isinstance(change.edit, Write):
                change.edit.batch = change.edit.batch.shifted(record.to_unix_s - self.to_unix_s)
            position = change.position
            yield change

    def take_commit(self, frees: bool) -> Commit | None:
        """None while the last is under way: that is what gathers writes into groups."""
        cache, commit = self._cache, self._next
        has_work = commit.steps or cache.new_bytes or (frees and cache.freed)
        if self.begun > self.synced or not has_work:
            return None
        cache.forget_objects()
        self._writing_bytes, self._next_bytes = self._next_bytes + cache.new_bytes, 0
        commit.blocks, count = cache.take_new(), len(cache.freed)
        commit.freed = cache.freed[:count]
        del cache.freed[:count]
        self._writing, self._next = commit, Commit()
        self.begun += 1
        return commit

    def on_synced(self) -> Commit:
        commit, self._writing, self._writing_bytes = self._writing, Commit(), 0
        self.synced += 1
        for block_id in commit.blocks:
            del self._cache.unsynced[block_id]
        return commit
