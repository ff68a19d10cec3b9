"""Holds a new primary back until the old one can no longer answer reads under its lease."""

from collections.abc import Iterable
from typing import NamedTuple

from ...membership.consensus.lease import LEASE_WAIT_S
from ...membership.standing import Standing
from ...membership.view import View, is_successor


class LeaseWait(NamedTuple):
    """For a node to have seen a view, to be dead, or to have outlasted any lease from before."""

    node: int | None  # None: it might be any
    number: int
    until: float

    @classmethod
    def begin(cls, node: int | None, view: View, now: float) -> "LeaseWait":
        return cls(node, view.number, now + LEASE_WAIT_S)

    def is_over(self, standing: Standing, now: float) -> bool:
        if now >= self.until or self.node == standing.me.id:
            return True
        if self.node is None:
            return False
        return (
            self.node in standing.peers.deaths
            or standing.peers.latest_seen(self.node) >= self.number
        )


def unfinished(waits: Iterable[LeaseWait], standing: Standing, now: float) -> list[LeaseWait]:
    return [wait for wait in waits if not wait.is_over(standing, now)]


class LeaseWaits:
    """For each slot, the former primaries that may still hold a lease."""

    def __init__(self, standing: Standing) -> None:
        self._standing = standing
        self._waits: dict[int, list[LeaseWait]] = {}

    def on_topology(self, old: View | None, new: View, now: float) -> None:
        if old is None:
            # A new node becomes a primary only by a transfer, which the old primary ends, or of a
            # slot whose holders are all dead. Either way no lease of theirs is left.
            return
        if not is_successor(old, new):
            # Any node may have been a primary in the views that this one missed.
            self.await_anyone(new, now)
            return
        for slot, (before, after) in enumerate(zip(old.primaries, new.primaries, strict=False)):
            if before and before != after:
                # Noted on every node, because the next primary may fail at once as well.
                self._waits.setdefault(slot, []).append(LeaseWait.begin(before, new, now))
        # Now, as a death is forgotten two views on, and the wait for that node would run its time.
        for slot in list(self._waits):
            self._prune(slot, now)

    def await_anyone(self, view: View, now: float) -> None:
        slots = range(len(view.primaries))
        self._waits = {slot: [LeaseWait.begin(None, view, now)] for slot in slots}

    def blocks(self, slot: int, now: float) -> bool:
        if slot in self._waits:
            self._prune(slot, now)
        return slot in self._waits

    def _prune(self, slot: int, now: float) -> None:
        if waits := unfinished(self._waits.pop(slot), self._standing, now):
            self._waits[slot] = waits
