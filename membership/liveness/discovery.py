"""The nodes outside the view that this node hears: joiners, and the members of other clusters."""

from typing import NamedTuple

from ..messages import Heartbeat, Join
from ..timing import Timing
from ..view import Settings, View


class Joiner(NamedTuple):
    join: Join
    first_heard_at: float
    heard_at: float


class Outsider(NamedTuple):
    """A member of a view that this node is not in."""

    beat: Heartbeat
    heard_at: float


class Discovery:
    def __init__(self, timing: Timing) -> None:
        self.joiners: dict[int, Joiner] = {}
        self.outsiders: dict[int, Outsider] = {}
        self.clusters: dict[int, View] = {}  # the latest view fetched of each other cluster
        self._timing = timing

    def __contains__(self, node: int) -> bool:
        return node in self.joiners or node in self.outsiders

    def on_join(self, join: Join, now: float) -> bool:
        """True if this is news."""
        old = self.joiners.get(join.member.id)
        self.joiners[join.member.id] = Joiner(join, old.first_heard_at if old else now, now)
        self.outsiders.pop(join.member.id, None)
        return old is None or (old.join.hears, old.join.cluster) != (join.hears, join.cluster)

    def on_heartbeat(self, node: int, beat: Heartbeat, now: float) -> bool:
        """True if this is news."""
        old = self.outsiders.get(node)
        if old is None or old.beat.sequence < beat.sequence:
            self.outsiders[node] = Outsider(beat, now)
        self.joiners.pop(node, None)
        return old is None or old.beat.number != beat.number

    def on_view(self, view: View) -> None:
        self.clusters[view.cluster] = view

    def forget(self, node: int) -> None:
        self.joiners.pop(node, None)
        self.outsiders.pop(node, None)

    def expire(self, now: float) -> None:
        timeout_s = self._timing.failure_timeout_s
        # Joiners speak often, and admitting one that has gone costs a failure timeout.
        self.joiners = {n: j for n, j in self.joiners.items() if now - j.heard_at < timeout_s / 3}
        self.outsiders = {n: o for n, o in self.outsiders.items() if now - o.heard_at < timeout_s}
        heard = {outsider.beat.cluster for outsider in self.outsiders.values()}
        self.clusters = {key: view for key, view in self.clusters.items() if key in heard}

    def heard(self) -> tuple[int, ...]:
        return (*self.joiners, *self.outsiders)

    def working_clusters(self) -> dict[int, int]:
        """Each cluster that has a quorum, with the number of its members that say so."""
        sizes: dict[int, int] = {}
        for beat, _ in self.outsiders.values():
            if beat.quorate:
                sizes[beat.cluster] = sizes.get(beat.cluster, 0) + 1
        return sizes

    def newcomers(self, settings: Settings) -> set[int]:
        """The nodes that could come into a cluster of these settings, to stay."""
        nodes = {
            node
            for node, joiner in self.joiners.items()
            if joiner.join.settings.agree_with(settings)
        }
        for node, (beat, _) in self.outsiders.items():
            theirs = self.clusters.get(beat.cluster)
            if theirs and theirs.settings == settings and beat.quorate and not beat.leaving:
                nodes.add(node)
        return nodes
