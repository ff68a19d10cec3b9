"""Who should propose. Paxos is safe with any number of proposers; with one it gets somewhere."""

from ..consensus.quorum import is_quorum
from ..view import View
from .knowledge import KnownPeers


def elect_proposer(me: int, view: View, peers: KnownPeers) -> int | None:
    """The most senior member who is heard here and in touch with a quorum, if this node is too."""
    detector = peers.detector
    heard = set(view.ids) - detector.suspects - set(peers.deaths)
    if not is_quorum(peers.deaths.electorate(view), heard - detector.suspecters_of(me)):
        return None
    for node in view.ids[: view.ids.index(me)]:
        heartbeat = detector.heartbeats.get(node)
        if node in heard and (heartbeat is None or heartbeat.quorate):
            return node
    return me
