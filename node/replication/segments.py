"""A primary's segments, brought to the state in which an operation must find them."""

import itertools
from collections.abc import Iterable

from ...membership.view import CacheInfo, View, Watched
from ...transport.encoding.block import Rows
from ..operations import AnyOperation, Get, Increment, Put, Swap
from ..storage.disk_blocks import UnreadableError
from ..storage.log import Drop, MoveIn, Removal, Track
from ..storage.segment import Segment
from ..storage.store import Store
from .replicator import Replicator
from .turn import NotYetError, Turn


def keys_in(operation: Get | Put | Swap | Increment) -> Iterable[bytes]:
    """Each once."""
    if isinstance(operation, Put):
        packed = (Rows(block).keys() for block in operation.batch.blocks)
        return dict.fromkeys(itertools.chain(operation.batch.keys, *packed))
    return dict.fromkeys(operation.keys) if isinstance(operation, Get) else [operation.key]


class Segments:
    """Lives for one topology. What it changes, it logs."""

    def __init__(self, store: Store, replicator: Replicator) -> None:
        self.freed_at = float("-inf")  # when it last dropped a cache's entries
        self._store, self._replicator = store, replicator
        self._generations: set[int] | None = None  # all that belong to some cache
        self._tracked: dict[int, int] = {}  # each watched cache's generation, by its feed's id
        self._to_move_in: list[tuple[int, CacheInfo]] = []  # each with a slot
        self._to_expire: list[tuple[int, int]] = []  # slots and generations

    def enter(self, view: View, now: float) -> None:
        """For each view of its topology: bring the slots in line with the caches."""
        replicas, slots = self._store.replicas, self._replicator.slots
        generations = {each for info in view.caches.values() for each in info.generations}
        for info in view.caches.values():
            if info.watched and self._tracked.get(info.watched.id) != info.generation:
                for slot in sorted(set(view.slots_of(info)).intersection(slots)):
                    self._track(slot, info.watched, now)
        self._tracked = {c.watched.id: c.generation for c in view.caches.values() if c.watched}
        if self._generations is None or not generations.issuperset(self._generations):
            for slot in slots:
                held = {*replicas[slot].generations, *replicas[slot].feeds}
                if dropped := sorted(held - generations):
                    self._replicator.log(slot, Drop(dropped), now)
                    self.freed_at = now
        self._generations = generations
        appends = {c.appended.generation: c for c in view.caches.values() if c.appended}
        self._to_move_in = [
            (slot, appends[generation])
            for slot in (slots if appends else ())
            for generation in replicas[slot].generations & appends.keys()
        ]

    def _track(self, slot: int, watched: Watched, now: float) -> None:
        """Log each reset that the slot lacks, while the entries that it began with are there."""
        replica = self._store.replicas[slot]
        feed = replica.feed(watched.id)
        for reset in watched.resets if feed else watched.resets[-1:]:
            if feed and reset.number <= feed.head.resets:
                continue
            if feed and (last := reset.appended) and last.generation in replica.generations:
                move = MoveIn(feed.head.generation, last.generation, last.overwrites)
                self._replicator.log(slot, move, now)
            self._replicator.log(slot, Track(reset.generation, watched.id, reset.number), now)

    def sweep(self, now: float) -> None:
        """Find the expired entries that nobody asks for."""
        self._to_expire = [
            (slot, generation)
            for slot in self._replicator.slots
            for generation in self._store.replicas[slot].generations
            if self._store.replicas[slot].segment(generation).has_expired_entries(now)
        ]

    def catch_up(self, turn: Turn, now: float) -> None:
        """With what is left of the turn."""
        while self._to_move_in and not turn.is_over:
            self._move_in(*self._to_move_in.pop(), turn, now)
        while self._to_expire and not turn.is_over:
            if self._expire(*self._to_expire[-1], turn, now):
                self._to_expire.pop()

    def ready_for(
        self, operation: AnyOperation, slot: int, info: CacheInfo, turn: Turn, now: float
    ) -> Segment:
        if self._store.replicas[slot].is_damaged:
            raise UnreadableError
        if info.appended:
            self._move_in(slot, info, turn, now)
        segment = self._store.replicas[slot].segment(info.generation)
        if not segment.has_expired_entries(now) or (type(operation) is Put and not info.watched):
            return segment
        if isinstance(operation, Get | Put | Swap | Increment):  # they need not wait for the rest
            if expired := segment.expired_among(keys_in(operation), now):
                self._replicator.log(slot, Removal(info.generation, expired, "expire"), now)
        elif not self._expire(slot, info.generation, turn, now):
            raise NotYetError
        return segment

    def resolve(self, segment: Segment, turn: Turn) -> None:
        while not segment.is_resolved:
            turn.spend(0)
            turn.spend(max(1, self._store.step(segment)))

    def _move_in(self, slot: int, info: CacheInfo, turn: Turn, now: float) -> None:
        replica, appended = self._store.replicas[slot], info.appended
        if appended is None or appended.generation not in replica.generations:
            return
        segment, staged = replica.segment(info.generation), replica.segment(appended.generation)
        loose = segment.loose_entries + staged.loose_entries
        turn.spend(segment.search_units(loose + staged.most_entries // 8))
        move = MoveIn(info.generation, appended.generation, appended.overwrites)
        self._replicator.log(slot, move, now)

    def _expire(self, slot: int, generation: int, turn: Turn, now: float) -> bool:
        """True if no expired entry is left."""
        segment = self._store.replicas[slot].segment(generation)
        if self._store.replicas[slot].is_damaged:
            return True
        while segment.has_expired_entries(now) and not turn.is_over:
            units = segment.units_per_expiry
            expired = self._store.take_expired(segment, now, max(1, turn.units_left // units))
            turn.spend(16 + units * len(expired))
            # Logged like any removal, so that a backup with a slower clock cannot bring one back.
            if expired:
                self._replicator.log(slot, Removal(generation, expired, "expire"), now)
        return not segment.has_expired_entries(now)
