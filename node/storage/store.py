"""All the copies that a node holds, and its part as a backup for their primaries."""

from collections import Counter

from ...membership.view import View
from ..replication.messages import Change, Part, PartsHeld, Positions, Replicate
from .replica import Replica, first_stamp, shifted


class Store:
    def __init__(self, me: int, limit_bytes: int) -> None:
        self.replicas: dict[int, Replica] = {}
        self.size = 0
        self.limit_bytes = limit_bytes
        self.usage: dict[str, Counter[str]] = {}  # by cache: hits, misses, stores and removes
        self.segments_received = self.bytes_received = 0
        self._me = me
        self._topology = 0
        self._arriving: dict[int, tuple[Replica, int]] = {}  # a snapshot, and its parts so far

    def take_all(self) -> dict[int, Replica]:
        replicas, self.replicas, self.size = self.replicas, {}, 0
        return replicas

    def adopt(self, view: View) -> None:
        """Keep what this node owns or is to own in a view that includes it. The rest is stale."""
        self._topology = view.topology
        self._arriving.clear()
        kept = {}
        for slot, born in enumerate(view.born):
            if self._me in view.holders[slot] or self._me in view.targets[slot]:
                replica = self.replicas.get(slot)
                if replica is None or replica.born != born:
                    replica = Replica(born)
                kept[slot] = replica
        self.replicas = kept
        self.size = sum(replica.size for replica in kept.values())

    def apply(self, replica: Replica, change: Change, now: float) -> None:
        self.size += replica.apply(change, now)

    def on_replicate(self, message: Replicate, now: float) -> Positions:
        stamps, gaps, this_topology = {}, set(), first_stamp(self._topology)
        for change in message.changes:
            replica = self.replicas[change.slot]
            if change.after == replica.stamp:
                # Hosts' clocks differ, so only the time that is left carries over.
                change.expiries = shifted(change.expiries, now - message.sent_at)
                self.apply(replica, change, now)
            elif replica.stamp < this_topology or replica.stamp < change.stamp:
                gaps.add(change.slot)
            stamps[change.slot] = replica.stamp
        return Positions(message.cluster, message.number, stamps, sorted(gaps))

    def on_part(self, part: Part, now: float) -> Positions | PartsHeld:
        slot, current = part.slot, self.replicas[part.slot]
        if current.stamp < part.stamp:
            # Built on the side: a holder's copy must stay whole until the new one is.
            draft, held = self._arriving.get(slot, (None, 0))
            if draft is None or draft.stamp < part.stamp:
                draft, held = Replica(current.born), 0
                draft.stamp = part.stamp
            is_next = draft.stamp == part.stamp and part.index == held
            if is_next and (run := part.run):
                bucket = draft.bucket(run.generation)
                bucket.put(run.keys, run.records, shifted(run.expiries, now - part.sent_at))
                bucket.note_files(run.files)
            if not is_next or part.sessions is None:
                self._arriving[slot] = draft, held + is_next
                return PartsHeld(part.cluster, part.number, slot, draft.stamp, held + is_next)
            draft.sessions = {session: (*last, now) for session, last in part.sessions.items()}
            self._arriving.pop(slot, None)
            self.size += draft.size - current.size
            self.segments_received += 1
            self.bytes_received += draft.size
            current = self.replicas[slot] = draft
        return Positions(part.cluster, part.number, {slot: current.stamp}, [])
