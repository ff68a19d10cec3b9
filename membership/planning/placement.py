"""Which members should own each segment: evenly, on different machines, and moving little."""

from collections import deque
from collections.abc import Mapping, Sequence, Set

from ..view import Member, Owners, sharers
from .ledger import Ledger


def assign(
    previous: Sequence[Owners],
    members: Sequence[Member],
    copies: int,
    ledger: Ledger | None = None,
    first_slot: int = 0,
    kept: Mapping[int, Set[int]] | None = None,
) -> list[Owners]:
    """Zero copies means all members. An assignment that is already even comes back unchanged.

    With a ledger, shares go by room, and a segment gets only the owners that it fits: perhaps none.
    A member that has `kept` some slots from an earlier time gets those first.
    """
    hosts = {member.id: member.host for member in sharers(members)}
    weights = {m.id: m.capacity or 1.0 for m in sharers(members)}
    if ledger:
        weights = {node: float(max(1, ledger.limit_bytes(node))) for node in weights}
    copies = min(copies or len(weights), len(weights))
    placement = _Placement(previous, weights, hosts, copies, ledger, first_slot, kept or {})
    # Where room may run out, no segment gets a third copy before all have had their second.
    for count in range(1, copies + 1) if ledger else [copies]:
        placement.fill(count)
    placement.even_out()
    owned = {segment: owners for segment, owners in enumerate(placement.owners) if owners}
    former = [previous[segment][0] if previous[segment] else 0 for segment in owned]
    primaries = _choose_primaries(list(owned.values()), former, weights)
    table: list[Owners] = [()] * len(previous)
    for (segment, owners), primary in zip(owned.items(), primaries, strict=True):
        table[segment] = primary, *(node for node in owners if node != primary)
    return table


def _cost(count: int, weight: float) -> float:
    """What one more segment costs a node that has `count`. Moves only ever lower the total."""
    return (count + 0.5) / weight


def _scatter(segment: int, node: int) -> int:
    """Breaks ties so that a node shares segments with many others, not with one twin."""
    return hash((segment, node, segment * node))


class _Placement:
    def __init__(
        self,
        previous: Sequence[Owners],
        weights: dict[int, float],
        hosts: dict[int, str],
        copies: int,
        ledger: Ledger | None,
        first_slot: int,
        kept: Mapping[int, Set[int]],
    ) -> None:
        self._ledger, self._first_slot, self._kept = ledger, first_slot, kept
        self._previous, self._weights, self._hosts, self._copies = previous, weights, hosts, copies
        self._machines = min(copies, len(set(hosts.values())))
        self.owners: list[list[int]] = []
        self._held: dict[int, set[int]] = {node: set() for node in weights}
        for segment, before in enumerate(previous):
            self.owners.append([])
            for node in before:
                if node in weights and self._may_own(segment, self.owners[segment], node):
                    self._add(segment, node)

    def _may_own(self, segment: int, others: list[int], node: int) -> bool:
        return self._spreads(others, node) and self._has_room(segment, node)

    def _has_room(self, segment: int, node: int) -> bool:
        return self._ledger is None or self._ledger.fits(node, self._first_slot + segment)

    def _spreads(self, others: list[int], node: int) -> bool:
        """Whether the copies can still span enough machines with `node` among them."""
        free = self._copies - len(others) - 1
        if free < 0 or node in others:
            return False
        if self._machines == 1:
            return True
        return len({self._hosts[node], *(self._hosts[n] for n in others)}) + free >= self._machines

    def _add(self, segment: int, node: int) -> None:
        self.owners[segment].append(node)
        self._held[node].add(segment)
        if self._ledger:
            self._ledger.book(node, self._first_slot + segment)

    def _remove(self, segment: int, node: int) -> None:
        self.owners[segment].remove(node)
        self._held[node].remove(segment)
        if self._ledger:
            self._ledger.cancel(node, self._first_slot + segment)

    def _lacks(self, node: int, segment: int) -> bool:
        return self._first_slot + segment not in self._kept.get(node, ())

    def _next_cost(self, node: int) -> float:
        return _cost(len(self._held[node]), self._weights[node])

    def _last_cost(self, node: int) -> float:
        return _cost(len(self._held[node]) - 1, self._weights[node])

    def fill(self, count: int) -> None:
        for segment, owners in enumerate(self.owners):
            while len(owners) < count and (fitting := self._candidates(segment)):
                fitting = [node for node in fitting if not self._lacks(node, segment)] or fitting
                choice = min((self._next_cost(n), _scatter(segment, n), n) for n in fitting)
                self._add(segment, choice[2])

    def _candidates(self, segment: int) -> list[int]:
        """Failing another machine, a second copy on the same one is better than none."""
        owners = self.owners[segment]
        roomy = [n for n in self._weights if n not in owners and self._has_room(segment, n)]
        spreading = [node for node in roomy if self._spreads(owners, node)]
        return spreading or [node for node in roomy if node in self._previous[segment]] or roomy

    def even_out(self) -> None:
        while self._move_one():
            pass

    def _move_one(self) -> bool:
        donors = sorted(self._weights, key=self._last_cost, reverse=True)
        for receiver in sorted(self._weights, key=self._next_cost):
            for donor in donors:
                if self._last_cost(donor) <= self._next_cost(receiver):
                    break
                movable = [
                    # A copy that was only just planned moves for free.
                    (donor in self._previous[segment], _scatter(segment, receiver), segment)
                    for segment in self._held[donor] - self._held[receiver]
                    if self._may_own(
                        segment, [n for n in self.owners[segment] if n != donor], receiver
                    )
                ]
                kept = [each for each in movable if not self._lacks(receiver, each[2])]
                if movable:
                    segment = min(kept or movable)[2]
                    self._remove(segment, donor)
                    self._add(segment, receiver)
                    return True
        return False


def _choose_primaries(
    owners: list[list[int]], former: list[int], weights: dict[int, float]
) -> list[int]:
    """Changing a primary moves no data, so long chains of changes are fine."""
    primaries = [old if old in now else now[0] for old, now in zip(former, owners, strict=True)]
    led: dict[int, set[int]] = {node: set() for node in weights}
    for segment, node in enumerate(primaries):
        led[node].add(segment)

    def hand_on(donor: int, visited: set[int]) -> bool:
        """Search breadth first for a less busy node, and pass one segment along each step to it."""
        relief = _cost(len(led[donor]) - 1, weights[donor])
        came_by: dict[int, int] = {}
        queue = deque([donor])
        visited.add(donor)
        while queue:
            node = queue.popleft()
            if _cost(len(led[node]), weights[node]) < relief:
                while node != donor:
                    segment = came_by[node]
                    giver, primaries[segment] = primaries[segment], node
                    led[giver].remove(segment)
                    led[node].add(segment)
                    node = giver
                return True
            for segment in led[node]:
                for other in owners[segment]:
                    if other not in visited:
                        visited.add(other)
                        came_by[other] = segment
                        queue.append(other)
        return False

    while True:
        # Nodes that could not relieve a busier donor cannot relieve a less busy one either.
        visited: set[int] = set()
        donors = sorted(weights, key=lambda n: _cost(len(led[n]) - 1, weights[n]), reverse=True)
        if not any(donor not in visited and hand_on(donor, visited) for donor in donors):
            return primaries
