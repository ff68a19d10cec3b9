"""Going on without a quorum, on the operator's word that the missing nodes are dead."""

from ...transport.errors import RefusedError
from ..liveness.bootstrap import awaited_peers
from ..standing import Standing
from ..view import View
from .next_view import Changes
from .successors import successors_heard


def nodes_named(standing: Standing, names: list[str]) -> set[int]:
    """The ids that `declare-dead` means. It is refused for a node that can be heard."""
    me, view, peers = standing.me, standing.view, standing.peers
    candidates = list(view.listed.values()) if view else awaited_peers(me, peers)
    elsewhere = peers.gone_elsewhere(view) if view else set[int]()  # as good as dead, here
    heard = successors_heard(standing, view) if view else {}
    restarted = {seat for seat, join in heard.items() if not join.claim.is_copy}
    missing = [each for each in candidates if each.id in elsewhere or not peers.can_hear(each.id)]
    missing = [each for each in missing if each.id not in restarted]
    for name in names:
        if any(member.name == name for member in missing):
            continue
        if name == me.name or any(member.name == name for member in candidates):
            raise RefusedError(f"{name} is reachable, so it cannot be declared dead")
        awaited = ", ".join(sorted(member.name for member in missing)) or "none"
        raise RefusedError(f"the cluster awaits no node named {name}; it awaits: {awaited}")
    return {member.id for member in missing if member.name in names}


def _dead(standing: Standing, view: View, declared: set[int]) -> set[int]:
    proven = () if view.settings.is_persistent else standing.peers.deaths
    dead = {node for node in view.listed if node in declared or node in proven}
    return dead - successors_heard(standing, view).keys()


def obstacle_to_going_on(standing: Standing, view: View, declared: set[int]) -> str | None:
    peers = standing.peers
    successors = successors_heard(standing, view)
    seats = view.listed.keys() - _dead(standing, view, declared)
    others = {successors[n].member.id if n in successors else n for n in seats} - {standing.me.id}
    if missing := [node for node in others if not peers.can_hear(node)]:
        return f"still out of reach, and not declared dead: {view.names(missing)}"
    # One that is in another view would have other holders in mind.
    if any(peers.latest_seen(node) != view.number for node in others):
        return "the surviving nodes are still catching up with each other; run this again"
    return None


def changes_without(standing: Standing, view: View, declared: set[int]) -> Changes:
    dead = _dead(standing, view, declared)
    successors = successors_heard(standing, view)
    returning = [m for m in view.absent if m.id not in dead and m.id not in successors]
    if {standing.me.id}.isdisjoint([*view.listed, *(j.member.id for j in successors.values())]):
        returning.append(standing.me)
    return Changes(declared=dead, joiners=returning, successors=successors)
