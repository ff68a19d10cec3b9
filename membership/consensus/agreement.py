"""A member's part in deciding the next view: voter, lease granter and, when it leads, proposer."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec.structs import replace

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
    VoteRecord,
)
from ..planning.changes import wanted_changes
from ..planning.next_view import next_view
from ..ports import TICK_S
from ..view import View
from .lease import LEASE_S, Lease
from .proposer import Proposal

if TYPE_CHECKING:
    from ..protocol import Membership

_STALL_S = 0.5


class Agreement:
    """Lives for one view."""

    def __init__(self, state: Membership, view: View) -> None:
        self._state, self._view, self._ports = state, view, state.ports
        self._lease = Lease()
        self._votes = VoteRecord(view)
        self._accepted_at = float("inf")
        self._proposal: Proposal | None = None
        self._highest_round = 0
        self._retry_at = 0.0

    @property
    def accepted(self) -> View | None:
        return self._votes.accepted

    def is_stalled(self, now: float) -> bool:
        """Having accepted, this node grants no leases until some next view is decided."""
        return now - self._accepted_at > _STALL_S

    def receive(self, sender: int, message: InView) -> None:
        view, proposal = self._view, self._proposal
        match message:
            case Prepare() | Accept():
                if vote := self._vote(message):
                    self._send(sender, vote)
            case Promise() if proposal and proposal.on_promise(sender, message):
                self._ask(proposal)
            case Accepted() if proposal and (decided := proposal.on_accepted(sender, message)):
                for joiner in decided.by_id.keys() - view.by_id.keys():
                    self._ports.send(joiner, Views([decided]))
                self._state.learn(decided)
            case Reject() if proposal and message.promised > proposal.ballot:
                self._highest_round = max(self._highest_round, message.promised[0])
                self._proposal = None
                self._retry_at = self._ports.now() + self._ports.random.uniform(0.05, 0.5)
            case LeaseAsk() if self.accepted is None:
                self._send(sender, LeaseGrant(view.cluster, view.number, message.serial))
            case LeaseGrant() if self._lease.granted(message.serial, sender, self._lessors()):
                self._state.listener.may_proceed()

    def _vote(self, question: Prepare | Accept) -> InView | None:
        votes, where, ballot = self._votes, (self._view.cluster, self._view.number), question.ballot
        if ballot < votes.promised:
            return Reject(*where, votes.promised)
        if isinstance(question, Accept):
            if votes.accepted_ballot != ballot:
                if not self._record(VoteRecord(self._view, ballot, ballot, question.view)):
                    return None
                self._accepted_at = min(self._accepted_at, self._ports.now())
            return Accepted(*where, ballot)
        if votes.promised != ballot and not self._record(replace(votes, promised=ballot)):
            return None
        return Promise(*where, ballot, votes.accepted_ballot, votes.accepted)

    def _record(self, votes: VoteRecord) -> bool:
        """A node that cannot record a vote abstains: its record may have to stand in for it."""
        if not self._ports.save(votes):
            return False
        self._votes = votes
        return True

    def _send(self, node: int, message: InView) -> None:
        if node == self._state.me.id:
            self.receive(node, message)
        else:
            self._ports.send(node, message)

    def lead(self, now: float) -> None:
        state, view = self._state, self._view
        dead = state.deaths.last_votes(view)
        # Both phases of a ballot must count the same electorate.
        if self._proposal is None or self._proposal.dead != dead.keys():
            self._proposal = None
            if now < self._retry_at or not self._is_due(dead, now):
                return
            least_round = max(self._highest_round, self._votes.promised[0])
            self._proposal = Proposal(view, state.me.id, least_round, dead, self._draft)
            self._highest_round = self._proposal.ballot[0]
        if now - self._proposal.asked_at >= TICK_S:
            self._ask(self._proposal)

    def follow(self) -> None:
        self._proposal = None

    def _is_due(self, dead: dict[int, VoteRecord], now: float) -> bool:
        number, reports = self._view.number, self._state.detector.reports.values()
        return (
            bool(dead or wanted_changes(self._state, self._view, now))
            or self.is_stalled(now)
            or any(beat.stalled and beat.number == number for beat in reports)
        )

    def _draft(self) -> View:
        changes = wanted_changes(self._state, self._view, self._ports.now())
        return next_view(self._view, changes, self._ports.random.getrandbits(63))

    def _ask(self, proposal: Proposal) -> None:
        proposal.asked_at = self._ports.now()
        question, me = proposal.question(), self._state.me.id
        # This node last: its own answer may finish the phase.
        for node in sorted(proposal.unanswered(), key=lambda node: node == me):
            self._send(node, question)

    def has_lease(self, now: float) -> bool:
        """Also asks for a new lease, well before this one ends."""
        if now > self._lease.until - LEASE_S / 2 and (serial := self._lease.ask(now)):
            me = self._state.me.id
            if self.accepted is not None or not self._lease.granted(serial, me, self._lessors()):
                self._ports.broadcast(LeaseAsk(self._view.cluster, self._view.number, serial))
        return now < self._lease.until

    def _lessors(self) -> list[int]:
        # A dead member that accepted a proposal may have helped to decide it, so it counts on.
        dead = self._state.deaths.last_votes(self._view)
        return [node for node in self._view.ids if node not in dead or dead[node].accepted]
