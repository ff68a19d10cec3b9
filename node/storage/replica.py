"""One node's copy of one slot."""

import itertools
from collections.abc import Iterator, KeysView, Mapping

from ...transport.encoding.batch import Batch
from ...transport.encoding.block import Block
from .disk_blocks import DiskBlocks
from .feed import Feed, advance
from .log import UNKNOWN, Change, Drop, Edit, MoveIn, Removal, RetryRecord, Track, Write
from .recency import Recency
from .segment import Segment

_PART_BYTES = 1 << 20
_RETRY_RECORD_BYTES = 200
_ALIKE_KEPT = 64
_EMPTY = Segment()


class Replica:
    """Nothing but its log changes it, so all owners that are at one position hold the same."""

    __slots__ = (
        *("_retries", "_segments", "alike", "disk_blocks", "epoch", "feeds"),
        *("position", "recency", "retry_bytes", "synced"),
    )

    def __init__(self, epoch: int, position: int, disk_blocks: DiskBlocks | None = None) -> None:
        self.epoch, self.position, self.disk_blocks = epoch, position, disk_blocks
        self.synced = UNKNOWN  # how much of its log is on disk
        # The last positions, at all of which it held the same.
        self.alike: tuple[int, ...] = (position,)
        self._segments: dict[int, Segment] = {}  # by generation
        self._retries: dict[int, tuple[RetryRecord, float]] = {}  # by session, the oldest first
        self.retry_bytes = 0
        self.feeds: dict[int, Feed] = {}  # by generation
        self.recency: dict[int, Recency] = {}  # likewise; no part of what owners share

    @property
    def size(self) -> int:
        return sum(segment.size for segment in self._segments.values())

    @property
    def is_damaged(self) -> bool:
        return self.disk_blocks is not None and self.disk_blocks.is_damaged

    def condemn(self) -> None:
        """From now on it counts as damaged."""
        assert self.disk_blocks is not None
        self.disk_blocks.mark_damaged()

    @property
    def generations(self) -> KeysView[int]:
        return self._segments.keys()

    def segment(self, generation: int) -> Segment:
        """For reading."""
        return self._segments.get(generation, _EMPTY)

    def feed(self, feed_id: int) -> Feed | None:
        return next((feed for feed in self.feeds.values() if feed.head.id == feed_id), None)

    def last_write(self, session: int) -> RetryRecord | None:
        return self._retries[session][0] if session in self._retries else None

    def retry_records(self) -> list[RetryRecord]:
        return [retry for retry, _ in self._retries.values()]

    def contents(self, generation: int) -> Iterator[Write]:
        """As they are now, in parts of about a megabyte, to be written in this order."""
        segment = self.segment(generation)
        files = [Write(generation, Batch(), sorted(segment.files))] if segment.files else []
        parts = segment.parts(_PART_BYTES)
        return itertools.chain(files, (Write(generation, part) for part in parts))

    def apply(self, change: Change, now: float, clock_lead_s: float) -> int:
        """Returns the growth in bytes. This clock is so far ahead of that of the expiries."""
        assert change.after == self.position < change.position, "a log has no gaps"
        self.position = change.position
        if change.retry is not None:
            self.remember(change.retry, now)
        if self.feeds or type(change.edit) is Track:
            advance(self.feeds, change)
        if self.recency and isinstance(change.edit, Write | Removal | MoveIn):
            self._note_use(change.edit, now)
        growth = 0 if change.edit is None else self.edit(change.edit, clock_lead_s)
        # Last, as a change that meets damage does not count.
        if change.edit is None and change.retry is None:
            self.alike = (*self.alike[1 - _ALIKE_KEPT :], self.position)
        else:
            self.alike = (self.position,)
        return growth

    def _note_use(self, edit: Write | Removal | MoveIn, now: float) -> None:
        if (recency := self.recency.get(edit.generation)) is None:
            return
        if isinstance(edit, Write):
            recency.put(edit.batch, now)
        elif isinstance(edit, Removal):
            recency.remove(edit.keys)
        else:
            recency.is_current = False

    def shelve_large(self, change: Change, large: Mapping[int, Block]) -> int:
        """After that change. Returns the growth in bytes."""
        if not large or not isinstance(edit := change.edit, Write):
            return 0
        segment, keys = self._segments[edit.generation], edit.batch.keys
        before, last_indexes = segment.size, {key: index for index, key in enumerate(keys)}
        for index in large.keys() & last_indexes.values():
            segment.shelve_as(keys[index], large[index])
        return segment.size - before

    def edit(self, edit: Edit, clock_lead_s: float) -> int:
        """Outside `apply`, only for a copy that follows no log: a snapshot, or a merge's source."""
        if isinstance(edit, Track):
            return 0
        if type(edit) is Drop:
            # A snapshot leaves out empty segments, so one that the log names may be missing.
            return -sum(self._segments.pop(each, _EMPTY).size for each in edit.generations)
        segment = self._segments.get(edit.generation) or self.new_segment(edit.generation)
        before = segment.size
        if isinstance(edit, Write):
            segment.put(edit.batch.shifted(clock_lead_s) if edit.batch.expiries else edit.batch)
            if edit.files:
                segment.note_files(edit.files)
        elif isinstance(edit, Removal):
            segment.remove(edit.keys)
        else:
            return self._move_in(segment, edit)
        return segment.size - before

    def new_segment(self, generation: int) -> Segment:
        segment = self._segments[generation] = Segment(self.disk_blocks and self.disk_blocks.open)
        return segment

    def _move_in(self, segment: Segment, move: MoveIn) -> int:
        if (staged := self._segments.pop(move.staged, None)) is None:
            return 0
        before = segment.size + staged.size
        if segment.most_entries:
            staged.stop_upkeep()
            segment.take_in(staged, move.overwrites)
        else:  # no entry need be copied
            segment.stop_upkeep()
            staged.note_files(segment.files)
            segment = self._segments[move.generation] = staged
        return segment.size - before

    def remember(self, retry: RetryRecord, now: float) -> None:
        last = self._retries.pop(retry.session, None)
        self.retry_bytes += len(retry.value) + (
            -len(last[0].value) if last else _RETRY_RECORD_BYTES
        )
        self._retries[retry.session] = retry, now

    def forget_sessions(self, before: float) -> None:
        if self._retries and next(iter(self._retries.values()))[1] < before:
            self._retries = {key: last for key, last in self._retries.items() if last[1] >= before}
            records = self.retry_records()
            self.retry_bytes = sum(_RETRY_RECORD_BYTES + len(retry.value) for retry in records)
