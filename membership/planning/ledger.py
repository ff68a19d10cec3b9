"""How full a plan would make each node."""

from collections.abc import Mapping

from ..room import PLANNED_SHARE, Room
from ..view import View


class Ledger:
    """A copy that a node is to give up still counts: it goes only when all moves are done."""

    def __init__(self, view: View, rooms: Mapping[int, Room]) -> None:
        self._holders, self._rooms = view.placement.holders, rooms
        self.sizes = [
            rooms[primary].sizes.get(slot, 0) if primary else 0
            for slot, primary in enumerate(view.primaries)
        ]
        self._booked: set[tuple[int, int]] = set()
        self._loads = dict.fromkeys(rooms, 0)
        for slot, holders in enumerate(self._holders):
            for node in rooms.keys() & holders:
                self._loads[node] += self.sizes[slot]

    def limit_bytes(self, node: int) -> int:
        return self._rooms[node].limit_bytes

    def free_bytes(self, node: int, share: float) -> float:
        return share * self.limit_bytes(node) - self._loads[node]

    def has(self, node: int, slot: int) -> bool:
        """Whether the slot takes no more room there than is counted already."""
        return node in self._holders[slot] or (node, slot) in self._booked

    def fits(self, node: int, slot: int, share: float = PLANNED_SHARE) -> bool:
        if self.has(node, slot):
            return True
        is_small_enough = self._bytes(node, slot) <= self.free_bytes(node, share)
        return is_small_enough and not self.has_refused(node, slot)

    def has_refused(self, node: int, slot: int) -> bool:
        """Whatever the sizes say: its snapshot may be from before a `clear`."""
        return slot in self._rooms[node].refused

    def book(self, node: int, slot: int) -> None:
        if not self.has(node, slot):
            self._booked.add((node, slot))
            self._loads[node] += self._bytes(node, slot)

    def cancel(self, node: int, slot: int) -> None:
        if (node, slot) in self._booked:
            self._booked.remove((node, slot))
            self._loads[node] -= self._bytes(node, slot)

    def _bytes(self, node: int, slot: int) -> int:
        # A stale copy stays until its snapshot has come, and may be the larger.
        return max(self.sizes[slot], self._rooms[node].sizes.get(slot, 0))
