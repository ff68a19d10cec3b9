"""What a backup lacks of a slot, on its way there one part at a time: a snapshot, or the log."""

import itertools

from ...membership.view import View
from ..storage.history import copy_of
from ..storage.log import UNKNOWN, Change
from ..storage.replica import Replica
from ..storage.store import Store
from .messages import Replicate, SnapshotAck, SnapshotPart
from .progress import RETRY_S

_LONGEST_RETRY_S = 10 * RETRY_S
_CATCH_UP_BYTES = 1 << 20


class Transfer:
    def __init__(self, view: View, slot: int, replica: Replica, number: int) -> None:
        self._number = number
        self._view, self._slot, self._position = view, slot, replica.position
        self._retries = replica.retry_records()
        self._feeds = list(map(copy_of, replica.feeds.values()))
        # All of it is read now, as the replica goes on changing.
        self._writes = itertools.chain(*map(replica.contents, replica.generations))
        self._write, self._next_write = next(self._writes, None), next(self._writes, None)
        self._index = 0
        self._sent_at, self._patience_s = float("-inf"), RETRY_S

    def part(self, now: float) -> SnapshotPart:
        """The one to send."""
        view, self._sent_at = self._view, now
        retries, feeds = (self._retries, self._feeds) if self._next_write is None else (None, [])
        where = self._slot, self._position, self._number, self._index
        return SnapshotPart(view.cluster, view.number, *where, self._write, retries, now, feeds)

    def on_ack(self, ack: SnapshotAck) -> bool:
        """True if the next part is due."""
        if (ack.transfer, ack.parts) != (self._number, self._index + 1):
            return False
        self._write, self._next_write = self._next_write, next(self._writes, None)
        self._index += 1
        self._patience_s = RETRY_S
        return True

    def time_out(self, now: float) -> bool:
        """True if the same part is due again."""
        if now - self._sent_at < self._patience_s:
            return False
        self._patience_s = min(2 * self._patience_s, _LONGEST_RETRY_S)
        return True


class CatchUp:
    """The changes that a backup has missed, from the primary's disk."""

    def __init__(self, view: View, slot: int, store: Store, position: int) -> None:
        self._view, self._slot, self._store = view, slot, store
        self.position = position  # of the backup
        self._sent_at = float("-inf")

    def part(self, now: float) -> Replicate | None:
        """None if the log does not go on from there."""
        changes, size, self._sent_at = list[Change](), 0, now
        for change in self._store.changes_after(self._slot, self.position):
            changes.append(change)
            size += change.size
            if size >= _CATCH_UP_BYTES:
                break
        # This fits no log, so that the answer shows whether more is missing.
        question = Change(self._slot, UNKNOWN, self._store.replicas[self._slot].position)
        view = self._view
        return Replicate(view.cluster, view.number, [*changes, question], now) if changes else None

    def time_out(self, now: float) -> bool:
        return now - self._sent_at >= _LONGEST_RETRY_S
