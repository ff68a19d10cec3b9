"""What the leading member wants the next view to change."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..liveness.discovery import Joiner
from ..messages import Refuse
from ..view import Member, View
from .next_view import Changes

if TYPE_CHECKING:
    from ..protocol import Membership


def wanted_changes(state: Membership, view: View, now: float) -> Changes:
    changes = Changes(commands=dict(state.commands))
    changes.dead = {node for node in state.deaths.known if node in view.listed}
    # When a partition heals, peers are heard again one by one: give the rest a moment.
    is_settled = now - state.quorate_since > 2 * state.timing.heartbeat_s
    # Exclusion makes a node's copies stale, so the other holders must be known to be alive.
    if is_settled and changes.dead.issuperset(state.detector.unconfirmed()):
        changes.excluded = state.detector.suspects - changes.dead
    if state.detector.suspects - changes.dead - changes.excluded:
        return changes
    gone = changes.dead | changes.excluded
    remaining = [node for node in view.ids if node not in gone]
    changes.excluded |= state.detector.to_exclude(remaining, state.me.id)
    reports = state.detector.reports | {state.me.id: state.own_report(view)}
    changes.leaving = {node for node, beat in reports.items() if beat.leaving} - view.leaving
    has_joiner = any(s.join.settings == view.settings for s in state.lobby.seekers.values())
    if _nobody_stays(view, changes) and not has_joiner:
        # Those who mean to stay may be well, and exclusion would make their copies stale. That is
        # worth it only to admit another node, which they would keep out by not hearing it.
        changes.excluded &= view.leaving | changes.leaving
    if _nobody_stays(view, changes):
        # Only once all know that nobody is left to take their data, and none of them waits.
        changes.end = not (changes.dead or changes.excluded) and all(
            node in reports and reports[node].number >= view.topology and reports[node].gives_up
            for node in view.ids
        )
        changes.leaving = set()
        if changes.end:
            return changes
    if changes.dead or changes.excluded:
        return changes
    changes.moved = bool(view.moving) and all(
        node in reports and reports[node].number >= view.topology and reports[node].moved
        for node in view.ids
    )
    _admit(state, view, changes, now)
    if view.absorbing and not changes.joiners and _waited_long_enough(state, view, now):
        changes.stop_absorbing = True
        changes.dead_pourers = {node for node in view.absorbing.ids if node in state.deaths}
    is_quiet = all(n in reports and reports[n].number == view.number for n in view.ids)
    if is_quiet and not changes and not any(beat.brings_data for beat in reports.values()):
        changes.merge_away = _should_merge_away(state, view)
    return changes


def _nobody_stays(view: View, changes: Changes) -> bool:
    return (view.leaving | changes.leaving | changes.dead | changes.excluded).issuperset(view.ids)


def staying(state: Membership, view: View) -> list[int]:
    """The members that are not known to be leaving or dead."""
    leaving = {node for node, beat in state.detector.reports.items() if beat.leaving}
    leaving |= view.leaving | ({state.me.id} if state.leaving else set())
    return [node for node in view.ids if node not in leaving and node not in state.deaths]


def _admit(state: Membership, view: View, changes: Changes, now: float) -> None:
    admitted: list[Joiner] = []
    for node, seeker in state.lobby.seekers.items():
        join = seeker.join
        if node in view.by_id or node in state.deaths or join.cluster != view.cluster:
            continue
        if differences := "; ".join(join.settings.differences(view.settings)):
            state.ports.send(node, Refuse(f"the cache settings disagree: {differences}"))
        elif (
            not join.number
            and not join.brings
            and (twin := _namesake(state, view, admitted, seeker))
        ):
            # A restarted node may come back before its old self has been noticed to be gone.
            if _heard_since(state, view, twin, seeker.first_heard_at, now):
                state.ports.send(node, Refuse(f"the name {twin.name!r} is taken by another node"))
        elif _sees_and_is_seen(state, view, admitted, seeker):
            if join.brings is not None and join.brings.cluster not in view.replaces:
                absorbing = view.absorbing or changes.absorb
                if absorbing is None and not view.absent:
                    changes.absorb = join.brings
                elif node not in view.listed and (
                    absorbing is None or absorbing.cluster != join.brings.cluster
                ):
                    continue  # only a holder is let in at once, to bring its data later
            admitted.append(seeker)
            # The old members stay a quorum, in case the new ones have gone elsewhere meanwhile.
            if len(admitted) == len(view.members):
                break
    changes.joiners = [seeker.join.member for seeker in admitted]


def _namesake(
    state: Membership, view: View, admitted: list[Joiner], seeker: Joiner
) -> Member | None:
    # If nobody is staying, a node hands over to its own successor, or each would await the other.
    members = view.members if staying(state, view) else ()
    others = [*members, *(other.join.member for other in admitted)]
    return next((other for other in others if other.name == seeker.join.member.name), None)


def _heard_since(state: Membership, view: View, member: Member, since: float, now: float) -> bool:
    if member.id not in view.by_id or member.id in view.leaving:
        return False
    heard_at = now if member.id == state.me.id else state.detector.heard_at(member.id)
    return heard_at > since + state.timing.heartbeat_s


def _sees_and_is_seen(
    state: Membership, view: View, admitted: list[Joiner], seeker: Joiner
) -> bool:
    """Admitting a node that some member cannot hear would only have it excluded again."""
    node, hears, reports = seeker.join.member.id, set(seeker.join.hears), state.detector.reports
    return (
        hears.issuperset(view.ids)
        and all(n == state.me.id or (n in reports and node in reports[n].greets) for n in view.ids)
        and all(node in other.join.hears and other.join.member.id in hears for other in admitted)
    )


def _waited_long_enough(state: Membership, view: View, now: float) -> bool:
    """Whether to end a merge without the other cluster's members who never came."""
    assert view.absorbing is not None
    awaited = [node for node in view.absorbing.ids if node not in view.poured]
    is_late = now - state.installed_at > state.timing.failure_timeout_s
    if any(node in view.by_id for node in awaited):
        return is_late and bool(view.absent)  # they cannot pour into a segment that is unavailable
    elsewhere = {
        node
        for node, (beat, _) in state.lobby.outsiders.items()
        if beat.cluster not in (view.cluster, view.absorbing.cluster)
    }
    if all(node in elsewhere or node in state.deaths for node in awaited):
        return True
    return is_late


def _should_merge_away(state: Membership, view: View) -> bool:
    """Of two clusters that meet, the smaller ends and joins the other; if equal, the higher id."""
    if view.absent or view.absorbing or view.leaving:
        return False
    for cluster, heard in state.lobby.working_clusters().items():
        other = state.lobby.clusters.get(cluster)
        if (
            other is not None
            and other.settings == view.settings
            and heard >= len(other.members)
            and not (other.ended or other.absent or cluster in view.replaces)
            and (len(other.members), -cluster) > (len(view.members), -view.cluster)
        ):
            return True
    return False
