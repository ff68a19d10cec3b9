"""Sees catalog commands through, from this node to a decided view."""

from dataclasses import dataclass
from random import Random

from ...membership.catalog import (
    AbortFill,
    AcceptLoss,
    Action,
    BeginFill,
    Clear,
    CommitFill,
    Create,
    DeclareDead,
    KeepHistory,
    MergeSent,
    Remove,
    ResumeMerge,
    Seal,
    Shutdown,
)
from ...membership.effects import Effect
from ...membership.messages import Command
from ...membership.standing import Standing
from ...membership.timing import TICK_S
from ...membership.view import View, is_successor
from ...transport.errors import GridError, OutcomeUnknownError, UnavailableError
from ...transport.wire.frames import Done, Failure
from ..replication.lease_wait import LeaseWait, unfinished
from .availability import disk_full_error, no_quorum_error
from .effects import Propose, Reply

# It does no harm to carry these out twice, so their outcome is never in doubt.
_REPEATABLE = (
    *(Create, KeepHistory, BeginFill, Seal, AbortFill),
    *(DeclareDead, ResumeMerge, MergeSent, Shutdown),
)
# These change what a cache holds, and so wait for a merge: its keys would outlive a clear.
_CHANGING_ENTRIES = Remove, Clear, AcceptLoss, CommitFill
# These make views larger, and are refused while disks are too full to save votes.
_GROWING = Create, KeepHistory, BeginFill


@dataclass
class _Pending:
    ticket: int
    action: Action
    deadline: float
    sent_at: float | None = None  # None: not sent in this view

    @property
    def is_in_doubt(self) -> bool:
        return self.sent_at is not None and not isinstance(self.action, _REPEATABLE)


class Commands:
    def __init__(self, standing: Standing, random: Random) -> None:
        self._standing, self._random = standing, random
        self._pending: dict[int, _Pending] = {}  # by their ids, which are random
        self._decided: dict[int, list[LeaseWait]] = {}  # by ticket
        # Until it sees a view or its lease ends, a node may answer from the caches before it.
        self._laggards: list[LeaseWait] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def submit(self, ticket: int, action: Action, now: float) -> list[Effect]:
        deadline = now + self._standing.timing.operation_timeout_s
        self._pending[self._random.getrandbits(63)] = _Pending(ticket, action, deadline)
        return self.resume(now)

    def on_view(self, old: View | None, new: View | None, now: float) -> list[Effect]:
        if old is not None and new is not None:
            nodes = old.ids if is_successor(old, new) else [None]
            waits = self._laggards + [LeaseWait.begin(node, new, now) for node in nodes]
            self._laggards = unfinished(waits, self._standing, now)
        effects: list[Effect] = []
        for command_id, pending in list(self._pending.items()):
            if new is not None and command_id in new.answers:
                del self._pending[command_id]
                if failure := new.answers[command_id]:
                    effects.append(Reply(pending.ticket, failure))
                else:
                    self._decided[pending.ticket] = self._laggards.copy()
            elif pending.is_in_doubt and not is_successor(old, new):
                # The view that would have its answer was missed.
                error = UnavailableError("this node lost touch with its cluster")
                effects.append(self._fail(command_id, error))
            else:
                pending.sent_at = None
        return effects

    def resume(self, now: float) -> list[Effect]:
        effects: list[Effect] = []
        for ticket, waits in list(self._decided.items()):
            if not unfinished(waits, self._standing, now):
                del self._decided[ticket]
                effects.append(Reply(ticket, Done()))
        view = self._standing.joined
        if view is None or not self._pending or not self._standing.has_lease(now):
            return effects
        disk_full, is_merging = disk_full_error(self._standing), view.merges.source is not None
        for command_id, pending in list(self._pending.items()):
            if disk_full and isinstance(pending.action, _GROWING) and not is_merging:
                # What room is left is for failovers.
                effects.append(self._fail(command_id, disk_full))
            elif is_merging and isinstance(pending.action, _CHANGING_ENTRIES):
                continue
            elif pending.sent_at is None or now - pending.sent_at >= TICK_S:
                pending.sent_at = now
                effects.append(
                    Propose(Command(view.cluster, view.number, command_id, pending.action))
                )
        return effects

    def tick(self, is_cut_off: bool, now: float) -> list[Effect]:
        effects: list[Effect] = []
        for command_id, pending in list(self._pending.items()):
            if is_cut_off or now >= pending.deadline:
                error = disk_full_error(self._standing) or no_quorum_error(self._standing, now)
                effects.append(self._fail(command_id, error))
        return effects + self.resume(now)

    def _fail(self, command_id: int, error: GridError) -> Reply:
        pending = self._pending.pop(command_id)
        if pending.is_in_doubt:
            error = OutcomeUnknownError(f"the change may or may not have been made: {error}")
        return Reply(pending.ticket, Failure.of(error))
