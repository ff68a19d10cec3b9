"""A member's votes on the view after the present one: the acceptor of single-decree Paxos."""

from typing import NamedTuple

from ..effects import Effect, SaveVotes, Send
from ..messages import Accept, Accepted, Prepare, Promise, Reject, VoteRecord
from ..view import View


class _Unsaved(NamedTuple):
    votes: VoteRecord
    answer: Send


class Acceptor:
    """It tells of a vote only once that is saved, as its record may have to stand in for it."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._votes = VoteRecord(view)
        self._unsaved: _Unsaved | None = None

    @property
    def votes(self) -> VoteRecord:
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
            wanted = VoteRecord(view, ballot, ballot, question.view)
            answer = Accepted(view.cluster, view.number, ballot)
        else:
            wanted = VoteRecord(view, ballot, votes.accepted_ballot, votes.accepted)
            answer = Promise(
                view.cluster, view.number, ballot, votes.accepted_ballot, votes.accepted
            )
        if (wanted.promised, wanted.accepted_ballot) == (votes.promised, votes.accepted_ballot):
            return [Send(proposer, answer)]  # it was asked before
        self._unsaved = _Unsaved(wanted, Send(proposer, answer))
        return [SaveVotes(wanted)]

    def on_saved(self, record: VoteRecord, is_saved: bool) -> list[Effect]:
        unsaved = self._unsaved
        if unsaved is None or unsaved.votes is not record:
            return []
        self._unsaved = None
        if not is_saved:
            # It abstains. Should the record reach the disk all the same, no quorum has counted it.
            return []
        assert record.promised >= self._votes.promised, "a promise is never taken back"
        self._votes = record
        return [unsaved.answer]
