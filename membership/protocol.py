"""The membership protocol of one node. Messages and the time go in; effects come out."""

import logging
from random import Random

from ..transport.errors import RefusedError
from ..transport.wire.frames import Message
from .announcer import Announcer
from .catalog import Action
from .consensus.agreement import Agreement, Decided, Prepared
from .effects import Effect, Halt, MayProceed, SaveVotes, Send, ViewChanged, Wake
from .history import History
from .liveness.bootstrap import Bootstrap
from .liveness.election import elect_proposer
from .liveness.peers import Peers
from .messages import (
    AboutRoom,
    Command,
    DeathNotice,
    Fetch,
    Heartbeat,
    InView,
    Join,
    Probe,
    Refuse,
    Views,
    Votes,
)
from .planning.changes import Planner
from .planning.declare_dead import changes_without, obstacle_to_going_on
from .planning.next_view import Changes, first_view, forked_view, next_view
from .room_reports import RoomReports
from .standing import Condition, is_ready_to_go
from .timing import TICK_S, Timing
from .view import Member, Settings, View

log = logging.getLogger("gridnode")

_MAX_COMMANDS = 10_000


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
    ) -> None:
        self.me, self.timing, self.peers = me, timing, Peers(me.id, timing, now)
        self._settings, self._random = settings, random
        self._bootstrap = Bootstrap(me, timing, initial_size, now)
        self._announcer, self._history = Announcer(settings, timing), History()
        self._view: View | None = None
        self._merging_from: View | None = None
        self._agreement: Agreement | None = None  # None unless it is a member
        self._proposer_id: int | None = None  # None unless it is in touch with a quorum
        self._commands: dict[int, Action] = {}  # for the next view, by their ids
        self._declared_dead: set[int] = set()
        self._condition, self._rooms = Condition(), RoomReports(self)
        self._is_leaving = False
        self._quorate_since = self._installed_at = self._ticked_at = now
        self._effects: list[Effect] = []

    @property
    def view(self) -> View | None:
        return self._view

    @property
    def joined(self) -> View | None:
        return self._view if self._agreement else None

    @property
    def merging_from(self) -> View | None:
        return self._merging_from

    @property
    def is_quorate(self) -> bool:
        return self._proposer_id is not None

    @property
    def is_leaving(self) -> bool:
        return self._is_leaving

    @property
    def condition(self) -> Condition:
        return self._condition

    def has_lease(self, now: float) -> bool:
        return self._agreement is not None and self._agreement.has_lease(now)

    def obstacle_to_founding(self, now: float) -> str | None:
        return self._bootstrap.obstacle(self.peers, now)

    def obstacle_to_declaring(self, nodes: set[int]) -> str | None:
        declared = self._declared_dead | nodes
        return obstacle_to_going_on(self, self._view, declared) if self._view else None

    def view_age_s(self, now: float) -> float:
        return now - self._installed_at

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

    def leave(self) -> None:
        self._is_leaving = True
        self._effects.append(Wake())

    def merge_is_over(self) -> None:
        self._merging_from = None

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
        if node not in self.peers.deaths.witnessed:
            self.peers.deaths.witness(node, votes)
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
        if self._proposer_id == self.me.id:
            self.receive(self.me.id, command, now)
        elif self._proposer_id is not None:
            self._effects.append(Send(self._proposer_id, command))

    def renew_lease(self, now: float) -> None:
        if self._agreement:
            self._effects += self._agreement.renew_lease(now)

    def saved(self, votes: Votes, is_saved: bool, now: float) -> None:
        if self._agreement:
            self._follow_up(self._agreement.saved(votes, is_saved, now), now)

    def tick(self, condition: Condition, now: float) -> None:
        if now - self._ticked_at > 2 * TICK_S:  # it was too busy to listen, so listen now
            self._bootstrap.listen_for(self.timing.discovery_s, now)
        self._condition, self._ticked_at = condition, now
        self.peers.discovery.expire(now)
        quiet = self.peers.detector.check(now)
        self._elect(now)
        if self._view is None and not self._is_leaving and not self.obstacle_to_founding(now):
            cluster = self._new_cluster_id()
            self._install(first_view(self.me, self._settings, cluster, self._merging_from), now)
        if view := self.joined:
            self._effects += self._announcer.probe(quiet, view, now)
        self._effects += self._announcer.notify_deaths(self.peers.deaths, self._view, now)
        self._effects += self._announcer.announce(self._announcement(now), now)
        self._effects += self._rooms.tick(self._proposer_id, now)
        if agreement := self._agreement:
            if self._proposer_id != self.me.id:
                agreement.drop_ballot()
            elif agreement.may_begin_ballot(now) and self._is_next_view_due(agreement, now):
                self._follow_up(agreement.begin_ballot(now), now)
            else:
                self._follow_up(agreement.ask_again(now), now)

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
                self._on_join(sender, message, now)
                self._on_in_view(sender, message, now)
            case AboutRoom():
                self._effects += self._rooms.receive(sender, message)
            case InView():
                self._on_in_view(sender, message, now)
            case DeathNotice():
                for node, votes in message.final_votes.items():
                    self._on_death(node, votes, now)
            case Refuse() if self._view is None and self._merging_from is None:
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
        if self._agreement is None or sender not in view.by_id or isinstance(message, Join):
            return
        self.peers.detector.heard(sender, now)
        if isinstance(message, Probe):
            self._effects.append(Send(sender, self._announcement(now)))
        elif message.number != view.number or isinstance(message, Heartbeat):
            return  # votes, leases and commands count only in the view that they were sent in
        elif not isinstance(message, Command):
            self._follow_up(self._agreement.receive(sender, message, now), now)
        elif len(self._commands) < _MAX_COMMANDS:
            self._commands[message.command_id] = message.action
            self._effects.append(Wake())

    def _on_heartbeat(self, sender: int, beat: Heartbeat, now: float) -> None:
        accepted = self._agreement and self._agreement.accepted
        if accepted and (accepted.nonce, accepted.number) == (beat.nonce, beat.number):
            self._learn(accepted, now)  # the sender has installed it, so it was decided
        view = self.joined
        if view is None or beat.cluster != view.cluster:
            return self._on_outsider(sender, beat, now)
        last = self.peers.detector.heartbeats.get(sender)
        self.peers.detector.on_heartbeat(sender, beat, now)
        if sender in view.by_id:
            self.peers.discovery.forget(sender)
        if self._proposer_id == self.me.id and (last is None or last.news != beat.news):
            self._effects.append(Wake())

    def _on_outsider(self, sender: int, beat: Heartbeat, now: float) -> None:
        view, discovery, detector = self._view, self.peers.discovery, self.peers.detector
        is_foreign = view is not None and beat.cluster != view.cluster
        if beat.leaving and not beat.quorate:
            discovery.forget(sender)  # on its way out, and no sign of a cluster
        elif discovery.on_heartbeat(sender, beat, now):
            self._effects.append(Wake())
        if ending := self._history.merged_away(beat.cluster):
            self._effects.append(Send(sender, Views(ending)))  # it has missed its cluster's end
        elif is_foreign and sender not in detector.heartbeats:
            detector.refused(sender, now)  # if it was admitted here, it has gone elsewhere
        known = discovery.clusters.get(beat.cluster)
        # Also by a cluster that has no quorum, which may be for want of this very node.
        may_be_admitted = view is None and self.me.id not in beat.joiners
        if may_be_admitted or (is_foreign and (known is None or known.number < beat.number)):
            self._effects += self._history.fetch(sender, beat.cluster, 0, now)

    def _on_join(self, sender: int, join: Join, now: float) -> None:
        ended, discovery = join.merging_from, self.peers.discovery
        if ended and self._view and ended.cluster == self._view.cluster:
            self._learn(ended, now)
        if discovery.on_join(join, now):
            self._effects.append(Wake())
        view, waited_s = self.joined, now - discovery.joiners[join.member.id].first_heard_at
        if view is None or sender in view.by_id or waited_s <= self.timing.heartbeat_s:
            return
        # A new identity at an address proves the old one dead. It must have gone silent as well,
        # or a delayed Join from the old one would condemn the new.
        for other in view.listed.values():
            is_same_address = (other.host, other.port) == (join.member.host, join.member.port)
            if is_same_address and not self.peers.can_hear(other.id):
                self._on_death(other.id, None, now)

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
            view, agreement = self._view, self._agreement
            assert view is not None and agreement is not None  # a decision comes last
            if isinstance(effect, Prepared):
                draft = next_view(view, self._plan(view, now), self._random.getrandbits(63))
                self._follow_up(agreement.propose(draft, now), now)
            elif isinstance(effect, Decided):
                self._learn(effect.view, now)
            elif isinstance(effect, Send) and effect.node == self.me.id:
                self.receive(self.me.id, effect.message, now)
            else:
                self._effects.append(effect)

    def _is_next_view_due(self, agreement: Agreement, now: float) -> bool:
        view, heartbeats = self._view, self.peers.detector.heartbeats.values()
        assert view is not None
        if self.peers.deaths.final_votes(view) or self._plan(view, now):
            return True
        is_unfinished_elsewhere = any(
            beat.has_unfinished_ballot and beat.number == view.number for beat in heartbeats
        )
        return is_unfinished_elsewhere or agreement.has_unfinished_ballot(now)

    def _plan(self, view: View, now: float) -> Changes:
        planner = Planner(self, view, self._announcer.heartbeat(self, view), now)
        planner.plan(self._commands, now - self._quorate_since, self.view_age_s(now))
        planner.changes.targets = self._rooms.better_targets(view)
        self._effects += [Send(node, Refuse(why)) for node, why in planner.refusals.items()]
        return planner.changes

    def _elect(self, now: float) -> None:
        view, was_quorate = self.joined, self.is_quorate
        self._proposer_id = elect_proposer(self.me.id, view, self.peers) if view else None
        if self.is_quorate and not was_quorate:
            self._quorate_since = now

    # Views that were decided

    def _learn(self, view: View, now: float) -> None:
        """It may be of another cluster: see "Merges and forks" in docs/architecture.md."""
        own, source = self._view, view.merges.source
        if own is None:
            is_past = view.ended or self._history.is_past(view.cluster)
            if self.me.id in view.by_id and not is_past:
                self._install(view, now)
        elif view.cluster == own.cluster:
            if view.number > own.number:
                self._install(view, now)
        elif own.cluster not in view.merges.replaces:
            self.peers.discovery.on_view(view)
        elif source is not None and source.cluster == own.cluster:
            self._learn(source, now)  # the last view of its own cluster, which it may have missed
        elif view.lineage != own.lineage or self.me.id not in view.listed:
            # Its keys may have been changed or removed since, so they must not come back.
            log.warning("the cluster went on without this node, which now discards its data")
            self._leave_cluster(now, keeps_data=False)
        elif view.forked_at == own.number:
            # Only from the very view of the fork: in any other, its copies may not be as listed.
            self._install(view, now)
        else:
            error = RefusedError("declare-dead overtook this node; start it again")
            self._effects.append(Halt(error))

    def _install(self, view: View, now: float) -> None:
        old, is_member = self._view, self.me.id in view.by_id and not view.ended
        assert old is None or old.cluster != view.cluster or old.number < view.number
        # Nothing waits for this. What was saved before is still true: no vote in this view.
        self._effects.append(SaveVotes(Votes(view)))
        self._history.add(view)
        if old is None or old.cluster != view.cluster:
            self._declared_dead = set()
        self._view, self._installed_at, self._commands = view, now, {}
        self.peers.enter(old, view, is_member, now)
        self._agreement = Agreement(self.me.id, view, self._random) if is_member else None
        if self._agreement:
            self._agreement.note_deaths(self.peers.deaths.final_votes(view))
        self._elect(now)
        self._effects += [ViewChanged(old, view, is_member), Wake()]
        self._effects += self._announcer.announce(self._announcement(now), now)
        keeps_data = view.ended == "merged" and self.me.id in view.by_id
        # A node that is leaving keeps the ended view, and stops, unless it has keys to bring.
        will_stop = is_ready_to_go(self) if view.ended == "merged" else self._is_leaving
        if keeps_data or (view.ended and not will_stop):
            self._leave_cluster(now, keeps_data)

    def _leave_cluster(self, now: float, keeps_data: bool) -> None:
        self._effects.append(ViewChanged(self._view, None, keeps_data=keeps_data))
        if keeps_data:
            self._merging_from = self._view
        self._view = self._agreement = self._proposer_id = None
        self.peers.leave_cluster()
        self._bootstrap.listen_for(self.timing.failure_timeout_s, now)

    def _new_cluster_id(self) -> int:
        return self._random.getrandbits(63) | 1

    def _announcement(self, now: float) -> Heartbeat | Join:
        has_unfinished_ballot = (
            self._agreement is not None and self._agreement.has_unfinished_ballot(now)
        )
        return self._announcer.compose(self, self._history, has_unfinished_ballot)
