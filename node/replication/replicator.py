"""How a primary gets its changes to the other owners, and answers once they hold them.

In each topology a primary first logs an empty change. A backup that can apply it has the primary's
history; one that cannot gets the changes that it missed, or a snapshot.
"""

import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...membership.effects import Send
from ...membership.view import View
from ..operations import AnyResult
from ..storage.disk import NEVER
from ..storage.disk_blocks import UnreadableError
from ..storage.log import UNKNOWN, Change, Edit, RetryRecord, first_position
from ..storage.store import Store
from .messages import Ack, Outcome, Replicate, SnapshotAck
from .progress import SlotProgress
from .transfer import CatchUp, Transfer

_MAX_TRANSFERS = 8
_MESSAGE_BYTES = 1 << 20
# Of a slot's stable changes, for targets that lack them. Without them, one needs a snapshot.
_KEPT_BYTES, _KEPT_FOR_TRANSFER_BYTES = 64 << 10, 8 << 20

Asker = tuple[int, int]  # the node that forwarded a request, and its ticket there


class _Unstable(NamedTuple):
    position: int
    asker: Asker
    result: AnyResult


class Replicator:
    """Lives for one topology, so that a change to the caches alone interrupts no transfer.

    What its events leave to be sent, `flush` returns.
    """

    def __init__(
        self, me: int, view: View, store: Store, former: "Replicator | None", now: float
    ) -> None:
        self.news: set[int] = set()  # watched slots where more is stable; its reader empties it
        self._view, self._store = view, store
        self._first_position = first_position(view.topology_id)
        self._progress: dict[int, SlotProgress] = {}  # of the slots that it is the primary of
        self._unsettled: set[int] = set()
        self._unstable: defaultdict[int, deque[_Unstable]] = defaultdict(deque)
        self._transfers: dict[tuple[int, int], Transfer | CatchUp] = {}  # by slot and backup
        self._transfer_numbers = itertools.count()
        self._queued_transfers: deque[tuple[int, int, int]] = deque()  # with its position
        self._changes_for: defaultdict[int, list[Change]] = defaultdict(list)
        self._results_for: defaultdict[Asker, dict[int, AnyResult]] = defaultdict(dict)
        self._parts: list[Send] = []
        for slot in [slot for slot, primary in enumerate(view.primaries) if primary == me]:
            replica = store.replicas[slot]
            if replica.is_damaged:  # another view takes it away
                continue
            position, synced = replica.position, replica.synced if store.is_durable else NEVER
            holders = view.placement.holders[slot][1:]
            targets = [node for node in view.placement.targets[slot] if node != me]
            self._progress[slot] = SlotProgress(position, holders, targets, now, synced)
            if former is not None and slot in former._progress:
                self._progress[slot].inherit(former._progress[slot])
            self._append(Change(slot, position, self._first_position + 1), now)

    @property
    def slots(self) -> Collection[int]:
        return self._progress.keys()

    @property
    def has_sends(self) -> bool:
        return bool(self._results_for or self._parts or self._are_changes_due)

    @property
    def _are_changes_due(self) -> bool:
        """Small ones leave with the commit that has them, so the backups sync them as one too."""
        return bool(self._changes_for) and not self._store.is_gathering

    def backups_of(self, slot: int) -> Collection[int]:
        return self._progress[slot].backups

    def is_stable(self, slot: int) -> bool:
        """Whether it is the primary, and all owners have all that it has."""
        progress = self._progress.get(slot)
        return progress is not None and progress.stable == progress.position

    def stable_position(self, slot: int) -> int:
        return self._progress[slot].stable

    def is_log_full(self, slot: int) -> bool:
        """Writes must wait for a transfer, which needs all that was logged since it began."""
        return bool(self._transfers) and self._progress[slot].kept_bytes > _KEPT_FOR_TRANSFER_BYTES

    def owes(self, asker: Asker) -> bool:
        waiting = (each for slot in self._unsettled for each in self._unstable.get(slot, ()))
        return asker in self._results_for or any(each.asker == asker for each in waiting)

    def has_moved(self, slot: int) -> bool:
        return self._progress[slot].has_moved

    def enter(self, view: View) -> None:
        """A backup must know of a cache before it gets its entries, so messages name this view."""
        self._view = view

    def log(
        self, slot: int, edit: Edit | None, now: float, retry: RetryRecord | None = None
    ) -> None:
        """It takes effect here at once."""
        position = self._progress[slot].position
        self._append(Change(slot, position, position + 1, edit, retry), now)

    def _append(self, change: Change, now: float) -> None:
        self._store.apply(change, now)
        for node in self._progress[change.slot].append(change, now):
            self._changes_for[node].append(change)
        if not self._progress[change.slot].is_settled:
            self._unsettled.add(change.slot)
        elif self._store.replicas[change.slot].feeds:
            self.news.add(change.slot)

    def answer(self, asker: Asker, slot: int, result: AnyResult) -> None:
        """Once every owner has the state that it was found in, so that no failover can undo it."""
        progress = self._progress[slot]
        if progress.stable == progress.position:
            self._results_for[asker][slot] = result
        else:
            self._unstable[slot].append(_Unstable(progress.position, asker, result))

    def on_ack(self, node: int, ack: Ack, now: float) -> None:
        for slot, position in ack.positions.items():
            # An earlier position says nothing: it may be on the log of another primary.
            if position > self._first_position:
                self._advance(slot, node, position, now)
        for slot in ack.gaps:
            transfer = self._transfers.get((slot, node))
            if isinstance(transfer, CatchUp) and ack.positions[slot] > transfer.position:
                transfer.position = ack.positions[slot]
                self._send_part(slot, node, now)
            changes = self._progress[slot].on_gap(node, ack.positions[slot], now)
            if changes is None:
                self._queued_transfers.append((slot, node, ack.positions[slot]))
            elif changes:
                self._changes_for[node] += changes
        if self._queued_transfers:
            self._start_transfers(now)

    def _advance(self, slot: int, node: int, position: int, now: float) -> None:
        progress = self._progress[slot]
        if missed := progress.on_ack(node, position, now):
            self._changes_for[node] += missed
        if self._transfers and not progress.needs_snapshot(node):
            self._transfers.pop((slot, node), None)
        self._release(slot, progress)

    def on_synced(self, slots: list[int]) -> None:
        for slot in slots:
            if progress := self._progress.get(slot):
                progress.on_synced(self._store.replicas[slot].synced)
                self._release(slot, progress)

    def _release(self, slot: int, progress: SlotProgress) -> None:
        unstable = self._unstable.get(slot)
        if self._store.replicas[slot].feeds:
            self.news.add(slot)
        if progress.is_settled:
            self._unsettled.discard(slot)
        while unstable and unstable[0].position <= progress.stable:
            _, asker, result = unstable.popleft()
            self._results_for[asker][slot] = result

    def _start_transfers(self, now: float) -> None:
        while self._queued_transfers and len(self._transfers) < _MAX_TRANSFERS:
            slot, node, position = self._queued_transfers.popleft()
            if self._progress[slot].needs_snapshot(node):
                self._transfers[slot, node] = CatchUp(self._view, slot, self._store, position)
                self._send_part(slot, node, now)

    def _send_part(self, slot: int, node: int, now: float) -> None:
        """Where the log will not do, a snapshot takes over."""
        replica = self._store.replicas[slot]
        if replica.is_damaged:
            del self._transfers[slot, node]
        elif part := self._transfers[slot, node].part(now):
            self._parts.append(Send(node, part))
        else:
            with contextlib.suppress(UnreadableError):
                number = next(self._transfer_numbers)
                self._transfers[slot, node] = Transfer(self._view, slot, replica, number)
            self._send_part(slot, node, now)

    def on_snapshot_ack(self, node: int, ack: SnapshotAck, now: float) -> None:
        transfer = self._transfers.get((ack.slot, node))
        with contextlib.suppress(UnreadableError):
            if isinstance(transfer, Transfer) and transfer.on_ack(ack):
                self._send_part(ack.slot, node, now)

    def tick(self, now: float) -> None:
        in_transfer = {slot for slot, _ in self._transfers}
        for slot in self._unsettled:
            progress = self._progress[slot]
            if slot not in in_transfer:
                progress.trim(_KEPT_BYTES)
            for node in progress.take_overdue(now):
                # Only ask where it is: sending data again would clog a link that is just slow.
                self._changes_for[node].append(Change(slot, UNKNOWN, progress.position))
        for (slot, node), transfer in list(self._transfers.items()):
            if transfer.time_out(now):
                self._send_part(slot, node, now)

    def flush(self, now: float) -> list[Send]:
        view, sends, self._parts = self._view, self._parts, []
        while self._are_changes_due:
            node, changes = self._changes_for.popitem()
            for some in _in_messages(changes) if len(changes) > 1 else [changes]:
                sends.append(Send(node, Replicate(view.cluster, view.number, some, now)))
        while self._results_for:
            (node, ticket), results = self._results_for.popitem()
            sends.append(Send(node, Outcome(ticket, results)))
        return sends


def _in_messages(changes: list[Change]) -> Iterator[list[Change]]:
    start = size = 0
    for end, change in enumerate(changes[:-1], 1):
        size += change.size
        if size >= _MESSAGE_BYTES:
            yield changes[start:end]
            start, size = end, 0
    yield changes[start:]
