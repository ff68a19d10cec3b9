"""When a leaving node may give up on handing its data over."""

from ...membership.standing import Standing, believed_staying
from ...membership.view import View
from ..storage.store import Store


class Handover:
    """Begins when the node is told to leave."""

    def __init__(self, standing: Standing, store: Store, linger_until: float) -> None:
        """It lingers for a node that is only just being launched to show itself."""
        self._standing, self._store, self._linger_until = standing, store, linger_until
        self._patience_s = 2 * standing.timing.failure_timeout_s
        self._starting: frozenset[int] = frozenset()
        self._heirs: set[int] = set()  # all that were to take data, and have not said otherwise
        self._hoped_at = float("-inf")
        self._obstacle: str | None = None
        self._stuck_since: float | None = None

    @property
    def obstacle(self) -> str | None:
        """What keeps it from handing over, at present."""
        return self._obstacle or self._lack_of_room()

    @property
    def was_let_down(self) -> bool:
        """The cluster has ended with data that another node was to take."""
        view = self._standing.view
        return bool(view and view.ended == "left" and self._heirs and self._store.size)

    @property
    def is_waiting(self) -> bool:
        """Nobody stays, and yet this node holds on."""
        view = self._standing.joined
        is_last = view is not None and not believed_staying(self._standing, view)
        return is_last and bool(self._heirs and self._store.size)

    def would_give_up(self, now: float) -> bool:
        """Whether it would discard its data, if nobody stays."""
        # An heir that dies may well be started again.
        is_hopeful = bool(self._heirs) and now - self._hoped_at < self._patience_s
        return not self._store.size or not (is_hopeful or now < self._linger_until)

    def is_hopeless(self, now: float) -> bool:
        """Whether an obstacle has lasted too long. A node with an only copy waits out any."""
        view, store = self._standing.view, self._store
        if self._stuck_since is None or view is None or self._standing.merging_from:
            return False
        if not store.size:
            return True
        if self._newcomers(view):
            return False
        others = set(believed_staying(self._standing, view))  # as far as it knows
        for slot, replica in store.replicas.items():
            if replica.size and others.isdisjoint(view.placement.holders[slot]):
                return False
        return now - self._stuck_since > self._patience_s

    def tick(self, starting: frozenset[int], is_cut_off: bool, now: float) -> None:
        """`starting` are the nodes of this host that are yet to be heard."""
        self._starting = starting
        if view := self._standing.joined:
            self._heirs -= self._standing.peers.leaving(view)
            if heirs := {*believed_staying(self._standing, view), *self._newcomers(view)}:
                self._heirs |= heirs
                self._hoped_at = now
        self._obstacle = self._find_obstacle(is_cut_off)
        if self._obstacle is None:
            self._stuck_since = None
        elif self._stuck_since is None:
            self._stuck_since = now

    def _newcomers(self, view: View) -> set[int]:
        heard = self._standing.peers.discovery.newcomers(view.settings)
        return (heard | self._starting) - view.by_id.keys()

    def _lack_of_room(self) -> str | None:
        """This is never hopeless: the copies are the only ones, and room may come."""
        view, me = self._standing.joined, self._standing.me.id
        if view is None or me not in view.held_back:
            return None
        count = sum(me in view.placement.targets[slot] for slot in view.short)
        names = view.names([member.id for member in view.staying])
        return (
            f"there is no room on {names} for the only copies of {count} segments "
            "(remove entries, or add a node)"
        )

    def _find_obstacle(self, is_cut_off: bool) -> str | None:
        standing, view = self._standing, self._standing.view
        if view is None or view.ended or standing.me.id not in view.listed:
            return None
        if is_cut_off:
            return "this node cannot reach a majority"
        others = believed_staying(standing, view) if standing.joined else []
        if others and not any(map(standing.peers.can_hear, others)):
            return "no node that is staying can be reached"
        return None
