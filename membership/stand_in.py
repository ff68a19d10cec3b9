"""A restarted node votes in its predecessor's seat, until a view gives that seat to it.

It proposes only while it hears no working cluster, and only that the restarted nodes take their
seats. docs/architecture.md says when it may vote.
"""

from random import Random

from .consensus.agreement import Agreement, Prepared
from .consensus.quorum import electorate_of, is_quorum
from .effects import Effect, Send
from .messages import Accept, Accepted, InView, Join, Prepare, Promise, Reject, Votes
from .past import Past
from .planning.next_view import Changes, next_view
from .planning.successors import successors_heard
from .standing import Standing
from .view import Settings


class StandIn:
    """For one view. Of the effects, a `Decided` and a `Send` to itself are for `Membership`."""

    def __init__(
        self, standing: Standing, settings: Settings, past: Past, random: Random, started_at: float
    ) -> None:
        view = past.votes.view
        assert view is not None
        self.agreement = Agreement(standing.me.id, view, random, past.votes)
        self._standing, self._settings, self._view, self._random = standing, settings, view, random
        self._is_copy, self._sits_out = past.is_copy, past.votes.are_final_in(view)
        self._started_at = started_at
        self._voters: dict[int, int] = {}  # in its own ballot: who answers for each seat
        self._needs_all = False

    def receive(self, sender: int, message: InView, now: float) -> list[Effect]:
        if isinstance(message, Prepare | Accept):
            if not self._may_vote(message):
                return []
            return self.agreement.receive(sender, message, now)
        seats = [seat for seat, voter in self._voters.items() if voter == sender]
        if seats and isinstance(message, Promise | Accepted | Reject):
            return self._follow_up(self.agreement.receive(seats[0], message, now), now)
        return []

    def _may_vote(self, question: Prepare | Accept) -> bool:
        if self._is_copy:  # it may have forgotten a vote
            return question.needs_all
        return not self._sits_out  # if it does, another node counts on its votes to be the last

    def saved(self, votes: Votes, is_saved: bool, now: float) -> list[Effect]:
        return self.agreement.saved(votes, is_saved, now)

    def tick(self, now: float) -> list[Effect]:
        standing, view, timing = self._standing, self._view, self._standing.timing
        successors, final_votes = self._successors(), standing.peers.deaths.final_votes(view)
        members = {seat: join for seat, join in successors.items() if seat in view.by_id}
        # Copies vote only if all members are copies: then the cluster was moved, or restored.
        claims = [join.claim for join in members.values()]
        needs_all = sum(c.is_copy and not c.is_outdated for c in claims) == len(view.ids)
        final_votes = {} if needs_all else final_votes
        self.agreement.note_deaths(final_votes)
        voters = self._live_members() | {
            seat: join.member.id
            for seat, join in members.items()
            if needs_all or not join.claim.is_copy
        }
        electorate = electorate_of(view.ids, final_votes)
        # It listens first for a cluster that went on without it, and longer for latecomers.
        is_everyone = voters.keys() >= set(view.ids)
        patience_s = timing.discovery_s + (0 if is_everyone else 2 * timing.heartbeat_s)
        if (
            now - self._started_at < patience_s
            or standing.is_leaving
            or view.cluster in standing.peers.discovery.working_clusters()
            or not is_quorum(electorate, voters)
            or min((n for s, n in voters.items() if s != n), default=0) != standing.me.id
        ):
            self.agreement.drop_ballot()
            return []
        if (voters, needs_all) != (self._voters, self._needs_all):
            self.agreement.drop_ballot()
            self._voters, self._needs_all = voters, needs_all
        if self.agreement.may_begin_ballot(now):
            return self._follow_up(self.agreement.begin_ballot(now, needs_all), now)
        return self._follow_up(self.agreement.ask_again(now), now)

    def _successors(self) -> dict[int, Join]:
        heard = successors_heard(self._standing, self._view)
        return {seat: join for seat, join in heard.items() if join.number == self._view.number}

    def _live_members(self) -> dict[int, int]:
        view, outsiders = self._view, self._standing.peers.discovery.outsiders
        beats = {node: outsiders[node].beat for node in view.ids if node in outsiders}
        here = view.cluster, view.number
        return {n: n for n, b in beats.items() if (b.cluster, b.number) == here and not view.ended}

    def _follow_up(self, effects: list[Effect], now: float) -> list[Effect]:
        passed_on: list[Effect] = []
        for effect in effects:
            if isinstance(effect, Prepared):
                draft = next_view(self._view, self._changes(), self._random.getrandbits(63))
                passed_on += self._follow_up(self.agreement.propose(draft, now), now)
            elif isinstance(effect, Send) and isinstance(effect.message, Prepare | Accept):
                if effect.node in self._voters:
                    passed_on.append(Send(self._voters[effect.node], effect.message))
            else:
                passed_on.append(effect)
        return passed_on

    def _changes(self) -> Changes:
        view, me = self._view, self._standing.me.id
        # Settings change only if no member runs that has the old ones.
        is_new = not self._settings.agree_with(view.settings) and not self._live_members()
        settings = self._settings if is_new else view.settings
        successors = {
            seat: join
            for seat, join in self._successors().items()
            if (self._settings if join.member.id == me else join.settings).agree_with(settings)
            and (self._needs_all or not join.claim.is_copy)
        }
        return Changes(successors=successors, settings=settings if is_new and successors else None)
