"""What a node makes of those outside its view: members of other views, and joiners."""

from .effects import Effect, Send, Wake
from .history import History
from .liveness.peers import Peers
from .messages import Heartbeat, Join, Views
from .standing import Standing
from .view import View


def on_outsider(
    standing: Standing, peers: Peers, history: History, sender: int, beat: Heartbeat, now: float
) -> list[Effect]:
    view, discovery, effects = standing.view, peers.discovery, list[Effect]()
    is_foreign = view is not None and beat.cluster != view.cluster
    # A restarted node may be just what such a member lacks for a majority.
    may_need_it = view is not None and not is_foreign and standing.claim.seat_in(view) in view.by_id
    if beat.leaving and not beat.quorate and not may_need_it:
        discovery.forget(sender)  # on its way out, and no sign of a cluster
    elif discovery.on_heartbeat(sender, beat, now):
        effects.append(Wake())
    if ending := history.merged_away(beat.cluster):
        effects.append(Send(sender, Views(ending)))  # it has missed its cluster's end
    elif is_foreign and sender not in peers.detector.heartbeats:
        peers.detector.refused(sender, now)  # if it was admitted here, it has gone elsewhere
    known = discovery.clusters.get(beat.cluster)
    # Also by a cluster that has no quorum, which may be for want of this very node.
    may_be_admitted = view is None and standing.me.id not in beat.joiners
    if may_be_admitted or (is_foreign and (known is None or known.number < beat.number)):
        effects += history.fetch(sender, beat.cluster, 0, now)
    return effects


def deaths_shown_by(standing: Standing, join: Join, now: float) -> list[int]:
    view, peers, member, dead = standing.view, standing.peers, join.member, list[int]()
    if view is not None and not join.claim.is_copy:  # it has the lock of their folder
        dead += [node for node in join.claim.predecessors if node in view.watched]
    waited_s = now - peers.discovery.joiners[member.id].first_heard_at
    if not (view := standing.joined) or member.id in view.by_id:
        return dead
    # A new identity at an address proves the old one dead. It must have gone silent as well, or a
    # delayed Join from the old one would condemn the new.
    for other in view.listed.values() if waited_s > standing.timing.heartbeat_s else ():
        if (other.host, other.port) == (member.host, member.port) and not peers.can_hear(other.id):
            dead.append(other.id)
    return dead


def has_outlived_its_cluster(standing: Standing, view: View) -> bool:
    """For a restarted node: its cluster needs nothing of it, and it hears only another."""
    discovery = standing.peers.discovery
    heard = {outsider.beat.cluster for outsider in discovery.outsiders.values()}
    others = [
        each
        for cluster, each in discovery.clusters.items()
        if cluster in discovery.working_clusters()
    ]
    is_free = not standing.claim.seat_in(view) and standing.me.id not in view.listed
    is_unrelated = bool(others) and all(view.lineage not in each.lineages for each in others)
    return is_free and is_unrelated and view.cluster not in heard and standing.merging_from is None
