"""A node's part as a backup: it follows the logs of its primaries, or takes their snapshots."""

from ...membership.view import View
from ..storage.log import first_position
from ..storage.replica import Replica
from ..storage.store import Store
from .messages import Ack, Replicate, SnapshotAck, SnapshotPart


class _Arriving:
    """A snapshot is built on the side: a holder's copy must stay whole until the new one is."""

    def __init__(self, epoch: int, position: int) -> None:
        self.replica = Replica(epoch, position)
        self.parts = 0

    def add(self, part: SnapshotPart, now: float) -> bool:
        """True if that has made it whole."""
        if (part.position, part.index) != (self.replica.position, self.parts):
            return False
        self.parts += 1
        if part.write is not None:
            self.replica.edit(part.write, now - part.sent_at)
        for retry in part.retries or ():
            self.replica.remember(retry, now)
        return part.retries is not None


class Backup:
    """Lives for one topology."""

    def __init__(self, view: View, store: Store) -> None:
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
        return Ack(message.cluster, message.number, positions, sorted(gaps))

    def on_snapshot(self, part: SnapshotPart, now: float) -> Ack | SnapshotAck:
        slot, current = part.slot, self._store.replicas[part.slot]
        if current.position >= part.position:  # a late one must not undo what it has acknowledged
            return Ack(part.cluster, part.number, {slot: current.position}, [])
        arriving = self._arriving.get(slot)
        if arriving is None or arriving.replica.position < part.position:
            arriving = self._arriving[slot] = _Arriving(current.epoch, part.position)
        if not arriving.add(part, now):
            position = arriving.replica.position
            return SnapshotAck(part.cluster, part.number, slot, position, arriving.parts)
        self._store.install(slot, self._arriving.pop(slot).replica)
        return Ack(part.cluster, part.number, {slot: part.position}, [])
