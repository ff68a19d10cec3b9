"""One attempt to decide the view after a given one: single-decree Paxos.

A member that is proven dead leaves the electorate, and its last record stands in for its promise.
Any two quorums then still meet: among those who live in both electorates, or in a dead node whose
record the later proposer has read.
"""

from collections.abc import Callable

from ..messages import NO_BALLOT, Accept, Accepted, Ballot, Prepare, Promise, VoteRecord
from ..view import View, is_quorum


class Proposal:
    def __init__(
        self,
        base: View,
        me: int,
        least_round: int,
        dead: dict[int, VoteRecord],
        draft: Callable[[], View],
    ) -> None:
        # Had a dead node promised a higher ballot, its record would be a refusal.
        highest = max([least_round, *(record.promised[0] for record in dead.values())])
        self.ballot: Ballot = (highest + 1, me)
        self.dead = frozenset(dead)
        self.asked_at = float("-inf")
        self._base, self._draft = base, draft
        self._electorate = [node for node in base.ids if node not in dead]
        self._answered: set[int] = set()
        self._proposed: View | None = None
        self._best: tuple[Ballot, View | None] = (NO_BALLOT, None)
        for record in dead.values():
            self._consider(record.accepted_ballot, record.accepted)

    def question(self) -> Prepare | Accept:
        if self._proposed is None:
            return Prepare(self._base.cluster, self._base.number, self.ballot)
        return Accept(self._base.cluster, self._base.number, self.ballot, self._proposed)

    def unanswered(self) -> list[int]:
        return [node for node in self._electorate if node not in self._answered]

    def on_promise(self, node: int, promise: Promise) -> bool:
        """True when the second phase begins."""
        if promise.ballot != self.ballot or self._proposed is not None:
            return False
        self._consider(promise.accepted_ballot, promise.accepted)
        self._answered.add(node)
        if not is_quorum(self._electorate, self._answered):
            return False
        # A view that someone has accepted may have been decided, so it goes before our own.
        self._proposed = self._best[1] or self._draft()
        self._answered = set()
        return True

    def on_accepted(self, node: int, accepted: Accepted) -> View | None:
        """The view, once it is decided."""
        if accepted.ballot != self.ballot or self._proposed is None:
            return None
        self._answered.add(node)
        return self._proposed if is_quorum(self._electorate, self._answered) else None

    def _consider(self, ballot: Ballot, view: View | None) -> None:
        if ballot > self._best[0]:
            self._best = ballot, view
