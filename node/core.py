"""A whole node but for its I/O: the daemon drives this, and so does the simulator.

Each event takes the time, and returns the effects to perform, in order. Nothing calls back.
"""

import itertools
from collections import deque
from random import Random

from ..membership.catalog import Action
from ..membership.consensus.lease import RENEW_AHEAD_S
from ..membership.effects import Effect, MayProceed, Send, ViewChanged, Wake
from ..membership.messages import Votes
from ..membership.protocol import Membership
from ..membership.standing import Condition, Standing
from ..membership.view import CacheInfo, Member, View, is_same_topology
from ..transport.wire.frames import Message
from .departure import Departure
from .durability import Durability
from .host import CoreSettings, Folder, HostReport
from .merger import Merger
from .operations import Request, Results
from .replication.backup import Backup
from .replication.counters import Counters
from .replication.damage import check_recalled_copies, damage_to_report
from .replication.handover import Handover
from .replication.lease_wait import LeaseWaits
from .replication.messages import (
    Ack,
    AskWeight,
    Forward,
    Inquiry,
    InTopology,
    NotHeld,
    Outcome,
    Replicate,
    SnapshotAck,
    SnapshotPart,
    Weight,
)
from .replication.primary import Primary
from .replication.room import is_cramped, keep_own_slots, room_to_report
from .requests.commands import Commands
from .requests.contact import Contact
from .requests.effects import Propose, Reply
from .requests.router import Router
from .requests.shortcut import read_at_once
from .storage.segment import Segment
from .storage.store import Store

_MAX_EARLY_MESSAGES = 1024
_SWEEP_INTERVAL_S = 1.0
_SESSION_MEMORY_S = 600.0


