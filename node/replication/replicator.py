"""How a primary gets its changes to the other owners, and learns that they hold them.

In each topology a primary first logs an empty change. A backup that can apply it has the primary's
history; one that cannot gets the changes that it missed, or a snapshot.
"""

import itertools
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from ...membership.ports import Ports
from ...membership.view import View
from ..storage.replica import Replica, first_stamp
from ..storage.store import Store
from .messages import Change, Part, PartsHeld, Positions, Replicate

_RETRY_S = 0.3
_MAX_TRANSFERS = 8
_MESSAGE_BYTES = 4 << 20
_UNKNOWN = -1


class Backup:
    __slots__ = ("counts", "needs_snapshot", "quiet_since", "repaired_at", "stamp")

    def __init__(self, is_holder: bool, now: float) -> None:
        self.stamp = _UNKNOWN  # how far it is known to have this topology's history
        self.counts = is_holder  # whether acknowledgements wait for it
        self.needs_snapshot = False
        self.quiet_since = now
        self.repaired_at = float("-inf")


class Lead:
    """A slot that this node is the primary of."""

    __slots__ = ("backups", "committed", "replica", "slot", "tail", "waiting")

    def __init__(self, slot: int, replica: Replica, backups: dict[int, Backup]) -> None:
        self.slot, self.replica, self.backups = slot, replica, backups
        self.committed = _UNKNOWN
        self.tail: deque[Change] = deque()  # the changes that some backup may lack
        self.waiting: deque[tuple[int, Any, Any]] = deque()  # a stamp, whom to tell, and what


class Transfer:
    """A snapshot on its way, one part at a time."""

    def __init__(self, view: View, lead: Lead) -> None:
        replica = lead.replica
        self._where = view.cluster, view.number, lead.slot, replica.stamp
        self._sessions = {session: last[:2] for session, last in replica.sessions.items()}
        self._runs = itertools.chain(*[b.runs(gen) for gen, b in replica.buckets.items()])
        self._upcoming = next(self._runs, None)
        self.part = self._make(0)
        self.patience_s = _RETRY_S

    def advance(self) -> None:
        self.part, self.patience_s = self._make(self.part.index + 1), _RETRY_S

    def _make(self, index: int) -> Part:
        run, self._upcoming = self._upcoming, next(self._runs, None)
        return Part(*self._where, index, run, None if self._upcoming else self._sessions)


