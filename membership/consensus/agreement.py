"""A member's part in one view: acceptor, holder and granter of leases, and at times proposer."""

from collections.abc import Mapping
from random import Random

from ..effects import Broadcast, Effect, MayProceed, Send
from ..messages import (
    Accept,
    Accepted,
    InView,
    LeaseAsk,
    LeaseGrant,
    Prepare,
    Promise,
    Reject,
    Views,
    Votes,
)
from ..timing import TICK_S
from ..view import View
from .acceptor import Acceptor
from .lease import Lease
from .proposer import Proposer

_UNFINISHED_BALLOT_S = 0.5
_BACKOFF_S = 0.05, 0.5


class Prepared(Effect):
    """A quorum has promised. Draft the next view, and `propose` it at once."""


class Decided(Effect):
    view: View


class Agreement:
    """Give it only messages that members have sent in its view, those to itself too."""

    def __init__(self, me: int, view: View, random: Random, votes: Votes | None = None) -> None:
        """`votes` are those that it takes over from a predecessor."""
        self._me, self._view, self._random = me, view, random
        self._acceptor = Acceptor(view, votes)
        self._lease = Lease()
        self._proposer: Proposer | None = None
        self._dead: Mapping[int, Votes] = {}
        self._highest_round = 0
        self._accepted_at = float("inf")
        self._asked_at = self._backoff_until = float("-inf")

    @property
    def accepted(self) -> View | None:
        return self._acceptor.votes.accepted

    def has_unfinished_ballot(self, now: float) -> bool:
        """Having accepted, this node grants no leases until some next view is decided."""
        return now - self._accepted_at > _UNFINISHED_BALLOT_S

    def note_deaths(self, final_votes: Mapping[int, Votes]) -> None:
        if final_votes.keys() != self._dead.keys():
            self._proposer = None  # both phases of a ballot must count the same electorate
        self._dead = final_votes

    def receive(self, sender: int, message: InView, now: float) -> list[Effect]:
        assert (message.cluster, message.number) == (self._view.cluster, self._view.number)
        match message:
            case Prepare() | Accept():
                return self._acceptor.on_question(sender, message)
            case Promise() | Accepted() | Reject() if self._proposer is not None:
                return self._on_vote(self._proposer, sender, message, now)
            case LeaseAsk() if self._acceptor.may_grant_lease:
                return [Send(sender, LeaseGrant(message.cluster, message.number, message.ask_id))]
            case LeaseGrant() if self._lease.on_grant(message.ask_id, sender, self._granters()):
                return [MayProceed()]
        return []

    def saved(self, votes: Votes, is_saved: bool, now: float) -> list[Effect]:
        effects = self._acceptor.on_saved(votes, is_saved)
        if self.accepted is not None:
            self._accepted_at = min(self._accepted_at, now)
        return effects

    # Proposing

    def may_begin_ballot(self, now: float) -> bool:
        return self._proposer is None and now >= self._backoff_until

    def begin_ballot(self, now: float, needs_all: bool = False) -> list[Effect]:
        # Above its own earlier ballots too, or one ballot could get two values.
        highest_round = max(self._highest_round, self._acceptor.votes.promised[0])
        self._proposer = Proposer(self._view, self._me, highest_round, self._dead, needs_all)
        self._highest_round = self._proposer.ballot[0]
        return self._ask(self._proposer, now)

    def propose(self, draft: View, now: float) -> list[Effect]:
        assert self._proposer is not None and draft.number == self._view.number + 1
        self._proposer.propose(draft)
        return self._ask(self._proposer, now)

    def ask_again(self, now: float) -> list[Effect]:
        if self._proposer is None or now - self._asked_at < TICK_S:
            return []
        return self._ask(self._proposer, now)

    def drop_ballot(self) -> None:
        self._proposer = None

    def _ask(self, proposer: Proposer, now: float) -> list[Effect]:
        self._asked_at = now
        question = proposer.question()
        # This node last, so that the others save their votes while it saves its own.
        nodes = sorted(proposer.unanswered(), key=lambda node: node == self._me)
        return [Send(node, question) for node in nodes]

    def _on_vote(
        self, proposer: Proposer, sender: int, vote: Promise | Accepted | Reject, now: float
    ) -> list[Effect]:
        if isinstance(vote, Promise):
            return [Prepared()] if proposer.on_promise(sender, vote) else []
        if isinstance(vote, Accepted):
            decided = proposer.on_accepted(sender, vote)
            if decided is None:
                return []
            joiners = decided.by_id.keys() - self._view.by_id.keys()
            return [*(Send(joiner, Views([decided])) for joiner in joiners), Decided(decided)]
        if vote.promised > proposer.ballot:
            self._highest_round = max(self._highest_round, vote.promised[0])
            self._proposer = None
            self._backoff_until = now + self._random.uniform(*_BACKOFF_S)
        return []

    # Leases

    def has_lease(self, now: float) -> bool:
        return self._lease.is_held(now)

    def renew_lease(self, now: float) -> list[Effect]:
        if not self._lease.is_due(now):
            return []
        ask_id = self._lease.ask(now)
        may_grant = self._acceptor.may_grant_lease
        if may_grant and self._lease.on_grant(ask_id, self._me, self._granters()):
            return [MayProceed()]
        return [Broadcast(LeaseAsk(self._view.cluster, self._view.number, ask_id))]

    def _granters(self) -> list[int]:
        """The electorate for leases."""
        # A dead member that accepted a proposal may have helped to decide it, so it is counted,
        # and never grants.
        dead = self._dead
        return [node for node in self._view.ids if node not in dead or dead[node].accepted]
