"""The nodes outside the view that this node hears: would-be joiners, and other clusters."""

from dataclasses import dataclass

from ..messages import Heartbeat, Join
from ..ports import Timing
from ..view import View


@dataclass
class Joiner:
    join: Join
    first_heard_at: float
    heard_at: float


class Discovery:
    def __init__(self, timing: Timing) -> None:
        self.seekers: dict[int, Joiner] = {}
        self.outsiders: dict[int, tuple[Heartbeat, float]] = {}  # members of views we are not in
        self.clusters: dict[int, View] = {}  # the latest view fetched of each other cluster
        self._timing = timing

    def on_join(self, join: Join, now: float) -> bool:
        """True if this is news."""
        old = self.seekers.get(join.member.id)
        self.seekers[join.member.id] = Joiner(join, old.first_heard_at if old else now, now)
        self.outsiders.pop(join.member.id, None)
        return old is None or (old.join.hears, old.join.cluster) != (join.hears, join.cluster)

    def on_heartbeat(self, node: int, beat: Heartbeat, now: float) -> bool:
        old = self.outsiders.get(node)
        if old is None or old[0].serial < beat.serial:
            self.outsiders[node] = beat, now
        self.seekers.pop(node, None)
        return old is None or old[0].number != beat.number

    def forget(self, node: int) -> None:
        self.seekers.pop(node, None)
        self.outsiders.pop(node, None)

    def expire(self, now: float) -> None:
        timeout_s = self._timing.failure_timeout_s
        # Seekers speak often, and admitting one that has gone costs a failure timeout.
        self.seekers = {n: s for n, s in self.seekers.items() if now - s.heard_at < timeout_s / 3}
        self.outsiders = {n: o for n, o in self.outsiders.items() if now - o[1] < timeout_s}
        heard = {beat.cluster for beat, _ in self.outsiders.values()}
        self.clusters = {key: view for key, view in self.clusters.items() if key in heard}

    def heard(self) -> tuple[int, ...]:
        return (*self.seekers, *self.outsiders)

    def working_clusters(self) -> dict[int, int]:
        """Each cluster that has a quorum, with the number of its members that say so."""
        sizes: dict[int, int] = {}
        for beat, _ in self.outsiders.values():
            if beat.quorate:
                sizes[beat.cluster] = sizes.get(beat.cluster, 0) + 1
        return sizes
