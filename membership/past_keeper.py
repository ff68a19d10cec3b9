"""Keeps a node's `Past` up to date, and says what the node may claim by it."""

from msgspec.structs import replace

from .effects import SaveVotes
from .messages import Claim, Votes
from .past import Merging, Past
from .standing import Condition
from .view import View


class PastKeeper:
    """A node without a data folder has an empty past, which is saved nowhere."""

    def __init__(self, me: int, past: Past | None) -> None:
        self._me, self._is_saved = me, past is not None
        past = past or Past()
        self.past = replace(past, nodes=(*past.worth_remembering(), me))  # for reading

    @property
    def is_homeless(self) -> bool:
        """Its folder belonged to a cluster, and has nothing to found another with."""
        return self._is_saved and self.past.has_left and self.past.merging is None

    def claim(self, condition: Condition) -> Claim:
        past, positions = self.past, dict(condition.positions)
        flaws = past.is_copy, past.may_lack_writes
        return Claim(past.nodes[:-1], *flaws, positions, condition.damaged, past.is_outdated)

    def seat_in(self, view: View) -> int:
        """The id by which the view lists this node or its folder, or zero."""
        return next((node for node in reversed(self.past.nodes) if node in view.listed), 0)

    def save(self, votes: Votes | None = None) -> SaveVotes:
        """By default, only the rest of the past has changed."""
        if votes is not None:
            final_until = self.past.votes.final_until
            self.past = replace(
                self.past, votes=replace(votes, final_until=final_until), has_left=False
            )
        return SaveVotes(votes or self.past.votes, self.past if self._is_saved else None)

    def enter(self, view: View) -> None:
        past = self.past
        if self._me in view.listed:  # whoever let it in has judged its claim
            self.past = replace(
                past, nodes=(self._me,), is_copy=False, may_lack_writes=False, is_outdated=False
            )
        elif past.is_copy and view != past.votes.accepted:
            self.past = replace(past, is_outdated=True)

    def leave(self, merging_from: View | None) -> None:
        past, merging = self.past, self.past.merging
        if merging_from is not None:
            merging = Merging(merging_from, self.seat_in(merging_from), past.tenure)
        self.past = Past(
            votes=past.votes,
            nodes=(self._me,),
            has_left=True,
            tenure=past.tenure + 1,
            merging=merging,
        )

    def end_merge(self) -> None:
        self.past = replace(self.past, merging=None)
