"""The membership protocol of one node. Messages and the time go in; effects come out."""

import logging
from random import Random

from ..transport.errors import RefusedError
from ..transport.wire.frames import Message
from .announcer import Announcer
from .consensus.agreement import Agreement, Decided, Prepared
from .effects import Effect, Halt, MayProceed, SaveVotes, Send, ViewChanged, Wake
from .history import History
from .liveness.bootstrap import Bootstrap
from .liveness.peers import Peers
from .messages import (
    AboutRoom,
    Accept,
    Claim,
    Command,
    DeathNotice,
    Fetch,
    Heartbeat,
    InView,
    Join,
    Prepare,
    Probe,
    Refuse,
    Views,
    Votes,
)
from .outsiders import deaths_shown_by, has_outlived_its_cluster, on_outsider
from .past import Past
from .past_keeper import PastKeeper
from .planning.declare_dead import changes_without, obstacle_to_going_on
from .planning.next_view import first_view, forked_view
from .proposals import Proposals
from .stand_in import StandIn
from .standing import Condition, is_ready_to_go
from .timing import TICK_S, Timing
from .view import Member, Settings, View

log = logging.getLogger("gridnode")


class Membership:
    """Its properties are those of `Standing`. After any of its events, `take_effects`."""

    def __init__(
        self,
        me: Member,
        settings: Settings,
        timing: Timing,
        initial_size: int,
        random: Random,
        now: float,
        past: Past | None = None,
    ) -> None:
        self.me, self.timing, self.peers = me, timing, Peers(me.id, timing, now)
        self._settings, self._random = settings, random
        self._bootstrap = Bootstrap(me, timing, initial_size, now)
        self._announcer, self._history = Announcer(settings, timing), History()
        self._view: View | None = None
        self._keeper = PastKeeper(me.id, past)
        self._stand_in: StandIn | None = None  # while a predecessor is a member
        self._agreement: Agreement | None = None  # None unless it is a member
        self._proposals = Proposals(self, self._announcer, random, now)
        self._declared_dead: set[int] = set()
        self._condition, self._is_leaving = Condition(), False
        self._ticked_at = self._started_at = now
        self._effects: list[Effect] = []
        self.has_been_member = False
        if past is not None:
            self._restore(past, now)

    def _restore(self, past: Past, now: float) -> None:
        self._effects.append(self._keeper.save())  # before any view can list this start
        if past.view is not None:
            self._install(past.view, now, is_restored=True)

    @property
    def view(self) -> View | None:
        return self._view

    @property
    def joined(self) -> View | None:
        return self._view if self._agreement else None

    @property
    def merging_from(self) -> View | None:
        return self._keeper.past.merging and self._keeper.past.merging.ended

    @property
    def past(self) -> Past:
        return self._keeper.past

    @property
    def claim(self) -> Claim:
        return self._keeper.claim(self._condition)

    @property
    def is_quorate(self) -> bool:
        return self._proposals.proposer is not None

    @property
    def is_leaving(self) -> bool:
        return self._is_leaving

    @property
    def condition(self) -> Condition:
        return self._condition

    def has_lease(self, now: float) -> bool:
        return self._agreement is not None and self._agreement.has_lease(now)

    def obstacle_to_founding(self, now: float) -> str | None:
        return self._bootstrap.obstacle(self.peers, self._keeper.is_homeless, now)

    def obstacle_to_declaring(self, nodes: set[int]) -> str | None:
        declared = self._declared_dead | nodes
        return obstacle_to_going_on(self, self._view, declared) if self._view else None

    def view_age_s(self, now: float) -> float:
        return now - self._proposals.installed_at

    def is_view_known(self) -> bool:
        """Whether the others have all that this node has helped to decide."""
        if self._view is None:
            return not self._announcer.has_asked_to_join  # else a view may list it all the same
        peers, others = self.peers, self._view.by_id.keys() - {self.me.id}
        return all(peers.latest_seen(n) >= self._view.number or n in peers.deaths for n in others)

    def take_effects(self) -> list[Effect]:
        effects, self._effects = self._effects, []
        return effects

    # Events from this node

    def leave(self, now: float) -> None:
        self._is_leaving, self.peers.detector.latest_leaving_at = True, now
        self._effects.append(Wake())

    def merge_is_over(self) -> None:
        self._keeper.end_merge()
        self._effects.append(self._keeper.save())

    def forbid_founding(self, reason: str) -> None:
        self._bootstrap.forbid(reason)

    def expect_peers(self, seconds: float, now: float) -> None:
        self._bootstrap.listen_for(seconds, now)

    def peer_linked(self, node: int, now: float) -> None:
        self._effects.append(Send(node, self._announcement(now)))
        if witnessed := self.peers.deaths.witnessed:
            self._effects.append(Send(node, DeathNotice(dict(witnessed))))
        self._bootstrap.peer_linked(now)

    def peer_unlinked(self, node: int, is_port_shut: bool, now: float) -> None:
        if is_port_shut:
            self.peers.detector.refused(node, now)
        self.peers.discovery.forget(node)
        self._effects.append(Wake())

    def witness_death(self, node: int, votes: Votes, now: float) -> None:
        if self.peers.deaths.witness(node, votes):
            self._announcer.hasten_notices()
            self._on_death(node, votes, now)

    def declare_dead(self, nodes: set[int], now: float) -> None:
        """For a node without a quorum. Where more must be declared first, these count then."""
        self._declared_dead |= nodes
        self._effects.append(Wake())
        if self._view is None:
            for node in nodes:
                self.peers.deaths.add(node, None)
        elif not self.obstacle_to_declaring(nodes):
            changes = changes_without(self, self._view, self._declared_dead)
            self._install(forked_view(self._view, changes, self._new_cluster_id()), now)

    def submit(self, command: Command, now: float) -> None:
        if self._proposals.proposer is not None:
            self._follow_up([Send(self._proposals.proposer, command)], now)

    def renew_lease(self, now: float) -> None:
        if self._agreement:
            self._effects += self._agreement.renew_lease(now)

    def saved(self, votes: Votes, is_saved: bool, now: float) -> None:
        if self._agreement:
            self._follow_up(self._agreement.saved(votes, is_saved, now), now)
        elif self._stand_in:
            self._follow_up(self._stand_in.saved(votes, is_saved, now), now)

    def tick(self, condition: Condition, now: float) -> None:
        if now - self._ticked_at > 2 * TICK_S:  # it was too busy to listen, so listen now
            self._bootstrap.listen_for(self.timing.discovery_s, now)
        self._condition, self._ticked_at = condition, now
        self.peers.discovery.expire(now)
        quiet = self.peers.detector.check(now)
        self._proposals.elect(now)
        if self._view is None and not self._is_leaving and not self.obstacle_to_founding(now):
            cluster = self._new_cluster_id()
            self._install(first_view(self.me, self._settings, cluster, self.merging_from), now)
        if view := self.joined:
            self._effects += self._announcer.probe(quiet, view, now)
        self._effects += self._announcer.notify_deaths(self.peers.deaths, self._view, now)
        self._effects += self._announcer.announce(self._announcement(now), now)
        self._effects += self._proposals.rooms.tick(self._proposals.proposer, now)
        if self._stand_in:
            self._follow_up(self._stand_in.tick(now), now)
        elif self._view and self._agreement:
            self._follow_up(self._proposals.tick(self._view, self._agreement, now), now)

    # Messages

    def receive(self, sender: int, message: Message, now: float) -> None:
        match message:
            case Views():
                for view in message.views:
                    self._learn(view, now)
            case Fetch():
                self._effects += self._history.on_fetch(sender, message)
            case Heartbeat():
                self._on_heartbeat(sender, message, now)
                self._on_in_view(sender, message, now)
            case Join():
                self._on_join(message, now)
                self._on_in_view(sender, message, now)
            case AboutRoom():
                self._effects += self._proposals.rooms.receive(sender, message)
            case InView():
                self._on_in_view(sender, message, now)
            case DeathNotice():
                for node, votes in message.final_votes.items():
                    self._on_death(node, votes, now)
            case Refuse() if not self.has_been_member or (self._view or self.merging_from) is None:
                error = RefusedError(f"the cluster refuses this node: {message.reason}")
                self._effects.append(Halt(error))

    def _on_in_view(self, sender: int, message: InView, now: float) -> None:
        view = self._view
        if view is None or message.cluster != view.cluster or not message.number:
            return
        if self.peers.note_seen(sender, message.number):
            self._effects.append(MayProceed())
        if message.number > view.number:
            self._effects += self._history.fetch(sender, view.cluster, view.number, now)
        if self._stand_in and message.number == view.number:
            return self._follow_up(self._stand_in.receive(sender, message, now), now)
        # A stand-in is no member, and anyone may propose.
        may_speak = sender in view.by_id or isinstance(message, Prepare | Accept)
        if self._agreement is None or not may_speak or isinstance(message, Join):
            return
        self.peers.detector.heard(sender, now)
        if isinstance(message, Probe):
            self._effects.append(Send(sender, self._announcement(now)))
        elif message.number != view.number or isinstance(message, Heartbeat):
            return  # votes, leases and commands count only in the view that they were sent in
        elif not isinstance(message, Command):
            self._follow_up(self._agreement.receive(sender, message, now), now)
        else:
            self._effects += self._proposals.on_command(message)

    def _on_heartbeat(self, sender: int, beat: Heartbeat, now: float) -> None:
        accepted = self._agreement and self._agreement.accepted
        if accepted and (accepted.nonce, accepted.number) == (beat.nonce, beat.number):
            self._learn(accepted, now)  # the sender has installed it, so it was decided
        view = self.joined
        if view is None or beat.cluster != view.cluster:
            self._effects += on_outsider(self, self.peers, self._history, sender, beat, now)
            return
        last = self.peers.detector.heartbeats.get(sender)
        self.peers.detector.on_heartbeat(sender, beat, now)
        if sender in view.by_id:
            self.peers.discovery.forget(sender)
        if self._proposals.proposer == self.me.id and (last is None or last.news != beat.news):
            self._effects.append(Wake())

    def _on_join(self, join: Join, now: float) -> None:
        ended = join.merging_from
        if ended and self._view and ended.cluster == self._view.cluster:
            self._learn(ended, now)
        if self.peers.discovery.on_join(join, now):
            self._effects.append(Wake())
        for node in deaths_shown_by(self, join, now):
            self._on_death(node, None, now)

    def _on_death(self, node: int, votes: Votes | None, now: float) -> None:
        if node == self.me.id or not self.peers.deaths.add(node, votes):
            return
        self.peers.discovery.forget(node)
        if votes and votes.view:
            self._learn(votes.view, now)  # it may have been the only one to know of it
        if self._view and self._agreement:
            self._agreement.note_deaths(self.peers.deaths.final_votes(self._view))
        self._effects.append(Wake())

    # Deciding the next view

    def _follow_up(self, effects: list[Effect], now: float) -> None:
        """Do what the agreement asks of this node itself, and pass on the rest."""
        for effect in effects:
            if isinstance(effect, SaveVotes):
                self._effects.append(self._keeper.save(effect.votes))
            elif isinstance(effect, Prepared):
                view, agreement = self._view, self._agreement
                assert view is not None and agreement is not None  # a decision comes last
                self._follow_up(self._proposals.on_prepared(view, agreement, now), now)
            elif isinstance(effect, Decided):
                self._learn(effect.view, now)
            elif isinstance(effect, Send) and effect.node == self.me.id:
                self.receive(self.me.id, effect.message, now)
            else:
                self._effects.append(effect)

    # Views that were decided

    def _learn(self, view: View, now: float) -> None:
        """It may be of another cluster: see "Merges and forks" in docs/architecture.md."""
        own = self._view
        if own is None:
            is_past = view.ended or self._history.is_past(view.cluster)
            if self.me.id in view.by_id and not is_past:
                self._install(view, now)
        elif view.cluster == own.cluster:
            if view.number > own.number:
                self._install(view, now)
        elif ended := view.merges.last_view_of(own.cluster):
            self._learn(ended, now)  # it may have missed that
        elif own.cluster not in view.merges.replaces:
            self.peers.discovery.on_view(view)
            if has_outlived_its_cluster(self, own) and not self.has_been_member:
                self._history.forget(own.cluster)  # which may be back, and take the other in
                self._leave_cluster(now, keeps_data=False)
        elif view.lineage != own.lineage or not self._keeper.seat_in(view):
            # Its keys may have been changed or removed since, so they must not come back.
            fate = "sets its data aside" if own.settings.is_persistent else "discards its data"
            log.warning("the cluster went on without this node, which now %s", fate)
            self._leave_cluster(now, keeps_data=False)
        elif view.forked_at == own.number:
            # Only from the very view of the fork: in any other, its copies may not be as listed.
            self._install(view, now)
        else:
            if own.settings.is_persistent:  # or its next start would be here again
                self._leave_cluster(now, keeps_data=False)
            error = RefusedError("declare-dead overtook this node; start it again")
            self._effects.append(Halt(error))

    def _install(self, view: View, now: float, is_restored: bool = False) -> None:
        old, is_member = self._view, self.me.id in view.by_id and not view.ended
        assert old is None or old.cluster != view.cluster or old.number < view.number
        if not is_restored:
            self._keeper.enter(view)
            # Nothing waits for this. What was saved before is still true: no vote in this view.
            self._effects.append(self._keeper.save(Votes(view)))
        self._history.add(view)
        if old is None or old.cluster != view.cluster:
            self._declared_dead = set()
        self._view = view
        self.peers.enter(old, view, is_member, now)
        self._agreement = Agreement(self.me.id, view, self._random) if is_member else None
        if self._agreement:
            self._agreement.note_deaths(self.peers.deaths.final_votes(view))
        if is_member:
            self._condition = self._condition.after(old, view, self.me.id)
        self.has_been_member |= is_member
        self._stand_in = self._take_seat(view, now)
        self._proposals.on_view(now)
        self._effects += [ViewChanged(old, view, is_member), Wake()]
        self._effects += self._announcer.announce(self._announcement(now), now)
        if view.ended == "stopped" or (view.ended == "left" and self.me.id in view.by_id):
            return  # it is told to stop
        keeps_data = view.ended == "merged" and self._keeper.seat_in(view) in view.by_id
        # A node that is leaving keeps the ended view, and stops, unless it has keys to bring.
        will_stop = is_ready_to_go(self) if view.ended == "merged" else self._is_leaving
        if keeps_data or (view.ended and not will_stop):
            self._leave_cluster(now, keeps_data)

    def _take_seat(self, view: View, now: float) -> StandIn | None:
        seat, past = self._keeper.seat_in(view), self._keeper.past
        if seat == self.me.id or seat not in view.by_id or view.ended not in ("", "stopped"):
            return None
        if past.votes.are_final_in(view):
            self.witness_death(seat, past.votes, now)
        return StandIn(self, self._settings, past, self._random, self._started_at)

    def _leave_cluster(self, now: float, keeps_data: bool) -> None:
        self._keeper.leave(self._view if keeps_data else None)
        self._effects += [self._keeper.save(), ViewChanged(self._view, None, keeps_data=keeps_data)]
        self._view = self._agreement = self._stand_in = self._proposals.proposer = None
        self.peers.leave_cluster()
        self._bootstrap.listen_for(self.timing.failure_timeout_s, now)

    def _new_cluster_id(self) -> int:
        return self._random.getrandbits(63) | 1

    def _announcement(self, now: float) -> Heartbeat | Join:
        has_unfinished_ballot = (
            self._agreement is not None and self._agreement.has_unfinished_ballot(now)
        )
        return self._announcer.compose(self, self._history, has_unfinished_ballot)
