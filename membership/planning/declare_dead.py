"""Going on without a quorum, on the operator's word that the missing nodes are dead."""

from ...transport.errors import RefusedError
from ..liveness.bootstrap import awaited_peers
from ..standing import Standing
from ..view import View
from .next_view import Changes


def nodes_named(standing: Standing, names: list[str]) -> set[int]:
    """The ids that `declare-dead` means. It is refused for a node that can be heard."""
    me, view, peers = standing.me, standing.view, standing.peers
    candidates = list(view.listed.values()) if view else awaited_peers(me, peers)
    elsewhere = peers.gone_elsewhere(view) if view else set[int]()  # as good as dead, here
    missing = [each for each in candidates if each.id in elsewhere or not peers.can_hear(each.id)]
    for name in names:
        if any(member.name == name for member in missing):
            continue
        if name == me.name or any(member.name == name for member in candidates):
            raise RefusedError(f"{name} is reachable, so it cannot be declared dead")
        awaited = ", ".join(sorted(member.name for member in missing)) or "none"
        raise RefusedError(f"the cluster awaits no node named {name}; it awaits: {awaited}")
    return {member.id for member in missing if member.name in names}


def _dead(standing: Standing, view: View, declared: set[int]) -> set[int]:
    return {node for node in view.listed if node in declared or node in standing.peers.deaths}


def obstacle_to_going_on(standing: Standing, view: View, declared: set[int]) -> str | None:
    peers = standing.peers
    others = view.listed.keys() - _dead(standing, view, declared) - {standing.me.id}
    if missing := [node for node in others if not peers.can_hear(node)]:
        return f"still out of reach, and not declared dead: {view.names(missing)}"
    # One that is in another view would have other holders in mind.
    if any(peers.latest_seen(node) != view.number for node in others):
        return "the surviving nodes are still catching up with each other; run this again"
    return None


def changes_without(standing: Standing, view: View, declared: set[int]) -> Changes:
    dead = _dead(standing, view, declared)
    returning = [member for member in view.absent if member.id not in dead]
    if standing.me.id not in view.listed:
        returning.append(standing.me)
    return Changes(dead=dead, joiners=returning)