class Replicator:
    """Lives for one topology, so that a change to the caches alone interrupts no transfer."""

    def __init__(
        self,
        me: int,
        view: View,
        store: Store,
        ports: Ports,
        on_commit: Callable[[Lead], None],
        former: "Replicator | None",
    ) -> None:
        self.view, self._store, self._ports, self._on_commit = view, store, ports, on_commit
        self._first_stamp = first_stamp(view.topology)
        self._outbox: defaultdict[int, list[Change]] = defaultdict(list)
        self._unsettled: dict[int, Lead] = {}
        self._transfers: dict[tuple[int, int], Transfer] = {}
        self._queued_transfers: deque[tuple[int, int]] = deque()
        self.leads: dict[int, Lead] = {}
        now = ports.now()
        for slot, primary in enumerate(view.primaries):
            if primary == me:
                holders = view.holders[slot]
                others = [n for n in (*holders, *view.targets[slot]) if n != me]
                backups = {node: Backup(node in holders, now) for node in others}
                lead = self.leads[slot] = Lead(slot, store.replicas[slot], backups)
                before = former.leads.get(slot) if former else None
                if before and before.tail and before.tail[-1].stamp == lead.replica.stamp:
                    lead.tail = before.tail
                self.log(lead, Change(slot, lead.replica.stamp, self._first_stamp + 1), now)

    def log(self, lead: Lead, change: Change, now: float) -> None:
        """Apply a change here, and queue it for the backups."""
        for node, backup in lead.backups.items():
            if not backup.needs_snapshot:
                self._outbox[node].append(change)
                if backup.stamp == change.after:
                    backup.quiet_since = now
        self._store.apply(lead.replica, change, now)
        if lead.backups:
            lead.tail.append(change)
            self._unsettled[lead.slot] = lead
        self._commit(lead)

    def _commit(self, lead: Lead) -> None:
        committed = everywhere = lead.replica.stamp
        for backup in lead.backups.values():
            if backup.stamp < everywhere:
                everywhere = backup.stamp
            if backup.counts and backup.stamp < committed:
                committed = backup.stamp
        while lead.tail and lead.tail[0].stamp <= everywhere:
            lead.tail.popleft()
        if not lead.tail:
            self._unsettled.pop(lead.slot, None)
        if committed > lead.committed:
            lead.committed = committed
            if lead.waiting:
                self._on_commit(lead)

    def has_moved(self, lead: Lead) -> bool:
        """Every target holds all that was acknowledged, and will hold all that is from now on."""
        return all(b.counts and b.stamp >= max(lead.committed, 0) for b in lead.backups.values())

    def on_positions(self, node: int, message: Positions, now: float) -> None:
        for slot, stamp in message.stamps.items():
            lead = self.leads[slot]
            backup = lead.backups[node]
            # Only this primary issues stamps of this topology, so such a stamp is of its history.
            if stamp > self._first_stamp and stamp > backup.stamp:
                backup.stamp, backup.counts, backup.quiet_since = stamp, True, now
                if backup.needs_snapshot:
                    backup.needs_snapshot = False
                    self._transfers.pop((slot, node), None)
                    self._outbox[node].extend(c for c in lead.tail if c.stamp > stamp)
                self._commit(lead)
        for slot in message.gaps:
            self._repair(self.leads[slot], node, message.stamps[slot], now)
        if self._queued_transfers:
            self._start_transfers(now)

    def _repair(self, lead: Lead, node: int, stamp: int, now: float) -> None:
        backup = lead.backups[node]
        if backup.needs_snapshot or stamp < backup.stamp or now - backup.repaired_at < _RETRY_S / 2:
            return
        backup.repaired_at = now
        if stamp > self._first_stamp or any(change.after == stamp for change in lead.tail):
            self._outbox[node].extend(change for change in lead.tail if change.stamp > stamp)
        else:
            backup.needs_snapshot = True
            self._queued_transfers.append((lead.slot, node))

    def _start_transfers(self, now: float) -> None:
        while self._queued_transfers and len(self._transfers) < _MAX_TRANSFERS:
            slot, node = key = self._queued_transfers.popleft()
            if self.leads[slot].backups[node].needs_snapshot:
                self._transfers[key] = Transfer(self.view, self.leads[slot])
                self._send_part(node, self._transfers[key], now)

    def _send_part(self, node: int, transfer: Transfer, now: float) -> None:
        transfer.part.sent_at = now
        self._ports.send(node, transfer.part)

    def on_parts_held(self, node: int, message: PartsHeld, now: float) -> None:
        transfer = self._transfers.get((message.slot, node))
        if transfer and (message.stamp, message.count - 1) == (
            transfer.part.stamp,
            transfer.part.index,
        ):
            transfer.advance()
            self._send_part(node, transfer, now)

    def tick(self, now: float) -> None:
        for lead in self._unsettled.values():
            for node, backup in lead.backups.items():
                behind = backup.stamp < lead.replica.stamp and not backup.needs_snapshot
                if behind and now - backup.quiet_since >= _RETRY_S:
                    # Only ask where it is: sending data again would clog a link that is just slow.
                    backup.quiet_since = now
                    self._outbox[node].append(Change(lead.slot, _UNKNOWN, lead.replica.stamp))
        for (_, node), transfer in self._transfers.items():
            if now - transfer.part.sent_at >= transfer.patience_s:
                transfer.patience_s = min(2 * transfer.patience_s, 10 * _RETRY_S)
                self._send_part(node, transfer, now)

    def flush(self) -> None:
        if not self._outbox:
            return
        outbox, self._outbox = self._outbox, defaultdict(list)
        view = self.view
        for node, changes in outbox.items():
            start = size = 0
            for end, change in enumerate(changes, 1):
                if end < len(changes):
                    size += sum(map(len, change.records or ())) + sum(map(len, change.keys))
                if size >= _MESSAGE_BYTES or end == len(changes):
                    some, now = changes[start:end], self._ports.now()
                    self._ports.send(node, Replicate(view.cluster, view.number, some, now))
                    start, size = end, 0
