"""All that one node knows of the others. Only `Membership` tells it anything."""

from ..timing import Timing
from ..view import View
from .deaths import Deaths
from .detector import Detector
from .discovery import Discovery


class Peers:
    def __init__(self, me: int, timing: Timing, now: float) -> None:
        self.detector = Detector(timing, now)
        self.discovery = Discovery(timing)
        self.deaths = Deaths()
        self._me, self._timing = me, timing
        self._members: frozenset[int] = frozenset()  # none, unless this node is one of them
        self._latest_seen: dict[int, int] = {}

    def can_hear(self, node: int) -> bool:
        if node in self.deaths:
            return False
        if node == self._me or node in self.discovery:
            return True
        return node in self._members and node not in self.detector.suspects

    def gone_elsewhere(self, view: View) -> set[int]:
        """Those it lists that are heard in another cluster: admitted, they never knew of it."""
        outsiders = self.discovery.outsiders
        heard = view.listed.keys() & outsiders.keys()
        return {node for node in heard if outsiders[node].beat.cluster != view.cluster}

    def latest_seen(self, node: int) -> int:
        """The number of the latest view of this cluster that the node is known to have."""
        return self._latest_seen.get(node, 0)

    def leaving(self, view: View) -> set[int]:
        """Those who say so, whether or not the view does yet."""
        return {
            node for node, beat in self.detector.heartbeats.items() if beat.leaving
        } | view.leaving

    def note_seen(self, node: int, number: int) -> bool:
        """True if this is news."""
        if number <= self.latest_seen(node):
            return False
        self._latest_seen[node] = number
        return True

    def enter(self, old: View | None, view: View, is_member: bool, now: float) -> None:
        if old is None or old.cluster != view.cluster:
            self._latest_seen = {}  # each cluster numbers its own views
            self.detector = Detector(self._timing, now)
        else:
            self._latest_seen = {
                n: seen for n, seen in self._latest_seen.items() if n in old.listed
            }
        members = view.ids if is_member else ()
        self._members = frozenset(members)
        self.deaths.keep_only(old, view)
        self.detector.watch([node for node in members if node != self._me], now)
        for node in members:
            self.discovery.forget(node)

    def leave_cluster(self) -> None:
        self._members = frozenset()
