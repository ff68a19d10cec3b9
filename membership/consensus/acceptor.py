"""A member's votes on the view after the present one: the acceptor of single-decree Paxos."""

from typing import NamedTuple

from ..effects import Effect, SaveVotes, Send
from ..messages import Accept, Accepted, Prepare, Promise, Reject, Votes
from ..view import View


class _Unsaved(NamedTuple):
    votes: Votes
    answer: Send


class Acceptor:
    """It tells of a vote only once that is saved, as what is saved may have to stand in for it."""

    def __init__(self, view: View, votes: Votes | None) -> None:
        self._view = view
        self._votes = votes or Votes(view)
        self._unsaved: _Unsaved | None = None

    @property
    def votes(self) -> Votes:
        return self._votes

    @property
    def may_grant_lease(self) -> bool:
        """Not once it has accepted, or is about to: the next view may be decided at any time."""
        latest = self._unsaved.votes if self._unsaved else self._votes
        return latest.accepted is None

    def on_question(self, proposer: int, question: Prepare | Accept) -> list[Effect]:
        view, votes, ballot = self._view, self._votes, question.ballot
        if self._unsaved is not None:
            return []  # the answer would depend on how that save ends, and proposers ask again
        if ballot < votes.promised:
            # The higher ballot's proposer counts on this node to accept nothing lower.
            return [Send(proposer, Reject(view.cluster, view.number, votes.promised))]
        if isinstance(question, Accept):
            wanted = Votes(view, ballot, ballot, question.view)
            answer = Accepted(view.cluster, view.number, ballot)
        else:
            wanted = Votes(view, ballot, votes.accepted_ballot, votes.accepted)
            answer = Promise(
                view.cluster, view.number, ballot, votes.accepted_ballot, votes.accepted
            )
        if (wanted.promised, wanted.accepted_ballot) == (votes.promised, votes.accepted_ballot):
            return [Send(proposer, answer)]  # it was asked before
        self._unsaved = _Unsaved(wanted, Send(proposer, answer))
        return [SaveVotes(wanted)]

    def on_saved(self, votes: Votes, is_saved: bool) -> list[Effect]:
        unsaved = self._unsaved
        if unsaved is None or unsaved.votes is not votes:
            return []
        self._unsaved = None
        if not is_saved:
            # It abstains. Should the vote reach the disk all the same, no quorum has counted it.
            return []
        assert votes.promised >= self._votes.promised, "a promise is never taken back"
        self._votes = votes
        return [unsaved.answer]
