"""Which of the nodes that ask to join the next view should take in."""

from ..liveness.discovery import Joiner
from ..messages import Join
from ..standing import Standing, believed_staying
from ..view import Member, View
from .successors import successors_heard


class Admission:
    def __init__(self, standing: Standing, view: View, now: float) -> None:
        self.admitted: list[Join] = []
        self.refusals: dict[int, str] = {}
        self.merge_source: View | None = None  # a merge that they begin
        self._standing, self._peers, self._view, self._now = standing, standing.peers, view, now
        latest = successors_heard(standing, view) if view.settings.is_persistent else {}
        for node, joiner in self._peers.discovery.joiners.items():
            is_new = node not in view.by_id and node not in self._peers.deaths
            # The old members stay a quorum, in case the new ones have gone elsewhere meanwhile.
            has_room = len(self.admitted) < len(view.members)
            claim = joiner.join.claim
            seat = claim.seat_in(view)
            is_seat_open = seat not in view.by_id or claim.is_copy  # else it just takes that seat
            is_latest = not seat or claim.is_copy or latest.get(seat) is joiner.join
            is_refused = not joiner.join.settings.agree_with(view.settings)
            is_due = is_refused or (is_seat_open and is_latest)
            if is_new and has_room and is_due and joiner.join.cluster == view.cluster:
                self._consider(node, joiner)

    def _consider(self, node: int, joiner: Joiner) -> None:
        join = joiner.join
        if differences := "; ".join(join.settings.differences(self._view.settings)):
            self.refusals[node] = f"the cache settings disagree: {differences}"
        elif namesake := self._namesake(join):
            # A restarted node may come back before its old self has been noticed to be gone.
            if self._was_heard_since(namesake, joiner.first_heard_at):
                self.refusals[node] = f"the name {namesake.name!r} is taken by another node"
        elif self._hears_and_is_heard(join) and self._has_turn_to_merge(join):
            self.admitted.append(join)

    def _namesake(self, join: Join) -> Member | None:
        is_restarted = join.claim.predecessors and not join.claim.seat_in(self._view)
        if (join.number and not is_restarted and not join.claim.is_copy) or join.merging_from:
            return None  # it has data, which matters more than its name
        # If nobody stays, a node hands over to its own successor, or each would await the other.
        members = self._view.members if believed_staying(self._standing, self._view) else ()
        # So too if those who stay have no room.
        members = [member for member in members if member.id not in self._view.held_back]
        others = [*members, *(other.member for other in self.admitted)]
        return next((other for other in others if other.name == join.member.name), None)

    def _was_heard_since(self, member: Member, since: float) -> bool:
        if member.id not in self._view.by_id or member.id in self._view.leaving:
            return False
        is_me = member.id == self._standing.me.id
        heard_at = self._now if is_me else self._peers.detector.heard_at(member.id)
        return heard_at > since + self._standing.timing.heartbeat_s

    def _hears_and_is_heard(self, join: Join) -> bool:
        """Admitting a node that some member cannot hear would only have it excluded again."""
        node, hears, heartbeats = join.member.id, set(join.hears), self._peers.detector.heartbeats
        others = [member for member in self._view.ids if member != self._standing.me.id]
        return (
            hears.issuperset(self._view.ids)
            and all(other in heartbeats and node in heartbeats[other].joiners for other in others)
            and all(node in other.hears and other.member.id in hears for other in self.admitted)
        )

    def _has_turn_to_merge(self, join: Join) -> bool:
        """One cluster merges at a time. This begins that of the joiner's, if it can."""
        view, theirs = self._view, join.merging_from
        if theirs is None or theirs.cluster in view.merges.replaces:
            return True
        source = view.merges.source or self.merge_source
        if source is None and not view.absent:
            self.merge_source = theirs
            return True
        # A holder is let in at once, and brings that data later.
        is_holder = join.member.id in view.listed or bool(join.claim.seat_in(view))
        return is_holder or (source is not None and source.cluster == theirs.cluster)
