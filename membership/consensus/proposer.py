"""One ballot on the view after the present one: the proposer of single-decree Paxos.

A member that is proven dead leaves the electorate, and its final votes stand in for its promise.
docs/architecture.md argues why any two quorums then still meet.
"""

from collections.abc import Mapping

from ..messages import NO_BALLOT, Accept, Accepted, Ballot, Prepare, Promise, Votes
from ..view import View
from .quorum import electorate_of, is_quorum


class Proposer:
    def __init__(
        self,
        view: View,
        me: int,
        highest_round: int,
        dead: Mapping[int, Votes],
        needs_all: bool,
    ) -> None:
        # Had a dead node promised a higher ballot, its votes would be a refusal.
        highest_round = max([highest_round, *(votes.promised[0] for votes in dead.values())])
        self.ballot: Ballot = (highest_round + 1, me)
        self._view, self._needs_all = view, needs_all
        self._electorate = electorate_of(view.ids, dead)
        self._answered: set[int] = set()  # in the phase that it is in
        self._proposed: View | None = None  # None in the first phase
        self._adopted_ballot = NO_BALLOT
        self._adopted: View | None = None
        for votes in dead.values():
            # It may have been the only member that this ballot's quorum shares with an earlier one.
            self._adopt_if_later(votes.accepted_ballot, votes.accepted)

    def question(self) -> Prepare | Accept:
        if self._proposed is None:
            return Prepare(self._view.cluster, self._view.number, self.ballot, self._needs_all)
        return Accept(
            self._view.cluster, self._view.number, self.ballot, self._proposed, self._needs_all
        )

    def unanswered(self) -> list[int]:
        return [node for node in self._electorate if node not in self._answered]

    def on_promise(self, node: int, promise: Promise) -> bool:
        """True once a quorum has promised, and it may `propose`."""
        if promise.ballot != self.ballot or self._proposed is not None:
            return False  # late: it says nothing of what was accepted since
        self._adopt_if_later(promise.accepted_ballot, promise.accepted)
        self._answered.add(node)
        return self._has_enough()

    def propose(self, draft: View) -> None:
        assert self._proposed is None, "a ballot has one value"
        assert self._has_enough()
        # A view that someone has accepted may have been decided, so it goes before the draft.
        self._proposed = self._adopted or draft
        self._answered = set()

    def on_accepted(self, node: int, accepted: Accepted) -> View | None:
        """The view, once it is decided."""
        if accepted.ballot != self.ballot or self._proposed is None:
            return None  # of another ballot, and so perhaps of another view
        self._answered.add(node)
        return self._proposed if self._has_enough() else None

    def _has_enough(self) -> bool:
        if self._needs_all and self.unanswered():
            return False
        return is_quorum(self._electorate, self._answered)

    def _adopt_if_later(self, ballot: Ballot, view: View | None) -> None:
        if ballot > self._adopted_ballot:
            self._adopted_ballot, self._adopted = ballot, view
