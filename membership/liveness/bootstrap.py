"""When a node that belongs to no cluster may found one."""

from ..timing import Timing
from ..view import Member
from .knowledge import KnownPeers


class Bootstrap:
    def __init__(self, me: Member, timing: Timing, initial_size: int, now: float) -> None:
        self._me, self._timing, self._initial_size = me, timing, initial_size
        self._listen_until = now + timing.discovery_s
        self._ban = ""

    def forbid(self, reason: str) -> None:
        self._ban = reason

    def listen_for(self, seconds: float, now: float) -> None:
        """At least so long, as a cluster may be about to show itself."""
        self._listen_until = max(self._listen_until, now + seconds)

    def peer_linked(self, now: float) -> None:
        """What it was listening for can speak now."""
        self._listen_until = min(self._listen_until, now + self._timing.discovery_s)

    def obstacle(self, peers: KnownPeers, is_homeless: bool, now: float) -> str | None:
        discovery = peers.discovery
        # An empty cluster must not take the place of one that has data.
        if discovery.outsiders or any(joiner.join.number for joiner in discovery.joiners.values()):
            if discovery.working_clusters():
                return "it is joining the cluster that it hears"
            return "the cluster that it hears has no majority; `gridnode status` on it says why"
        if is_homeless:
            return (
                "it has set its data aside, and founds no empty cluster; start a node that has "
                "the cluster's data, or to begin anew run: gridnode shutdown, and gridnode wipe"
            )
        if self._ban:
            return self._ban
        if awaited := awaited_peers(self._me, peers):
            names = sorted({peer.name for peer in awaited})
            return (
                f"a node of this host stopped while {', '.join(names)} ran on other "
                f"hosts; if they are gone for good, run: gridnode declare-dead {' '.join(names)}"
            )
        found = len(discovery.joiners) + 1
        if found < self._initial_size:
            return f"initialClusterSize is {self._initial_size}, and it knows of {found} so far"
        # Of nodes that start together, the one with the lowest id founds.
        if now < self._listen_until or any(node < self._me.id for node in discovery.joiners):
            return "it is looking for other nodes"
        return None


def awaited_peers(me: Member, peers: KnownPeers) -> list[Member]:
    """Nodes on other hosts that may still run the cluster which a node of this host fell out of."""
    awaited = {
        member.id: member
        for votes in peers.deaths.witnessed.values()
        if votes.view is not None and votes.view.ended in ("", "stopped")
        for member in votes.view.listed.values()
        if member.host != me.host and member.id not in peers.deaths
    }
    return list(awaited.values())
