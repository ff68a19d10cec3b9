"""Sees catalog commands through, from this node to a decided view."""

from collections.abc import Callable
from dataclasses import dataclass

from ...membership.catalog import (
    AbortFill,
    Action,
    BeginFill,
    Create,
    DeclareDead,
    MergeSent,
    ResumeMerge,
    Seal,
)
from ...membership.consensus.lease import LEASE_WAIT_S
from ...membership.messages import Command
from ...membership.ports import TICK_S
from ...membership.protocol import Membership
from ...membership.view import View
from ...transport.errors import GridError, OutcomeUnknownError, UnavailableError
from ..replication.lease_wait import Wait
from .availability import disk_full_error, no_quorum_error

_REPEATABLE = Create, BeginFill, Seal, AbortFill, DeclareDead, ResumeMerge, MergeSent
_GROWING = Create, BeginFill

OnDone = Callable[[GridError | None], None]


@dataclass
class _Pending:
    action: Action
    on_done: OnDone
    deadline: float
    sent_at: float | None = None  # None: not sent in this view

    @property
    def is_in_doubt(self) -> bool:
        return self.sent_at is not None and not isinstance(self.action, _REPEATABLE)


class Commands:
    def __init__(self, membership: Membership) -> None:
        self._membership = membership
        self._pending: dict[int, _Pending] = {}
        self._settling: list[tuple[list[Wait], OnDone]] = []
        self._laggards: list[Wait] = []

    def submit(self, action: Action, on_done: OnDone, now: float) -> None:
        token = self._membership.ports.random.getrandbits(63)
        deadline = now + self._membership.timing.operation_timeout_s
        self._pending[token] = _Pending(action, on_done, deadline)
        self.resume(now)

    def on_view(self, old: View | None, new: View | None, now: float) -> None:
        is_next = old and new and (old.cluster, old.number + 1) == (new.cluster, new.number)
        if new is not None:
            # Until it sees this view or its lease ends, a node may answer from the old catalog.
            nodes = old.ids if old and is_next else (0,) if old else ()
            waits = [Wait(node, new.number, now + LEASE_WAIT_S) for node in nodes]
            self._laggards = [w for w in self._laggards if not w.is_over(self._membership, now)]
            self._laggards += waits
        for token, pending in list(self._pending.items()):
            if new is not None and token in new.answers:
                del self._pending[token]
                if failure := new.answers[token]:
                    pending.on_done(failure.error())
                else:
                    self._settling.append((list(self._laggards), pending.on_done))
            elif not is_next and pending.is_in_doubt:
                self._fail(token, UnavailableError("this node lost touch with its cluster"))
            else:
                pending.sent_at = None

    def resume(self, now: float) -> None:
        membership = self._membership
        settling, self._settling = self._settling, []
        for waits, on_done in settling:
            if all(wait.is_over(membership, now) for wait in waits):
                on_done(None)
            else:
                self._settling.append((waits, on_done))
        view = membership.joined
        if view is None or not self._pending or not membership.has_lease(now):
            return
        disk_full = disk_full_error(membership)
        for token, pending in list(self._pending.items()):
            if disk_full and isinstance(pending.action, _GROWING) and not view.absorbing:
                self._fail(token, disk_full)  # the room that is left is kept for failovers
                continue
            if view.absorbing and not isinstance(pending.action, _REPEATABLE):
                continue
            if pending.sent_at is None or now - pending.sent_at >= TICK_S:
                pending.sent_at = now
                membership.submit(Command(view.cluster, view.number, token, pending.action))

    def tick(self, now: float, is_cut_off: bool) -> None:
        for token, pending in list(self._pending.items()):
            if is_cut_off or now >= pending.deadline:
                membership = self._membership
                self._fail(token, disk_full_error(membership) or no_quorum_error(membership, now))
        self.resume(now)

    def _fail(self, token: int, error: GridError) -> None:
        pending = self._pending.pop(token)
        if pending.is_in_doubt:
            error = OutcomeUnknownError(f"the change may or may not have been made: {error}")
        pending.on_done(error)
