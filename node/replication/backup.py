"""A node's part as a backup: it follows the logs of its primaries, or takes their snapshots."""

from ...membership.view import View
from ..storage.log import first_position
from ..storage.store import Store
from .messages import Ack, Replicate, SnapshotAck, SnapshotPart
from .room import may_grow, room_taken_by


class _Arriving:
    """A snapshot is built on the side: a holder's copy must stay whole until the new one is."""

    def __init__(self, store: Store, epoch: int, part: SnapshotPart) -> None:
        self.replica, self.transfer = store.new_replica(epoch, part.position), part.transfer
        self.parts, self._store = 0, store

    def add(self, part: SnapshotPart, now: float) -> bool:
        """True if that has made it whole."""
        if (part.transfer, part.index) != (self.transfer, self.parts):
            return False
        self.parts += 1
        if part.write is not None:
            self._store.add_to(self.replica, part.write, now - part.sent_at)
        for retry in part.retries or ():
            self.replica.remember(retry, now)
        self._store.history.adopt(self.replica, part.feeds, now)
        return part.retries is not None


class Backup:
    """Lives for one topology."""

    def __init__(self, me: int, view: View, store: Store) -> None:
        self.refused: set[int] = set()  # the slots that did not fit; for reading
        self._me, self._view = me, view
        self._store, self._first_position = store, first_position(view.topology_id)
        self._arriving: dict[int, _Arriving] = {}

    def on_replicate(self, message: Replicate, now: float) -> Ack:
        positions, gaps = {}, set[int]()
        for change in message.changes:
            replica = self._store.replicas[change.slot]
            if change.after == replica.position:
                # Hosts' clocks differ, so only the time that an entry has left carries over.
                self._store.apply(change, now, now - message.sent_at)
            elif replica.position < max(self._first_position, change.position):
                # It is behind, or has changes of an earlier primary that this one never got.
                gaps.add(change.slot)
            positions[change.slot] = replica.position
        for slot in self._store.damaged:  # it stays silent until a view has taken note
            positions.pop(slot, None)
            gaps.discard(slot)
        return Ack(message.cluster, message.number, positions, sorted(gaps))

    def on_snapshot(self, part: SnapshotPart, now: float) -> Ack | SnapshotAck:
        slot, current = part.slot, self._store.replicas[part.slot]
        if current.is_damaged:
            return Ack(part.cluster, part.number, {}, [])
        if current.position >= part.position:  # a late one must not undo what it has acknowledged
            return Ack(part.cluster, part.number, {slot: current.position}, [])
        arriving = self._arriving.get(slot)
        if arriving is None or arriving.transfer < part.transfer:
            arriving = self._arriving[slot] = _Arriving(self._store, current.epoch, part)
        is_whole = slot not in self.refused and arriving.add(part, now)
        if slot in self.refused or not self._has_room(slot):
            self.refused.add(slot)  # the next topology has other targets
            del self._arriving[slot]
            return SnapshotAck(part.cluster, part.number, slot, part.transfer, 0)
        if not is_whole:
            return SnapshotAck(part.cluster, part.number, slot, arriving.transfer, arriving.parts)
        self._store.install(slot, self._arriving.pop(slot).replica)
        positions = {} if slot in self._store.damaged else {slot: part.position}
        return Ack(part.cluster, part.number, positions, [])

    def _has_room(self, slot: int) -> bool:
        """A holder refuses nothing, as its primary's answers wait for it."""
        growth = {
            each: max(0, room_taken_by(new.replica) - room_taken_by(self._store.replicas[each]))
            for each, new in self._arriving.items()
        }
        if not growth[slot] or self._me in self._view.placement.holders[slot]:
            return True
        return may_grow(self._store, self._view, slot, sum(growth.values()))
