"""Carries out operations on the slots that this node is the primary of."""

from collections import OrderedDict

from msgspec.structs import replace

from ...membership.effects import Effect, Send, Wake
from ...membership.standing import Standing
from ...membership.view import CacheInfo, View
from ...transport.encoding.batch import Batch
from ...transport.encoding.block import check
from ...transport.errors import DamagedDataError, DiskFullError, MemoryFullError
from ...transport.wire.frames import Failure
from .. import operations
from ..operations import (
    AnyOperation,
    AnyResult,
    Compare,
    CountSegment,
    Found,
    Get,
    Merge,
    Put,
    Scan,
    Swap,
    Written,
)
from ..storage.disk_blocks import UnreadableError
from ..storage.log import RetryRecord, Write
from ..storage.segment import Segment
from ..storage.store import Store
from .counters import CacheCounters, Counters
from .lease_wait import LeaseWaits
from .messages import Ack, Forward, Inquiry, NotHeld, Outcome, SnapshotAck
from .reads import Reading
from .replicator import Asker, Replicator
from .segments import Segments
from .turn import NotYetError, Turn
from .write_room import WriteRoom
from .writes import plan_merge, plan_write

_REFUSALS_KEPT = 10_000
_CHECKED_BYTES_PER_UNIT = 512  # a bulk write is checked, and copied on its way to the backups


