"""How full a plan would make each node."""

from collections.abc import Mapping, Sequence

from ..room import PLANNED_SHARE, Room
from ..view import Owners, View


class Ledger:
    """A copy that a node is to give up still counts: it goes only when all moves are done."""

    def __init__(self, view: View, rooms: Mapping[int, Room]) -> None:
        self._holders, self._rooms = view.placement.holders, rooms
        self.sizes = [
            rooms[primary].sizes.get(slot, 0) if primary else 0
            for slot, primary in enumerate(view.primaries)
        ]
        self._booked: set[tuple[int, int]] = set()
        self._loads = {node: room.held_bytes for node, room in rooms.items()}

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

    def excess_bytes(self, targets: Sequence[Owners]) -> int:
        """By how much the nodes would be over their planned share, once these were the holders."""
        loads = {node: room.held_bytes for node, room in self._rooms.items()}
        for size, before, after in zip(self.sizes, self._holders, targets, strict=True):
            for node in loads.keys() & (set(before) ^ set(after)):
                loads[node] += size if node in after else -size
        return sum(max(0, loads[n] - int(PLANNED_SHARE * self.limit_bytes(n))) for n in loads)

    def _bytes(self, node: int, slot: int) -> int:
        # A stale copy stays until its snapshot has come, and may be the larger.
        return max(self.sizes[slot], self._rooms[node].sizes.get(slot, 0))
