"""Carries out one operation on one segment, once its primary may."""

from msgspec import Struct
from msgspec.structs import replace

from ...membership.view import View
from ...transport.encoding.batch import Batch
from ...transport.encoding.block import check
from ..operations import (
    AnyOperation,
    AnyResult,
    AnyWrite,
    Compare,
    CountSegment,
    FeedState,
    Get,
    Increment,
    Merge,
    Put,
    ReadFeed,
    Scan,
    Swap,
    Weigh,
    Written,
)
from ..storage.log import RetryRecord, Write
from ..storage.segment import Segment
from ..storage.store import Store
from .bounded import BoundedCache
from .counters import CacheCounters
from .messages import Forward
from .polls import cannot_resume
from .reads import Reading
from .replicator import Replicator
from .segments import Segments
from .turn import NotYetError, Turn
from .write_room import WriteRoom
from .writes import plan_merge, plan_write

_CHECKED_BYTES_PER_UNIT = 512  # a bulk write is checked, and copied on its way to the backups


class Work(Struct, gc=False):
    """What the operations of one forward share."""

    forward: Forward
    view: View
    reading: Reading
    counters: CacheCounters
    bounded: BoundedCache | None
    turn: Turn
    now: float


class Performer:
    """Lives for one topology."""

    def __init__(
        self, store: Store, replicator: Replicator, segments: Segments, room: WriteRoom
    ) -> None:
        self._store, self._replicator = store, replicator
        self._segments, self._room = segments, room

    def perform(
        self, slot: int, segment: Segment, operation: AnyOperation, work: Work
    ) -> AnyResult:
        if type(operation) is Get:
            if len(operation.keys) > 1:
                work.turn.spend(2 * segment.search_units(len(operation.keys)))
            found = work.reading.get(segment, operation)
            work.counters.note_read(found)
            if work.bounded:
                work.bounded.touch(slot, operation.keys[: len(found.payloads)], work.now)
            return found
        if type(operation) is Put or type(operation) is Swap or type(operation) is Increment:
            return self._write(slot, segment, operation, work)
        return self._perform_rarer(slot, segment, operation, work)

    def _perform_rarer(
        self, slot: int, segment: Segment, operation: AnyOperation, work: Work
    ) -> AnyResult:
        """Apart, as `match` is slower."""
        forward, reading, turn, now = work.forward, work.reading, work.turn, work.now
        match operation:
            case CountSegment(is_exact):
                if is_exact:
                    self._segments.resolve(segment, turn)
                turn.spend(segment.most_entries // 4 if is_exact and forward.hidden else 0)
                return reading.count(segment, operation)
            case Scan():
                turn.spend(segment.loose_entries + segment.most_entries // 4)
                return reading.scan(segment, operation, now)
            case ReadFeed():
                return self._read_feed(slot, segment, operation, work)
            case Compare():
                staged = self._store.replicas[slot].segment(operation.staged)
                self._segments.resolve(segment, turn)
                turn.spend(segment.search_units(min(segment.most_entries, staged.most_entries)))
                return reading.compare(segment, staged)
            case Weigh():
                staged = self._store.replicas[slot].segment(operation.staged)
                turn.spend(segment.most_entries + staged.most_entries)
                return reading.weigh(segment, staged, operation.overwrites)
            case Merge():
                turn.spend(2 * segment.search_units(len(operation.batch)))
                write, conflicts = plan_merge(segment, forward.generation, operation, now)
                self._replicator.log(slot, write, now)
                if work.bounded:
                    work.bounded.recount()
                return conflicts
        raise AssertionError(f"no primary performs {operation}")

    def _read_feed(self, slot: int, segment: Segment, read: ReadFeed, work: Work) -> FeedState:
        if (feed := self._store.replicas[slot].feeds.get(work.forward.generation)) is None:
            raise cannot_resume("the cache was removed")
        page = None
        if read.from_hash is not None:
            work.turn.spend(segment.loose_entries + segment.most_entries // 4)
            scan = Scan(read.from_hash, with_values=True)
            page = work.reading.scan(segment, scan, work.now, read.keys)
        return FeedState(work.view.cluster, replace(feed.head), page)

    def _write(self, slot: int, segment: Segment, operation: AnyWrite, work: Work) -> Written:
        session, serial = work.forward.session, work.forward.serial
        retry = self._store.replicas[slot].last_write(session)
        if retry is None or retry.serial < serial:  # or else it is a retry, or a late copy
            retry = self._apply(slot, segment, operation, work)
        if work.bounded and session:
            # It may be held back though it is made: its retry record then stands for it.
            work.bounded.await_eviction(work.turn, work.now)
        return Written(retry.is_applied, retry.value)

    def _apply(self, slot: int, segment: Segment, operation: AnyWrite, work: Work) -> RetryRecord:
        forward, bounded, now = work.forward, work.bounded, work.now
        edit, value = plan_write(segment, forward.generation, operation, now)
        if self._replicator.is_log_full(slot):
            raise NotYetError
        if isinstance(edit, Write) and (size := edit.batch.size):
            if edit.batch.blocks or len(edit.batch.keys) > 1:
                _spend_on(edit.batch, segment, size, work.turn)
            self._room.check(work.view, self._replicator.backups_of(slot), size, work.turn, now)
            if bounded:
                bounded.admit(slot, edit.batch, work.turn, now)
        if edit is not None:
            work.counters.note_edit(edit)
        # A swap that failed is logged as well, or a late duplicate of it might succeed.
        retry = RetryRecord(forward.session, forward.serial, edit is not None, value)
        self._replicator.log(slot, edit, now, retry if retry.session else None)
        return retry


def _spend_on(batch: Batch, segment: Segment, size: int, turn: Turn) -> None:
    searches = segment.search_units(len(batch.keys))
    evictions = len(batch) // 4 if segment.loose_entries else 0
    turn.spend(32 + searches + evictions + size // _CHECKED_BYTES_PER_UNIT)
    for block in batch.blocks:
        check(block)
