"""A whole node but for its I/O: the daemon drives this, and so does the simulator."""

from collections import deque
from typing import Protocol

from ..membership.catalog import Action
from ..membership.ports import Ports, Timing
from ..membership.protocol import Membership
from ..membership.view import Member, Settings, View, is_same_topology
from ..transport.errors import GridError
from ..transport.wire.frames import Message
from .replication.handover import Handover
from .replication.lease_wait import Fence
from .replication.messages import (
    Fenced,
    Forward,
    Outcome,
    Part,
    PartsHeld,
    Positions,
    Replicate,
    Request,
)
from .replication.primary import Primary
from .requests.availability import is_rejoining
from .requests.commands import Commands, OnDone
from .requests.merge import Pouring
from .requests.router import OnResults, Router
from .storage.store import Store

_MAX_EARLY_MESSAGES = 1024
_QUORUM_GRACE_S = 0.5  # a death is often suspected a moment before it is proven
_SWEEP_INTERVAL_S = 1.0
_SESSION_MEMORY_S = 600.0


class Host(Ports, Protocol):
    def view_changed(self, old: View | None, new: View | None) -> None: ...
    def halt(self, error: GridError) -> None: ...


class Core:
    def __init__(
        self,
        me: Member,
        settings: Settings,
        timing: Timing,
        host: Host,
        memory_limit_bytes: int,
        initial_size: int = 1,
    ) -> None:
        self._me, self._host = me.id, host
        self.membership = Membership(me, settings, timing, host, self, initial_size)
        self.store = Store(me.id, memory_limit_bytes)
        self.router = Router(self.membership, self._send)
        self.commands = Commands(self.membership)
        self.handover = Handover(self.membership, self.store)
        self.primary: Primary | None = None
        self._fence = Fence(self.membership)
        self._pouring: Pouring | None = None
        self._to_self: deque[Message] = deque()
        self._early: deque[tuple[int, Fenced]] = deque(maxlen=_MAX_EARLY_MESSAGES)
        self._may_proceed = self._settling = False
        self._in_touch_at = self._outside_at = self._ticked_at = self._swept_at = host.now()
        self._patience_s = _QUORUM_GRACE_S + 2 * timing.discovery_s + 2 * timing.heartbeat_s

    # Each way in ends with `_settle`.

    def submit(self, request: Request, on_results: OnResults) -> int:
        ticket = self.router.submit(request, on_results, self._host.now())
        self._settle()
        return ticket

    def command(self, action: Action, on_done: OnDone) -> None:
        self.commands.submit(action, on_done, self._host.now())
        self._settle()

    def receive(self, sender: int, message: Message) -> None:
        self._handle(sender, message)
        self._settle()

    def peer_linked(self, node: int) -> None:
        self.membership.peer_linked(node)
        if self.membership.view and node in self.membership.view.by_id:
            self.router.resume(self._host.now(), resend=True)
        self._settle()

    def tick(self) -> None:
        membership, now = self.membership, self._host.now()
        if self.primary:
            self.primary.replicator.tick(now)
            self.primary.resume(now)
            if not membership.moved and membership.view and membership.view.moving:
                membership.moved = self.primary.has_moved(now)
        membership.full = self.store.size >= self.store.limit_bytes
        if membership.leaving and membership.joined:
            self.handover.tick(membership.joined, now)
        membership.tick()
        self._note_touch(now)
        self.router.tick(now, self.is_cut_off(now))
        self.commands.tick(now, self.is_cut_off(now))
        if now - self._swept_at >= _SWEEP_INTERVAL_S:
            self._sweep(now)
        if (view := membership.joined) and (self._pouring or view.absorbing):
            self._pour(view, now)
        self._settle()

    def _note_touch(self, now: float) -> None:
        membership, timing = self.membership, self.membership.timing
        was_paused, self._ticked_at = now - self._ticked_at > _QUORUM_GRACE_S, now
        may_rejoin = is_rejoining(membership)
        if was_paused or not may_rejoin:
            self._outside_at = now
        # A node that some member cannot reach hears its cluster, and yet is never let back in.
        limit_s = timing.operation_timeout_s
        if membership.view is not None:
            limit_s = min(timing.failure_timeout_s, limit_s / 4)
        if membership.quorate or was_paused or (may_rejoin and now - self._outside_at < limit_s):
            self._in_touch_at = now

    def is_cut_off(self, now: float) -> bool:
        if self.membership.quorate:
            return False
        patience_s = _QUORUM_GRACE_S if self.membership.view else self._patience_s
        return now - self._in_touch_at > patience_s

    def has_left(self, now: float) -> bool:
        """Whether a leaving node has handed over, and the others no longer need it."""
        membership, view = self.membership, self.membership.view
        if view is None:
            return self._pouring is None
        if not view.ended and self._me in view.listed:
            return False
        # Its vote may have decided its last view, so it stays until the others know that view.
        waited_s = now - membership.installed_at
        return self.is_view_known() or waited_s > membership.timing.failure_timeout_s

    def is_view_known(self) -> bool:
        membership, view = self.membership, self.membership.view
        if view is None:
            return not membership.has_asked_to_join  # else a view may list it all the same
        return all(
            membership.seen_in.get(node, 0) >= view.number or node in membership.deaths
            for node in view.ids
            if node != self._me
        )

    def _handle(self, sender: int, message: Message) -> None:
        if isinstance(message, Fenced):
            self._handle_fenced(sender, message)
        elif type(message) is Outcome:
            self.router.on_outcome(message)
        else:
            self.membership.receive(sender, message)

    def _handle_fenced(self, sender: int, message: Fenced) -> None:
        view, primary, now = self.membership.view, self.primary, self._host.now()
        if view is None or (message.cluster == view.cluster and message.number > view.number):
            self._early.append((sender, message))
        elif primary is None or message.number < view.topology or message.cluster != view.cluster:
            return  # from a node that may have been replaced
        elif type(message) is Forward:
            primary.execute(sender, message, now)
        elif type(message) is Replicate:
            self._host.send(sender, self.store.on_replicate(message, now))
            self._notice_memory()
        elif type(message) is Positions:
            primary.replicator.on_positions(sender, message, now)
            if view.moving and not self.membership.moved:
                self._host.wake()
        elif type(message) is Part:
            self._host.send(sender, self.store.on_part(message, now))
        elif type(message) is PartsHeld:
            primary.replicator.on_parts_held(sender, message, now)

    def _notice_memory(self) -> None:
        if self.membership.full != (self.store.size >= self.store.limit_bytes):
            self._host.wake()

    def _send(self, node: int, message: Message) -> None:
        if node == self._me:
            self._to_self.append(message)
        else:
            self._host.send(node, message)

    def _settle(self) -> None:
        if self._settling:
            return  # a callback came back in; the loop below will see what it left
        self._settling = True
        try:
            while True:
                if self._may_proceed:
                    self._may_proceed = False
                    self._resume(self._host.now())
                while self._to_self:
                    self._handle(self._me, self._to_self.popleft())
                if self.primary:
                    self.primary.flush()
                if not self._to_self and not self._may_proceed:
                    return
        finally:
            self._settling = False

    def _resume(self, now: float) -> None:
        if self.primary:
            self.primary.resume(now)
            for _ in range(len(self._early)):
                self._handle_fenced(*self._early.popleft())
        self.router.resume(now)
        self.commands.resume(now)

    def _sweep(self, now: float) -> None:
        self._swept_at = now
        if self.primary:
            self.primary.sweep(now)
        memory_s = max(_SESSION_MEMORY_S, 10 * self.membership.timing.operation_timeout_s)
        for replica in self.store.replicas.values():
            replica.forget_sessions(now - memory_s)

    def _pour(self, view: View, now: float) -> None:
        other, pouring = view.absorbing, self._pouring
        if pouring is not None and (other is None or other.cluster != pouring.ended.cluster):
            if pouring.has_arrived(view):
                self._pouring = self.membership.brings = None
            elif other is None and not view.absent:
                pouring.ask_for_merge(now)
        elif other is not None and self._me in other.by_id and self._me not in view.poured:
            # With nothing left to pour: it did so in an earlier merge, which others missed.
            self._pouring = pouring or Pouring(self._me, other, {}, self.router, self.commands)
            self._pouring.advance(view, now)
            self._host.wake()

    # What membership tells it

    def may_proceed(self) -> None:
        self._may_proceed = True

    def halt(self, error: GridError) -> None:
        self._host.halt(error)

    def view_changed(self, old: View | None, new: View | None) -> None:
        membership, now = self.membership, self._host.now()
        former, self.primary = self.primary, None
        if new is None:
            replicas = self.store.take_all()
            if old is not None and old is membership.brings:
                self._pouring = Pouring(self._me, old, replicas, self.router, self.commands)
        elif former and old and is_same_topology(old, new):
            self.primary = former
        else:
            self._fence.on_view(old, new, now)
            if membership.joined:
                self.store.adopt(new)
                self.primary = Primary(new, membership, self.store, self._fence, self._send, former)
        if new and self.primary:
            self.primary.enter(new, now)
        self._may_proceed = True
        if membership.joined or not (old and new and self._me not in old.by_id):
            self._in_touch_at = now  # but not for each view that goes by without it
        self.router.on_view(old, new)
        self.commands.on_view(old, new, now)
        self._host.view_changed(old, new)
