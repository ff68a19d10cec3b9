"""What is known of dead nodes, and what that knowledge permits."""

from collections.abc import Iterator, Mapping

from ..consensus.quorum import electorate_of
from ..messages import Votes
from ..view import View


def _says_more(votes: Votes | None, known: Votes | None) -> bool:
    if votes is None or known is None:
        return votes is not None
    if votes.view and known.view and votes.view.number > known.view.number:
        return True  # a later node of its folder has died too
    return any(
        number > known.final_until.get(cluster, 0) for cluster, number in votes.final_until.items()
    )


class Deaths:
    def __init__(self) -> None:
        # None: certainly dead, but nobody knows what it voted for, so it still has to be counted.
        self._known: dict[int, Votes | None] = {}
        self._witnessed: dict[int, Votes] = {}

    def __contains__(self, node: int) -> bool:
        return node in self._known

    def __iter__(self) -> Iterator[int]:
        return iter(self._known)

    @property
    def witnessed(self) -> Mapping[int, Votes]:
        """Proven on this host, and so for this node to pass on."""
        return self._witnessed

    def witness(self, node: int, votes: Votes) -> bool:
        """True if this is news."""
        if is_news := _says_more(votes, self._witnessed.get(node)):
            self._witnessed[node] = votes
        return is_news

    def add(self, node: int, votes: Votes | None) -> bool:
        """True if this is news."""
        if node in self._known and not _says_more(votes, self._known[node]):
            return False
        self._known[node] = votes
        return True

    def keep_only(self, *views: View | None) -> None:
        watched = {node for view in views if view for node in view.watched}
        self._known = {node: votes for node, votes in self._known.items() if node in watched}
        self._witnessed = {n: votes for n, votes in self._witnessed.items() if n in watched}

    def final_votes(self, view: View) -> dict[int, Votes]:
        """For the members who need not be counted: how they voted on the view after this one."""
        final = {}
        for node, votes in self._known.items():
            if votes is None or node not in view.by_id:
                continue
            if view.settings.is_persistent and not votes.are_final_in(view):
                continue  # a successor may yet vote in its place
            last = votes.view
            if last is None or last.cluster in view.merges.replaces:
                final[node] = Votes()  # it never got as far as this cluster
            elif last.cluster == view.cluster and last.number < view.number:
                final[node] = Votes()  # a vote in this view would have replaced those
            elif last.cluster == view.cluster and last.number == view.number:
                final[node] = votes
            # Otherwise it has gone on since, and what it saved no longer shows those votes.
        return final

    def electorate(self, view: View) -> list[int]:
        return electorate_of(view.ids, self.final_votes(view))
