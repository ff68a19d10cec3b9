"""What is known of dead nodes, and what that knowledge permits."""

from collections.abc import Iterator, Mapping

from ..messages import VoteRecord
from ..view import View


class Deaths:
    def __init__(self) -> None:
        # None: certainly dead, but nobody knows what it voted for, so it still has to be counted.
        self._known: dict[int, VoteRecord | None] = {}
        self._witnessed: dict[int, VoteRecord] = {}

    def __contains__(self, node: int) -> bool:
        return node in self._known

    def __iter__(self) -> Iterator[int]:
        return iter(self._known)

    @property
    def witnessed(self) -> Mapping[int, VoteRecord]:
        """Proven on this host, and so for this node to pass on."""
        return self._witnessed

    def witness(self, node: int, record: VoteRecord) -> None:
        self._witnessed[node] = record

    def add(self, node: int, record: VoteRecord | None) -> bool:
        """True if this is news."""
        if node in self._known and (record is None or self._known[node] is not None):
            return False
        self._known[node] = record
        return True

    def keep_only(self, *views: View | None) -> None:
        awaited = {node for view in views if view for node in view.awaited}
        self._known = {node: votes for node, votes in self._known.items() if node in awaited}
        self._witnessed = {n: votes for n, votes in self._witnessed.items() if n in awaited}

    def final_votes(self, view: View) -> dict[int, VoteRecord]:
        """For the members who need not be counted: how they voted on the view after this one."""
        votes = {}
        for node, record in self._known.items():
            if record is None or node not in view.by_id:
                continue
            last = record.view
            if last is None or last.cluster in view.merges.replaces:
                votes[node] = VoteRecord()  # it never got as far as this cluster
            elif last.cluster == view.cluster and last.number < view.number:
                votes[node] = VoteRecord()  # a vote in this view would have replaced that record
            elif last.cluster == view.cluster and last.number == view.number:
                votes[node] = record
            # Otherwise it has gone on since, and its record no longer shows those votes.
        return votes

    def electorate(self, view: View) -> list[int]:
        dead = self.final_votes(view)
        return [node for node in view.ids if node not in dead]
