"""When a node sends its part of a merge, and when that is over."""

from collections.abc import Iterator

from ..membership.protocol import Membership
from ..membership.view import View
from .replication.merge import MergeSource, Order
from .storage.replica import Replica
from .storage.store import Store


class Merger:
    def __init__(self, membership: Membership, store: Store, tickets: Iterator[int]) -> None:
        self.source: MergeSource | None = None  # for reading
        self._membership, self._store, self._tickets = membership, store, tickets

    def bring(self, replicas: dict[int, Replica]) -> None:
        merging = self._membership.past.merging
        assert merging is not None
        self.source = MergeSource(merging.node, merging.ended, replicas, self._tickets)

    def is_sending(self, view: View) -> bool:
        merging, source = view.merges.source, self.source
        if merging is None or (source is not None and source.ended.cluster != merging.cluster):
            return False
        me = source.member if source else self._membership.me.id
        return me in merging.by_id and me not in view.merges.sent_by

    def advance(self, view: View, now: float) -> list[Order]:
        """It may leave effects with membership."""
        merging, source = view.merges.source, self.source
        if source is not None and source.is_damaged:
            self._end(is_damaged=True)
        elif merging and self.is_sending(view):
            # With nothing left to send: it did so in an earlier merge, which others missed.
            self.source = source or MergeSource(self._membership.me.id, merging, {}, self._tickets)
            return self.source.advance(view, now)
        elif source is not None and (merging is None or merging.cluster != source.ended.cluster):
            if source.has_arrived(view):
                self._end(is_damaged=False)
            elif merging is None and not view.absent:
                return source.ask_to_resume()
        return []

    def _end(self, is_damaged: bool) -> None:
        self.source, brought = None, self._membership.past.merging
        self._membership.merge_is_over()
        if brought is not None:
            self._store.end_merge(brought.tenure, is_damaged)
