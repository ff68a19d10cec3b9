"""What the proposer wants the next view to change."""

from collections.abc import Mapping

from ..catalog import Action
from ..messages import Heartbeat, Join
from ..standing import Standing
from ..view import View
from .admission import Admission
from .next_view import Changes
from .successors import successors_among, successors_heard

_ALL_LEAVE_S = 0.3


class Planner:
    """Looks at one moment. The result is in `changes`, and in `refusals` for nodes to turn away."""

    def __init__(
        self, standing: Standing, view: View, own_heartbeat: Heartbeat, now: float
    ) -> None:
        self.changes = Changes()
        self.refusals: dict[int, str] = {}
        self._must_wait = False
        self._standing, self._peers, self._view, self._now = standing, standing.peers, view, now
        self._heartbeats = {**standing.peers.detector.heartbeats, standing.me.id: own_heartbeat}

    def plan(self, commands: Mapping[int, Action], quorate_s: float, view_age_s: float) -> None:
        """`quorate_s` is how long this node has been in touch with a quorum."""
        view, changes = self._view, self.changes
        changes.commands = dict(commands)
        if view.settings.is_persistent and self._plan_successions():
            return
        self._plan_failures(quorate_s)
        if view.settings.is_persistent:
            self._plan_repairs()
        if self._must_wait or self._peers.detector.suspects - changes.gone:
            return  # the rest would need their answers
        self._plan_departures()
        if changes.end or changes.gone or changes.damaged:
            return
        changes.moved = bool(view.moving) and all(
            beat and beat.moved for beat in self._in_topology()
        )
        admission = Admission(self._standing, view, self._now)
        self._admit(admission.admitted)
        changes.begin_merge, self.refusals = admission.merge_source, admission.refusals
        source = view.merges.source
        if source and not admission.admitted and self._has_waited_enough(source, view_age_s):
            changes.break_off_merge = True
            if not view.settings.is_persistent:
                changes.dead_in_source = {n for n in source.ids if n in self._peers.deaths}
        if not changes and self._is_quiet():
            changes.merge_away = self._should_merge_away()

    def _plan_successions(self) -> bool:
        """A member that was restarted before it was missed keeps its place and its data."""
        view, me = self._view, self._standing.me.id
        for seat, join in successors_heard(self._standing, view).items():
            is_fit = not join.claim.is_copy and join.settings.agree_with(view.settings)
            if seat in view.by_id and is_fit and me in join.hears:
                self.changes.successors[seat] = join
        return bool(self.changes.successors)

    def _admit(self, joins: list[Join]) -> None:
        changes, seats = self.changes, successors_among(joins, self._view)
        changes.successors = {s: j for s, j in seats.items() if s not in self._view.by_id}
        for seat, join in list(changes.successors.items()):
            if join.claim.may_lack_writes:  # the original may have gone on since
                del changes.successors[seat]
        seated = {join.member.id for join in changes.successors.values()}
        for join in joins:
            node, claim = join.member.id, join.claim
            changes.joiners += [] if node in seated else [join.member]
            changes.kept |= {node: set(claim.positions)} if claim.positions else {}
            changes.damaged |= {node: claim.damaged} if claim.damaged else {}

    def _plan_repairs(self) -> None:
        view, changes = self._view, self.changes
        for node, beat in zip(view.ids, self._in_topology(), strict=True):
            if beat and beat.damaged:
                changes.damaged[node] = beat.damaged
            last = self._heartbeats.get(node)
            is_in_doubt = beat is None and (last is None or last.damaged)
            if is_in_doubt and node not in changes.gone | self._peers.detector.suspects:
                # The copies of those who go may be the only whole ones.
                changes.dead, changes.excluded = set(), set()
                self._must_wait = True

    def _in_topology(self) -> list[Heartbeat | None]:
        """Each member's report, unless it is of an earlier topology and so says nothing of this."""
        beats = map(self._heartbeats.get, self._view.ids)
        return [beat if beat and beat.number >= self._view.topology_id else None for beat in beats]

    def _plan_failures(self, quorate_s: float) -> None:
        changes, detector = self.changes, self._peers.detector
        mortal = self._view.by_id if self._view.settings.is_persistent else self._view.listed
        changes.dead = {node for node in self._peers.deaths if node in mortal}
        # When a partition heals, peers are heard again one by one: give the rest a moment.
        is_settled = quorate_s > 2 * self._standing.timing.heartbeat_s
        # Exclusion makes a node's copies stale, so the other holders must be known to be alive.
        if is_settled and changes.dead.issuperset(detector.unconfirmed()):
            changes.excluded = set(detector.suspects) - changes.dead

    def _plan_departures(self) -> None:
        view, changes, peers = self._view, self.changes, self._peers
        remaining = [node for node in view.ids if node not in changes.dead | changes.excluded]
        changes.excluded |= peers.detector.to_exclude(remaining, self._standing.me.id)
        changes.leaving = {n for n, beat in self._heartbeats.items() if beat.leaving} - view.leaving
        joiners = peers.discovery.joiners.values()
        has_joiner = any(joiner.join.settings.agree_with(view.settings) for joiner in joiners)
        if self._nobody_stays() and not has_joiner:
            # Those who mean to stay may be well, and exclusion would make their copies stale. That
            # is worth it only to admit another node, which they would keep out by not hearing it.
            # One that has gone to another cluster would be awaited in vain.
            changes.excluded &= view.leaving | changes.leaving | peers.gone_elsewhere(view)
        if self._nobody_stays():
            changes.leaving = set()
            # Only once all know that nobody is left to take their data, and none of them waits.
            all_give_up = all(beat and beat.gives_up for beat in self._in_topology())
            changes.end = all_give_up and not (changes.dead or changes.excluded)
        elif view.settings.is_persistent:
            # If the others were stopped at the same time, no data should move.
            waited_s = self._now - peers.detector.latest_leaving_at
            changes.leaving = changes.leaving if waited_s > _ALL_LEAVE_S else set()

    def _nobody_stays(self) -> bool:
        changes = self.changes
        going = self._view.leaving | changes.leaving | changes.dead | changes.excluded
        return going.issuperset(self._view.ids)

    def _has_waited_enough(self, source: View, view_age_s: float) -> bool:
        """Whether to end a merge without the other cluster's members who never came."""
        view, peers = self._view, self._peers
        awaited = [node for node in source.ids if node not in view.merges.sent_by]
        is_late = view_age_s > self._standing.timing.failure_timeout_s
        # One that was let into two clusters has taken these keys to the other, and brings that.
        beats = self._heartbeats.items()
        diverted = {node for node, beat in beats if beat.merges_from not in (0, source.cluster)}
        senders = [member for member in view.members if member.id not in diverted]
        if any(m.id in awaited or m.merges_as in awaited for m in senders):
            return is_late and bool(view.absent)  # they cannot send to an unavailable segment
        elsewhere = {
            node
            for node, (beat, _) in peers.discovery.outsiders.items()
            if beat.cluster not in (view.cluster, source.cluster)
        }
        return is_late or all(node in elsewhere or node in peers.deaths for node in awaited)

    def _is_quiet(self) -> bool:
        """All members are in this view, and none still has another cluster's data."""
        beats = map(self._heartbeats.get, self._view.ids)
        return all(b and b.number == self._view.number and not b.merges_from for b in beats)

    def _should_merge_away(self) -> bool:
        """Of two clusters that meet, the smaller ends and joins the other. If equal: higher id."""
        view, discovery = self._view, self._peers.discovery
        if view.absent or view.merges.source or view.leaving:
            return False
        for cluster, heard in discovery.working_clusters().items():
            other = discovery.clusters.get(cluster)
            if (
                other is not None
                and other.settings == view.settings
                and heard >= len(other.members)
                and not (other.ended or other.absent or cluster in view.merges.replaces)
                and (len(other.members), -cluster) > (len(view.members), -view.cluster)
            ):
                return True
        return False
