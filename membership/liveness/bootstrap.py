"""When a node may begin a cluster: as the first, or on the operator's word that others are dead."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...transport.errors import RefusedError
from ..planning.next_view import Changes
from ..view import Member, View

if TYPE_CHECKING:
    from ..protocol import Membership


def awaited_peers(state: Membership) -> list[Member]:
    """Nodes on other hosts that may still run the cluster which a node of this host fell out of."""
    peers = {
        member.id: member
        for record in state.deaths.witnessed.values()
        if record.view is not None and not record.view.ended
        for member in record.view.listed.values()
        if member.host != state.me.host and member.id not in state.deaths
    }
    return list(peers.values())


def obstacle_to_founding(state: Membership, now: float) -> str | None:
    """Why this node, which belongs to no cluster, may not found one yet."""
    lobby = state.lobby
    if lobby.outsiders or any(seeker.join.number for seeker in lobby.seekers.values()):
        if lobby.working_clusters():
            return "it is joining the cluster that it hears"
        return "the cluster that it hears has no majority; `gridnode status` on it says why"
    if peers := awaited_peers(state):
        names = sorted({peer.name for peer in peers})
        return (
            f"a node of this host stopped uncleanly while {', '.join(names)} ran on other hosts; "
            f"if they are gone for good, run: gridnode declare-dead {' '.join(names)}"
        )
    if len(lobby.seekers) + 1 < state.initial_size:
        found = len(lobby.seekers) + 1
        return f"initialClusterSize is {state.initial_size}, and it knows of {found} so far"
    if now < state.found_after or any(node < state.me.id for node in lobby.seekers):
        return "it is looking for other nodes"
    return None


def nodes_named(state: Membership, names: list[str]) -> set[int]:
    """The ids that `declare-dead` means. It is refused for a node that can be heard."""
    view = state.view
    candidates = list(view.listed.values()) if view else awaited_peers(state)
    missing = [member for member in candidates if not state.can_hear(member.id)]
    for name in names:
        if any(member.name == name for member in missing):
            continue
        if name == state.me.name or any(member.name == name for member in candidates):
            raise RefusedError(f"{name} is reachable, so it cannot be declared dead")
        awaited = ", ".join(sorted(member.name for member in missing)) or "none"
        raise RefusedError(f"the cluster awaits no node named {name}; it awaits: {awaited}")
    return {member.id for member in missing if member.name in names}


def changes_without_quorum(state: Membership, view: View) -> Changes | str:
    """How to go on without the declared nodes, or what still stands in the way."""
    dead = {node for node in view.listed if node in state.declared or node in state.deaths}
    others = [node for node in view.listed if node not in dead and node != state.me.id]
    if missing := [node for node in others if not state.can_hear(node)]:
        return f"still out of reach, and not declared dead: {view.names(missing)}"
    if any(state.seen_in.get(node) != view.number for node in others):
        return "the surviving nodes are still catching up with each other; run this again"
    returning = [member for member in view.absent if member.id not in dead]
    if state.me.id not in view.listed:
        returning.append(state.me)
    return Changes(dead=dead, joiners=returning)