class Core:
    """Its public attributes are for reading."""

    def __init__(
        self,
        me: Member,
        settings: CoreSettings,
        random: Random,
        now: float,
        folder: Folder | None = None,
    ) -> None:
        caches, timing, memory_limit_bytes, initial_size = settings
        self._me = me.id
        self._membership = Membership(
            me, caches, timing, initial_size, random, now, folder and folder.past
        )
        self.standing: Standing = self._membership
        self._durability = folder and Durability(folder, memory_limit_bytes, now)
        self.store = self._durability.store if self._durability else Store(memory_limit_bytes)
        self.counters, self.departure = Counters(), Departure(self._membership, self.store)
        self.handover: Handover | None = None  # once it is leaving
        self._router, self._commands = Router(self.standing), Commands(self.standing, random)
        self._contact, self._lease_waits = Contact(self.standing, now), LeaseWaits(self.standing)
        self._primary: Primary | None = None  # these two only while it is a member
        self._backup: Backup | None = None
        self._tickets = itertools.count(1)
        self._merger = Merger(self._membership, self.store, self._tickets)
        self._early: deque[tuple[int, InTopology]] = deque(maxlen=_MAX_EARLY_MESSAGES)
        self._agenda: deque[Effect] = deque()  # empty between events
        self._may_proceed = False
        self._swept_at = now
        if folder is not None and folder.past.view is not None:
            self._lease_waits.await_anyone(folder.past.view, now)  # it has forgotten for whom
        if self._durability and self.standing.merging_from:
            self._merger.bring(self._durability.store.take_merge_source())
        self._follow_membership(now)

    def is_cut_off(self, now: float) -> bool:
        return self._contact.is_cut_off(now)

    def obstacle_to_declaring(self, nodes: set[int]) -> str | None:
        return self._membership.obstacle_to_declaring(nodes)

    def held_segment(self, cache: CacheInfo, segment: int) -> Segment | None:
        """None unless this node is a holder: a mere target may lack entries."""
        view = self.standing.joined
        if view is None:
            return None
        slot = view.slots_of(cache)[segment]
        if self._me not in view.placement.holders[slot] or self.store.replicas[slot].is_damaged:
            return None
        return self.store.replicas[slot].segment(cache.generation)

    def new_ticket(self) -> int:
        """For `submit`, and the replies to it."""
        return next(self._tickets)

    # Events from callers and the operator

    def submit(self, ticket: int, order: Request | Action, now: float) -> list[Effect]:
        self._start(ticket, order, now)
        return self._settle(now)

    def read_at_once(self, request: Request, now: float) -> Results | None:
        """A shortcut for the commonest request. If None, `submit` it."""
        return self._primary and read_at_once(self.standing, self._primary, request, now)

    def cancel(self, ticket: int) -> None:
        """A request is not sent again. A command goes on."""
        self._router.cancel(ticket)

    def renew_lease(self, now: float) -> list[Effect]:
        self._renew_lease(now)
        return self._settle(now)

    def leave(self, linger_s: float, now: float) -> list[Effect]:
        self.handover = self.handover or Handover(self.standing, self.store, now + linger_s)
        self._membership.leave(now)
        self._follow_membership(now)
        return self._settle(now)

    def declare_dead(self, nodes: set[int], now: float) -> list[Effect]:
        self._membership.declare_dead(nodes, now)
        self._follow_membership(now)
        return self._settle(now)

    # Events from the network and the host

    def receive(self, sender: int, message: Message, now: float) -> list[Effect]:
        self._handle(sender, message, now)
        return self._settle(now)

    def saved(self, votes: Votes, is_saved: bool, now: float) -> list[Effect]:
        """Votes that are not saved may be so later, unless others take their place."""
        self._membership.saved(votes, is_saved, now)
        self._follow_membership(now)
        return self._settle(now)

    def synced(self, now: float) -> list[Effect]:
        assert self._durability is not None
        slots, sends = self._durability.on_synced()
        self._agenda += sends
        if self._primary:
            self._primary.on_synced(slots, now)
        if self.store.is_freeing:
            self._agenda.append(Wake())
        return self._settle(now)

    def forbid_founding(self, reason: str) -> None:
        self._membership.forbid_founding(reason)

    def expect_peers(self, seconds: float, now: float) -> None:
        """There is a sign of other nodes, so found no cluster for so long."""
        self._membership.expect_peers(seconds, now)

    def peer_linked(self, node: int, now: float) -> list[Effect]:
        self._membership.peer_linked(node, now)
        self._follow_membership(now)
        if self.standing.view and node in self.standing.view.by_id:
            self._agenda += self._router.resume(now, resend=True)
        return self._settle(now)

    def peer_unlinked(self, node: int, is_port_shut: bool, now: float) -> list[Effect]:
        self._membership.peer_unlinked(node, is_port_shut, now)
        self._follow_membership(now)
        return self._settle(now)

    def witness_death(self, node: int, votes: Votes, now: float) -> list[Effect]:
        self._membership.witness_death(node, votes, now)
        self._follow_membership(now)
        return self._settle(now)

    def tick(self, host: HostReport, now: float) -> list[Effect]:
        if host.memory_limit_bytes is not None:
            self.store.set_limit(host.memory_limit_bytes)
        if self._durability:
            self._durability.tick(host)
        self._renew_lease_if_needed(now)
        if self._primary:
            self._primary.tick(now)
        if self.handover:
            self.handover.tick(host.starting, self.is_cut_off(now), now)
        self._membership.tick(self._condition(host, now), now)
        self._follow_membership(now)
        self._contact.tick(now)
        self._agenda += self._router.tick(self.is_cut_off(now), now)
        self._agenda += self._commands.tick(self.is_cut_off(now), now)
        if now - self._swept_at >= _SWEEP_INTERVAL_S:
            self._sweep(now)
        if self.store.keep_up():
            self._agenda.append(Wake())
        if view := self.standing.joined:
            for ticket, order in self._merger.advance(view, now):
                self._start(ticket, order, now)
            self._follow_membership(now)
            self._agenda += [Wake()] * self._merger.is_sending(view)
        return self._settle(now)

    def _condition(self, host: HostReport, now: float) -> Condition:
        view = self.standing.joined
        has_moved = view and view.moving and self._primary and self._primary.has_moved(now)
        gives_up = self.handover is not None and self.handover.would_give_up(now)
        refused = self._backup.refused if self._backup else set[int]()
        return Condition(
            is_full=self.store.is_full,
            is_disk_full=host.is_disk_full or self.store.is_disk_full,
            is_folder_gone=host.is_folder_gone,
            transfers_done_in=view if has_moved else None,
            gives_up_in=view if gives_up else None,
            is_cramped=is_cramped(self.store, refused),
            room=room_to_report(self.standing, self.store, refused),
            damaged=damage_to_report(self.store, self.standing.view),
            positions={} if view or not self._durability else self.store.positions(),
        )

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        if self._primary:
            self._primary.sweep(now)
        memory_s = max(_SESSION_MEMORY_S, 10 * self.standing.timing.operation_timeout_s)
        self.store.forget_sessions(now - memory_s)
        self.store.trim_history(now)
        if self._durability:
            self._durability.sweep(self.standing.joined, now)
        self.store.plan_upkeep()

    # Every event ends here

    def _settle(self, now: float) -> list[Effect]:
        """Do what the parts ask of each other, and return the rest."""
        effects: list[Effect] = []
        agenda = self._agenda
        while True:
            while agenda:
                effect, source = agenda.popleft(), self._merger.source
                # Behind other effects, one to itself waits its turn, so that peers can get to work.
                if type(effect) is Send and effect.node == self._me and not effects:
                    self._handle(self._me, effect.message, now)
                elif type(effect) is Propose:
                    self._membership.submit(effect.command, now)
                    self._follow_membership(now)
                elif type(effect) is Reply and source and source.awaits(effect.ticket):
                    source.on_reply(effect.ticket, effect.message)
                else:
                    effects.append(effect)
            if self._may_proceed:
                self._may_proceed = False
                self._resume(now)
            elif self._primary and self._primary.has_effects:
                agenda += self._primary.take_effects(now)
            else:
                return effects + self._durability.take_effects() if self._durability else effects

    def _follow_membership(self, now: float) -> None:
        """At once after each of its events, so that no request meets a part in an older view."""
        for effect in self._membership.take_effects():
            if type(effect) is MayProceed:
                self._may_proceed = True
                continue
            if type(effect) is ViewChanged:
                self._on_view(effect, now)
            self._agenda.append(effect)

    def _renew_lease(self, now: float) -> None:
        if not self._membership.has_lease(now + RENEW_AHEAD_S):
            self._membership.renew_lease(now)
            self._follow_membership(now)

    def _renew_lease_if_needed(self, now: float) -> None:
        is_holding_back = self._primary is not None and self._primary.is_holding_back
        if is_holding_back or self._router.is_busy or self._commands.is_busy:
            self._renew_lease(now)

    def _resume(self, now: float) -> None:
        self._renew_lease_if_needed(now)
        if self._primary:
            self._primary.resume(now)
            for _ in range(len(self._early)):
                self._handle_in_topology(*self._early.popleft(), now)
        self._agenda += self._router.resume(now)
        self._agenda += self._commands.resume(now)

    def _start(self, ticket: int, order: Request | Action, now: float) -> None:
        self._renew_lease(now)
        if isinstance(order, Request):
            self._agenda += self._router.submit(ticket, order, now)
        else:
            self._agenda += self._commands.submit(ticket, order, now)

    # Messages

    def _handle(self, sender: int, message: Message, now: float) -> None:
        if type(message) is Outcome:
            self._agenda += self._router.on_outcome(message)
        elif isinstance(message, InTopology):
            self._handle_in_topology(sender, message, now)
        elif type(message) is NotHeld:
            self._agenda += self._router.on_not_held(sender, message, now)
        else:
            self._membership.receive(sender, message, now)
            self._follow_membership(now)

    def _handle_in_topology(self, sender: int, message: InTopology, now: float) -> None:
        view, primary, backup = self.standing.view, self._primary, self._backup
        if view is None or (message.cluster == view.cluster and message.number > view.number):
            self._early.append((sender, message))  # it may name what only that view has
            return
        if message.cluster != view.cluster or message.number < view.topology_id:
            return  # from a node that may have been replaced
        if primary is None or backup is None:
            return
        if type(message) is Forward:
            self._renew_lease(now)
            primary.execute(sender, message, now)
        elif type(message) is Replicate:
            self._acknowledge(Send(sender, backup.on_replicate(message, now)))
            if self.store.is_full != self.standing.condition.is_full:
                self._agenda.append(Wake())
        elif type(message) is Ack or type(message) is SnapshotAck:
            primary.on_ack(sender, message, now)
        elif type(message) is SnapshotPart:
            self._acknowledge(Send(sender, backup.on_snapshot(message, now)))
        elif type(message) is Inquiry:
            primary.on_inquiry(sender, message)
        elif isinstance(message, AskWeight | Weight):
            primary.on_census(sender, message, now)

    def _acknowledge(self, ack: Send) -> None:
        self._agenda += self._durability.when_synced(ack) if self._durability else [ack]

    # Views

    def _on_view(self, change: ViewChanged, now: float) -> None:
        """One event may bring several views, so this goes by the change, and not by membership."""
        old, new = change.old, change.new
        if new is None:
            self._primary = self._backup = None
            replicas = self.store.leave_cluster(change.keeps_data)
            if change.keeps_data:
                self._merger.bring(replicas)
        elif self._primary is None or not is_same_topology(old, new):
            self._lease_waits.on_topology(old, new, now)
            if change.is_member:
                self._enter_topology(new, now)
            else:
                self._primary = self._backup = None
        if new is not None and self._primary is not None:
            self.counters.follow(new.caches)
            self._primary.enter(new, self.counters, now)
        if self._durability and new is not None:
            self._durability.on_view(old, new, now)
        self._may_proceed = True
        self._contact.on_view(change, now)
        self._agenda += self._router.on_view(old, new)
        self._agenda += self._commands.on_view(old, new, now)

    def _enter_topology(self, view: View, now: float) -> None:
        keep_own_slots(self.store, view, self._me)
        check_recalled_copies(self.store, view, self._me)
        former = self._primary
        self._primary = Primary(view, self.standing, self.store, self._lease_waits, former, now)
        self._backup = Backup(self._me, view, self.store)
