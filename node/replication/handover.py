"""When a leaving node may give up on handing its data over."""

from ...membership.planning.changes import staying
from ...membership.protocol import Membership
from ...membership.view import View
from ..storage.store import Store


class Handover:
    def __init__(self, membership: Membership, store: Store) -> None:
        self.starting: set[int] = set()  # nodes of this host that are yet to be heard
        self.linger_s = 0.0  # for a node that is only just being launched to show itself
        self._membership, self._store = membership, store
        self._patience_s = 2 * membership.timing.failure_timeout_s
        self._heirs: set[int] = set()  # all that were to take data, and have not said otherwise
        self._wait_until: float | None = None
        self._hoped_at = float("-inf")
        self._stuck_since: float | None = None

    @property
    def was_let_down(self) -> bool:
        """The cluster has ended with data that another node was to take."""
        view = self._membership.view
        return bool(view and view.ended == "left" and self._heirs and self._store.size)

    @property
    def is_waiting(self) -> bool:
        """Nobody stays, and yet this node holds on."""
        membership, view = self._membership, self._membership.joined
        is_last = view is not None and not staying(membership, view)
        return is_last and bool(self._heirs and self._store.size)

    def tick(self, view: View, now: float) -> None:
        membership = self._membership
        if self._wait_until is None:
            self._wait_until = now + self.linger_s
        reports = membership.detector.reports
        self._heirs -= view.leaving | {node for node, beat in reports.items() if beat.leaving}
        heirs = {*staying(membership, view), *self._newcomers(view)}
        if heirs:
            self._heirs |= heirs
            self._hoped_at = now
        # One that dies may well be started again.
        is_hopeful = bool(self._heirs) and now - self._hoped_at < self._patience_s
        holds_on = self._store.size > 0 and (is_hopeful or now < self._wait_until)
        membership.gives_up_in = 0 if holds_on else view.topology

    def _newcomers(self, view: View) -> set[int]:
        lobby = self._membership.lobby
        seekers = {
            n for n, seeker in lobby.seekers.items() if seeker.join.settings == view.settings
        }
        mergeable = {
            node
            for node, (beat, _) in lobby.outsiders.items()
            if beat.cluster in lobby.clusters
            and lobby.clusters[beat.cluster].settings == view.settings
            and beat.quorate
            and not beat.leaving
        }
        return (self.starting | seekers | mergeable) - view.by_id.keys()

    def obstacle(self, is_cut_off: bool, now: float) -> str | None:
        """What keeps it from handing over, at present."""
        membership, view = self._membership, self._membership.view
        reason = None
        if view is not None and not view.ended and membership.me.id in view.listed:
            others = staying(membership, view) if membership.joined else []
            if is_cut_off:
                reason = "this node cannot reach a majority"
            elif others and not any(map(membership.can_hear, others)):
                reason = "no node that is staying can be reached"
        if reason is None or self._stuck_since is None:
            self._stuck_since = None if reason is None else now
        return reason

    def is_hopeless(self, now: float) -> bool:
        """Whether an obstacle has lasted too long. With an only copy, none has."""
        view, store = self._membership.view, self._store
        if self._stuck_since is None or view is None:
            return False
        if store.size and self._newcomers(view):
            return False
        others = set(staying(self._membership, view))  # as far as it knows
        if any(r.size and others.isdisjoint(view.holders[s]) for s, r in store.replicas.items()):
            return False
        return not store.size or now - self._stuck_since > self._patience_s
