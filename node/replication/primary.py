"""Carries out operations on the slots that this node is the primary of."""

from collections import OrderedDict

from msgspec.structs import replace

from ...membership.effects import Effect, Send, Wake
from ...membership.standing import Standing
from ...membership.view import CacheInfo, View
from ...transport.errors import MemoryFullError
from ...transport.wire.frames import Failure
from ..operations import (
    AnyOperation,
    AnyResult,
    Compare,
    CountSegment,
    Get,
    Merge,
    Put,
    Scan,
    Swap,
    Written,
)
from ..storage.log import Drop, MoveIn, Removal, RetryRecord, Write
from ..storage.segment import Segment
from ..storage.store import Store
from .counters import CacheCounters, Counters
from .lease_wait import LeaseWaits
from .messages import Ack, Forward, Outcome, SnapshotAck
from .reads import Reading
from .replicator import Asker, Replicator
from .writes import plan_merge, plan_write

_EXPIRED_KEYS_PER_CHANGE = 50_000
_BULK_ENTRIES_PER_TURN = 100_000  # moved in or compared, before the loop gets a turn
_REFUSALS_KEPT = 10_000


class _NotYetError(Exception):
    """The operation has changed nothing, and is tried again at the next `resume`."""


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
        self._generations: set[int] | None = None  # all that belong to some cache
        self._to_move_in: list[tuple[int, CacheInfo]] = []  # each with a slot
        self._bulk_entries_left = _BULK_ENTRIES_PER_TURN
        self._freed_at = float("-inf")
        self._has_moved = False
        self._effects: list[Effect] = []

    @property
    def is_holding_back(self) -> bool:
        return bool(self._held)

    def has_moved(self, now: float) -> bool:
        """Whether a view may make the targets of its slots their holders. It stays so."""
        replicator = self._replicator
        # A new primary that has only just joined would not know whose leases to wait for.
        self._has_moved = self._has_moved or all(
            replicator.has_moved(slot) and not self._lease_waits.blocks(slot, now)
            for slot in self._view.moving
            if slot in replicator.slots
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
        replicas, slots = self._store.replicas, self._replicator.slots
        generations = {each for info in view.caches.values() for each in info.generations}
        if self._generations is None or not generations.issuperset(self._generations):
            for slot in slots:
                if dropped := sorted(replicas[slot].generations - generations):
                    self._replicator.log(slot, Drop(dropped), now)
                    self._freed_at = now
        self._generations = generations
        appends = {c.appended.generation: c for c in view.caches.values() if c.appended}
        self._to_move_in = [
            (slot, appends[generation])
            for slot in (slots if appends else ())
            for generation in replicas[slot].generations & appends.keys()
        ]

    def on_ack(self, node: int, ack: Ack | SnapshotAck, now: float) -> None:
        if not isinstance(ack, Ack):
            self._replicator.on_snapshot_ack(node, ack, now)
            return
        self._replicator.on_ack(node, ack, now)
        if self._view.moving and not self._has_moved:
            self._effects.append(Wake())

    def tick(self, now: float) -> None:
        self._replicator.tick(now)
        self.resume(now)

    def sweep(self, now: float) -> None:
        """Remove the expired entries that nobody asks for."""
        for slot in self._replicator.slots:
            replica = self._store.replicas[slot]
            for generation in replica.generations:
                self._expire(slot, generation, replica.segment(generation), now)

    def resume(self, now: float) -> None:
        self._bulk_entries_left = _BULK_ENTRIES_PER_TURN
        held, self._held = self._held, {}
        for (origin, _), forward in held.items():
            self.execute(origin, forward, now)
        while self._to_move_in and self._bulk_entries_left > 0:
            self._move_in(*self._to_move_in.pop(), now)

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
                segment = self._segment(slot, cache[0], now)
                result = self._perform(slot, segment, forward, operation, reading, now)
            except _NotYetError:
                later[slot] = operation
            except MemoryFullError as error:
                self._refuse(asker, Failure.of(error))
                return
            else:
                self._replicator.answer(asker, slot, result)
        if later:
            self._held[asker] = replace(forward, operations=later)

    def _refuse(self, asker: Asker, failure: Failure) -> None:
        """For good, as a late duplicate might find room. In a later topology, it is void anyway."""
        origin, ticket = asker
        self._refusals[asker] = failure
        if len(self._refusals) > _REFUSALS_KEPT:
            self._refusals.popitem(last=False)
        self._effects.append(Send(origin, Outcome(ticket, {}, failure)))

    def _segment(self, slot: int, info: CacheInfo, now: float) -> Segment:
        """The cache's entries in this slot, as every operation must find them."""
        if self._lease_waits.blocks(slot, now):  # a former primary may still answer reads
            raise _NotYetError
        if info.appended:
            self._move_in(slot, info, now)
        segment = self._store.replicas[slot].segment(info.generation)
        if segment.has_expiries:
            self._expire(slot, info.generation, segment, now)
        return segment

    def _move_in(self, slot: int, info: CacheInfo, now: float) -> None:
        replica, appended = self._store.replicas[slot], info.appended
        if appended is None or appended.generation not in replica.generations:
            return
        must_copy = replica.segment(info.generation).count() > 0
        self._spend(replica.segment(appended.generation).count() if must_copy else 0)
        move = MoveIn(info.generation, appended.generation, appended.overwrites)
        self._replicator.log(slot, move, now)

    def _expire(self, slot: int, generation: int, segment: Segment, now: float) -> None:
        # Logged like any removal, so that a backup with a slower clock cannot bring an entry back.
        expired = segment.take_expired(now)
        while expired:
            keys, expired = expired[:_EXPIRED_KEYS_PER_CHANGE], expired[_EXPIRED_KEYS_PER_CHANGE:]
            self._replicator.log(slot, Removal(generation, keys), now)

    def _spend(self, entries: int) -> None:
        if self._bulk_entries_left <= 0:
            raise _NotYetError
        self._bulk_entries_left -= entries
        if self._bulk_entries_left <= 0:
            self._effects.append(Wake())

    def _perform(
        self,
        slot: int,
        segment: Segment,
        forward: Forward,
        operation: AnyOperation,
        reading: Reading,
        now: float,
    ) -> AnyResult:
        if type(operation) is Get:
            found = reading.get(segment, operation)
            self._caches[forward.generation][1].note_read(found)
            return found
        if type(operation) is Put or type(operation) is Swap:
            return self._write(slot, segment, forward, operation, now)
        match operation:  # which is slower, so it is for the rarer ones
            case CountSegment():
                self._spend(segment.count() if forward.hidden else 0)
                return reading.count(segment)
            case Scan():
                return reading.scan(segment, operation, now)
            case Compare():
                staged = self._store.replicas[slot].segment(operation.staged)
                self._spend(min(segment.count(), staged.count()))
                return reading.compare(segment, staged)
            case Merge():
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
        if isinstance(edit, Write) and edit.batch.payloads:
            self._check_room(slot, edit.batch.payloads, now)
        if edit is not None:
            self._caches[forward.generation][1].note_edit(edit)
        # A swap that failed is logged as well, or a late duplicate of it might succeed.
        retry = RetryRecord(forward.session, forward.serial, edit is not None)
        self._replicator.log(slot, edit, now, retry if retry.session else None)
        return Written(retry.is_applied)

    def _check_room(self, slot: int, payloads: list[bytes], now: float) -> None:
        store, standing = self._store, self._standing
        reports, backups = standing.peers.detector.reports, self._replicator.backups_of(slot)
        full = [node for node in backups if node in reports and reports[node].full]
        if store.size + sum(map(len, payloads)) > store.limit_bytes:
            full = [standing.me.id]
        if full and now - self._freed_at < standing.timing.heartbeat_s:
            raise _NotYetError  # a cache has just gone, and each primary frees its own part of it
        if full:
            raise MemoryFullError(
                f"node {self._view.by_id[full[0]].name} is at its memory limit; "
                "remove entries, add a node, or raise memory.maxSize"
            )