class Primary:
    """Lives for one topology. What it has not answered by the end, routers send again.

    After any of its events, `take_effects`.
    """

    def __init__(
        self,
        view: View,
        standing: Standing,
        store: Store,
        lease_waits: LeaseWaits,
        former: "Primary | None",
        now: float,
    ) -> None:
        self._view, self._standing, self._store = view, standing, store
        self._lease_waits = lease_waits
        predecessor = former._replicator if former else None
        self._replicator: Replicator = Replicator(standing.me.id, view, store, predecessor, now)
        self._held: dict[Asker, Forward] = {}
        self._refusals: OrderedDict[Asker, Failure] = OrderedDict()  # the oldest first
        self._caches: dict[int, tuple[CacheInfo, CacheCounters]] = {}  # by generation
        self._segments, self._turn = Segments(store, self._replicator), Turn()
        self._room = WriteRoom(standing, store, self._segments)
        self._has_moved = False
        self._effects: list[Effect] = []

    @property
    def is_holding_back(self) -> bool:
        return bool(self._held)

    def has_moved(self, now: float) -> bool:
        """Whether a view may make the targets of its slots their holders. Once true, it stays."""
        replicator = self._replicator
        # A new primary that has only just joined would not know whose leases to wait for.
        self._has_moved = self._has_moved or (
            not self._store.damaged
            and all(
                replicator.has_moved(slot) and not self._lease_waits.blocks(slot, now)
                for slot in self._view.moving
                if slot in replicator.slots
            )
        )
        return self._has_moved

    @property
    def has_effects(self) -> bool:
        return bool(self._effects) or self._replicator.has_sends

    def take_effects(self, now: float) -> list[Effect]:
        effects, self._effects = self._effects, []
        effects += self._replicator.flush(now)
        return effects

    def enter(self, view: View, counters: Counters, now: float) -> None:
        """For each view of its topology: bring the slots in line with the caches."""
        self._view = view
        self._replicator.enter(view)
        self._caches = {c.generation: (c, counters[name]) for name, c in view.caches.items()}
        self._segments.enter(view, now)

    def on_ack(self, node: int, ack: Ack | SnapshotAck, now: float) -> None:
        if not isinstance(ack, Ack):
            self._replicator.on_snapshot_ack(node, ack, now)
            return
        self._replicator.on_ack(node, ack, now)
        if self._view.moving and not self._has_moved:
            self._effects.append(Wake())

    def on_synced(self, slots: list[int], now: float) -> None:
        self._replicator.on_synced(slots)
        if self._held:
            self.resume(now)

    def tick(self, now: float) -> None:
        self._replicator.tick(now)
        self._turn = Turn()
        self.resume(now)

    def sweep(self, now: float) -> None:
        self._segments.sweep(now)
        self.resume(now)

    def resume(self, now: float) -> None:
        """It begins a new turn only at a tick, since several events may come in one."""
        held, self._held = self._held, {}
        for (origin, _), forward in held.items():
            self.execute(origin, forward, now)
        self._segments.catch_up(self._turn, now)
        if self._turn.is_over:
            self._effects.append(Wake(at_once=True))

    def read_at_once(self, info: CacheInfo, slot: int, get: Get, now: float) -> Found | None:
        """As `execute` would answer, if it need wait for nothing. The caller has a lease."""
        if not self._replicator.is_stable(slot) or self._lease_waits.blocks(slot, now):
            return None
        replica = self._store.replicas[slot]
        segment = replica.segment(info.generation)
        if replica.is_damaged or (
            info.appended and info.appended.generation in replica.generations
        ):
            return None
        if segment.has_expired_entries(now):
            return None
        try:
            payload, counters = segment.get(get.keys[0]), self._caches[info.generation][1]
        except UnreadableError:
            return None
        if payload is None:
            counters.misses += 1
        elif len(payload) > operations.SHORT_REPLY_BYTES:
            return None
        else:
            counters.hits += 1
        return Found([payload])

    def on_inquiry(self, origin: int, inquiry: Inquiry) -> None:
        asker = origin, inquiry.ticket
        if asker not in self._held and not self._replicator.owes(asker):
            self._effects.append(Send(origin, NotHeld(inquiry.ticket, inquiry.round)))

    def execute(self, origin: int, forward: Forward, now: float) -> None:
        asker, cache = (origin, forward.ticket), self._caches.get(forward.generation)
        if cache is None or not self._view.honours(forward.number, cache[0]):
            return  # its router sends it anew when it sees what has changed
        if asker in self._refusals:  # its caller may have been told that nothing was stored
            self._refuse(asker, self._refusals[asker])
            return
        if not self._standing.has_lease(now):  # another primary may have taken over
            self._held[asker] = forward
            return
        reading, later = Reading(forward.hidden), {}
        for slot, operation in forward.operations.items():
            try:
                if self._lease_waits.blocks(slot, now):  # a former primary may still answer reads
                    raise NotYetError
                segment = self._segments.ready_for(operation, slot, cache[0], self._turn, now)
                result = self._perform(slot, segment, forward, operation, reading, now)
                if self._store.replicas[slot].is_damaged:
                    raise UnreadableError
            except NotYetError:
                later[slot] = operation
            except UnreadableError:  # the next view has another primary
                later[slot] = operation
            except (MemoryFullError, DiskFullError, DamagedDataError) as error:
                self._refuse(asker, Failure.of(error))
                return
            else:
                self._replicator.answer(asker, slot, result)
        if later:
            self._held[asker] = replace(forward, operations=later)
            if self._turn.is_over:
                self._effects.append(Wake(at_once=True))

    def _refuse(self, asker: Asker, failure: Failure) -> None:
        """The refusal is kept for this topology, or a late copy of the write might find room."""
        origin, ticket = asker
        self._refusals[asker] = failure
        if len(self._refusals) > _REFUSALS_KEPT:
            self._refusals.popitem(last=False)
        self._effects.append(Send(origin, Outcome(ticket, {}, failure)))

    def _perform(
        self,
        slot: int,
        segment: Segment,
        forward: Forward,
        operation: AnyOperation,
        reading: Reading,
        now: float,
    ) -> AnyResult:
        turn = self._turn
        if type(operation) is Get:
            if len(operation.keys) > 1:
                turn.spend(2 * segment.search_units(len(operation.keys)))
            found = reading.get(segment, operation)
            self._caches[forward.generation][1].note_read(found)
            return found
        if type(operation) is Put or type(operation) is Swap:
            return self._write(slot, segment, forward, operation, now)
        match operation:  # which is slower, so it is for the rarer ones
            case CountSegment(is_exact):
                if is_exact:
                    self._segments.resolve(segment, turn)
                turn.spend(segment.most_entries // 4 if is_exact and forward.hidden else 0)
                return reading.count(segment, operation)
            case Scan():
                turn.spend(segment.loose_entries + segment.most_entries // 4)
                return reading.scan(segment, operation, now)
            case Compare():
                staged = self._store.replicas[slot].segment(operation.staged)
                self._segments.resolve(segment, turn)
                turn.spend(segment.search_units(min(segment.most_entries, staged.most_entries)))
                return reading.compare(segment, staged)
            case Merge():
                turn.spend(2 * segment.search_units(len(operation.batch)))
                write, conflicts = plan_merge(segment, forward.generation, operation, now)
                self._replicator.log(slot, write, now)
                return conflicts
        raise AssertionError(f"no primary performs {operation}")

    def _write(
        self, slot: int, segment: Segment, forward: Forward, operation: Put | Swap, now: float
    ) -> Written:
        last = self._store.replicas[slot].last_write(forward.session)
        if last is not None and last.serial >= forward.serial:
            return Written(last.is_applied)  # a retry, or a late copy that nobody awaits
        edit = plan_write(segment, forward.generation, operation, now)
        if self._replicator.is_log_full(slot):
            raise NotYetError
        if isinstance(edit, Write) and (size := edit.batch.size):
            if edit.batch.blocks or len(edit.batch.keys) > 1:
                self._spend_on(edit.batch, segment, size)
            self._room.check(self._view, self._replicator.backups_of(slot), size, self._turn, now)
        if edit is not None:
            self._caches[forward.generation][1].note_edit(edit)
        # A swap that failed is logged as well, or a late duplicate of it might succeed.
        retry = RetryRecord(forward.session, forward.serial, edit is not None)
        self._replicator.log(slot, edit, now, retry if retry.session else None)
        return Written(retry.is_applied)

    def _spend_on(self, batch: Batch, segment: Segment, size: int) -> None:
        searches = segment.search_units(len(batch.keys))
        evictions = len(batch) // 4 if segment.loose_entries else 0
        self._turn.spend(32 + searches + evictions + size // _CHECKED_BYTES_PER_UNIT)
        for block in batch.blocks:
            check(block)
