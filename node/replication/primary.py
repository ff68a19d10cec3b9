"""Takes the operations on the slots that this node is the primary of, each when its time comes."""

from collections import OrderedDict

from msgspec.structs import replace

from ...membership.effects import Effect, Send, Wake
from ...membership.standing import Standing
from ...membership.view import CacheInfo, View
from ...transport.errors import DamagedDataError, DiskFullError, MemoryFullError, WatchError
from ...transport.wire.frames import Failure
from .. import operations
from ..operations import Found, Get, Poll
from ..storage.disk_blocks import UnreadableError
from ..storage.store import Store
from .bounds import Bounds
from .counters import CacheCounters, Counters
from .lease_wait import LeaseWaits
from .messages import Ack, AskWeight, Forward, Inquiry, NotHeld, Outcome, SnapshotAck, Weight
from .performer import Performer, Work
from .polls import Polls
from .reads import Reading
from .replicator import Asker, Replicator
from .segments import Segments
from .turn import NotYetError, Turn
from .write_room import WriteRoom

_REFUSALS_KEPT = 10_000
_POLL_S = 1.0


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
        self._bounds = Bounds(standing.me.id, store, self._replicator)
        room = WriteRoom(standing, store, self._segments)
        self._performer = Performer(store, self._replicator, self._segments, room)
        poll_s = min(_POLL_S, standing.timing.operation_timeout_s / 3)
        self._polls = Polls(view, store, self._replicator, poll_s)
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
        if self._effects or self._replicator.news or self._replicator.has_sends:
            return True
        return bool(self._bounds) and self._bounds.has_effects

    def take_effects(self, now: float) -> list[Effect]:
        effects, self._effects = self._effects, []
        effects += self._replicator.flush(now)
        if self._replicator.news:
            effects += self._polls.wake(now)
        return effects + self._bounds.take_effects() if self._bounds else effects

    def enter(self, view: View, counters: Counters, now: float) -> None:
        """For each view of its topology: bring the slots in line with the caches."""
        self._view = view
        self._replicator.enter(view)
        self._caches = {c.generation: (c, counters[name]) for name, c in view.caches.items()}
        self._segments.enter(view, now)
        self._polls.enter(view)
        self._bounds.enter(view, counters)

    def on_ack(self, node: int, ack: Ack | SnapshotAck, now: float) -> None:
        if not isinstance(ack, Ack):
            self._replicator.on_snapshot_ack(node, ack, now)
            return
        self._replicator.on_ack(node, ack, now)
        if self._view.moving and not self._has_moved:
            self._effects.append(Wake())

    def on_census(self, node: int, message: AskWeight | Weight, now: float) -> None:
        if bounded := self._bounds.get(message.generation):
            bounded.on_message(node, message)
            self.resume(now)

    def on_synced(self, slots: list[int], now: float) -> None:
        self._replicator.on_synced(slots)
        if self._held:
            self.resume(now)

    def tick(self, now: float) -> None:
        self._replicator.tick(now)
        self._effects += self._polls.time_out(now)
        self._turn = Turn()
        self.resume(now)

    def sweep(self, now: float) -> None:
        self._segments.sweep(now)
        for bounded in self._bounds.values():
            bounded.sweep()
        self.resume(now)

    def resume(self, now: float) -> None:
        """It begins a new turn only at a tick, since several events may come in one."""
        self._bounds.advance(self._turn, now)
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
            if bounded := self._bounds.get(info.generation):
                bounded.touch(slot, get.keys, now)
        return Found([payload])

    def on_inquiry(self, origin: int, inquiry: Inquiry) -> None:
        asker = origin, inquiry.ticket
        if not (asker in self._held or self._polls.holds(asker) or self._replicator.owes(asker)):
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
        bounded, later = self._bounds.get(forward.generation), {}
        work = Work(
            forward, self._view, Reading(forward.hidden), cache[1], bounded, self._turn, now
        )
        for slot, operation in forward.operations.items():
            try:
                if self._lease_waits.blocks(slot, now):  # a former primary may still answer reads
                    raise NotYetError
                if type(operation) is Poll:
                    self._effects += self._polls.serve(asker, slot, operation, cache[0], now)
                    continue
                segment = self._segments.ready_for(operation, slot, cache[0], self._turn, now)
                result = self._performer.perform(slot, segment, operation, work)
                if self._store.replicas[slot].is_damaged:
                    raise UnreadableError
            except (NotYetError, UnreadableError):  # after damage, a view names another primary
                later[slot] = operation
            except (MemoryFullError, DiskFullError, DamagedDataError, WatchError) as error:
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
