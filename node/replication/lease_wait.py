"""Holds a new primary back until the old one can no longer answer reads under its lease."""

from typing import NamedTuple

from ...membership.consensus.lease import LEASE_WAIT_S
from ...membership.protocol import Membership
from ...membership.view import View


class Wait(NamedTuple):
    """For a node to have seen a view, to be dead, or to have outlasted any lease from before."""

    node: int
    number: int
    until: float

    def is_over(self, membership: Membership, now: float) -> bool:
        return (
            now >= self.until
            or membership.seen_in.get(self.node, 0) >= self.number
            or self.node in membership.deaths
            or self.node == membership.me.id
        )


class Fence:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._waits: dict[int, list[Wait]] = {}

    def on_view(self, old: View | None, new: View, now: float) -> None:
        until = now + LEASE_WAIT_S
        self._waits = {slot: waits for slot, waits in self._waits.items() if self._open(waits, now)}
        if old is None:
            return  # it becomes a primary by handover, or of a slot whose holders are all dead
        if (old.cluster, old.number + 1) != (new.cluster, new.number):
            # Any node may have been a primary in the views that this one missed.
            self._waits = {slot: [Wait(0, 1, until)] for slot in range(len(new.primaries))}
            return
        for slot, (before, after) in enumerate(zip(old.primaries, new.primaries, strict=True)):
            if before and before != after:
                # Noted on every node, because the next primary may fail at once as well.
                self._waits.setdefault(slot, []).append(Wait(before, new.number, until))

    def blocks(self, slot: int, now: float) -> bool:
        waits = self._waits.get(slot)
        if waits is None:
            return False
        if not self._open(waits, now):
            del self._waits[slot]
        return bool(waits)

    def _open(self, waits: list[Wait], now: float) -> bool:
        waits[:] = [wait for wait in waits if not wait.is_over(self._membership, now)]
        return bool(waits)
