"""When a node should stop, when it may, and what its data is then still good for."""

from ..membership.protocol import Membership
from .storage.store import Store


class Departure:
    def __init__(self, membership: Membership, store: Store) -> None:
        self._membership, self._store, self._me = membership, store, membership.me.id

    @property
    def is_ordered(self) -> bool:
        """By its view."""
        view = self._membership.view
        return view is not None and view.ended in ("left", "stopped") and self._me in view.by_id

    @property
    def is_awaiting_seat(self) -> bool:
        """It has a data folder, and has been in no view since it started."""
        return self._store.is_durable and not self._membership.has_been_member

    @property
    def is_view_known(self) -> bool:
        return self._membership.is_view_known()

    def has_left(self, now: float) -> bool:
        """Whether a leaving node has handed over, and the others no longer need it."""
        membership, view = self._membership, self._membership.view
        if view is None:
            return membership.merging_from is None or self._store.is_durable
        if self.is_awaiting_seat:
            return True
        # No view lists it for the keys that it has still to bring from another cluster.
        if not view.ended and (self._me in view.listed or membership.merging_from):
            return False
        # Its vote may have decided its last view, so it stays until the others know that view.
        has_waited = membership.view_age_s(now) > membership.timing.failure_timeout_s
        return has_waited or self.is_view_known

    @property
    def has_handed_over(self) -> bool:
        """For a node that has left: whether its cluster goes on with all that it had."""
        membership, view = self._membership, self._membership.view
        if view is None or not membership.has_been_member or view.ended or self._me in view.listed:
            return False
        if self._store.has_what_was_given_up(view.placement.epochs):
            return False
        # One that has missed this view would await this node after a restart.
        return all(membership.peers.latest_seen(node) >= view.number for node in view.ids)
