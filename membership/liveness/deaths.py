"""What is known of dead nodes, and what that knowledge permits."""

from ..messages import VoteRecord
from ..view import View


class Deaths:
    def __init__(self) -> None:
        # None: certainly dead, but nobody knows what it voted for, so it still has to be counted.
        self.known: dict[int, VoteRecord | None] = {}
        self.witnessed: dict[int, VoteRecord] = {}  # proven on this host; ours to pass on

    def __contains__(self, node: int) -> bool:
        return node in self.known

    def add(self, node: int, record: VoteRecord | None) -> bool:
        if node in self.known and (record is None or self.known[node] is not None):
            return False
        self.known[node] = record
        return True

    def keep_only(self, *views: View | None) -> None:
        listed = {node for view in views if view for node in view.awaited}
        self.known = {node: record for node, record in self.known.items() if node in listed}
        self.witnessed = {node: r for node, r in self.witnessed.items() if node in listed}

    def last_votes(self, view: View) -> dict[int, VoteRecord]:
        """For the members who need not be counted: how they voted on the view after this one."""
        votes = {}
        for node, record in self.known.items():
            if record is None or node not in view.by_id:
                continue
            last = record.view
            if last is None or last.cluster in view.replaces:
                votes[node] = VoteRecord()
            elif last.cluster == view.cluster and last.number <= view.number:
                votes[node] = record if last.number == view.number else VoteRecord()
        return votes
