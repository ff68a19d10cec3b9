"""Takes clients' requests to the primaries, and sees them through failovers."""

import itertools
from collections.abc import Callable
from typing import Any

from ...membership.catalog import fill_of
from ...membership.pins import hidden_versions, pinned_cache
from ...membership.protocol import Membership
from ...membership.view import CacheInfo, View, is_same_topology
from ...transport.errors import CacheStateError, GridError, OutcomeUnknownError, UnavailableError
from ..replication.messages import Forward, Merge, Operation, Outcome, Request
from .availability import long_merge_error, no_quorum_error, segment_error

_FIRST_RETRY_S = 0.5
_LONGEST_RETRY_S = 4.0

# Called with some results by segment and whether they are the last, or once with an error.
OnResults = Callable[[dict[int, Any] | GridError, bool], None]


class _Pending:
    __slots__ = (
        *("deadline", "first_slot", "is_read", "on_results", "open", "request"),
        *("retry_at", "sends", "sent_in"),
    )

    def __init__(self, request: Request, on_results: OnResults, deadline: float) -> None:
        self.request, self.on_results, self.deadline = request, on_results, deadline
        self.open: dict[int, Operation] = request.operations
        self.sends = int(request.resent)
        self.is_read = request.is_read
        self.first_slot = self.sent_in = 0
        self.retry_at = 0.0  # zero while it waits here, and no primary would honour what was sent


class Router:
    def __init__(self, membership: Membership, forward: Callable[[int, Forward], None]) -> None:
        self._membership, self._forward = membership, forward
        self._tickets = itertools.count(1)
        self._pending: dict[int, _Pending] = {}

    def __contains__(self, ticket: int) -> bool:
        return ticket in self._pending

    def submit(self, request: Request, on_results: OnResults, now: float) -> int:
        ticket = next(self._tickets)
        if request.operations:
            deadline = now + self._membership.timing.operation_timeout_s
            pending = self._pending[ticket] = _Pending(request, on_results, deadline)
            self._dispatch(ticket, pending, now)
        else:
            on_results({}, True)
        return ticket

    def cancel(self, ticket: int) -> None:
        self._pending.pop(ticket, None)

    def on_outcome(self, outcome: Outcome) -> None:
        pending = self._pending.get(outcome.ticket)
        if pending is None:
            return
        if outcome.failure is not None:
            pending.sends -= 1  # this one is known to have been refused
            self._fail(outcome.ticket, outcome.failure.error())
            return
        results = {}
        for slot, result in outcome.results.items():
            if pending.open.pop(slot - pending.first_slot, None) is not None:
                results[slot - pending.first_slot] = result
        if not pending.open:
            del self._pending[outcome.ticket]
        if results:
            pending.on_results(results, not pending.open)

    def on_view(self, old: View | None, new: View | None) -> None:
        same_data = old is not None and new is not None and old.lineage == new.lineage
        for ticket, pending in list(self._pending.items()):
            info = new and new.caches.get(pending.request.cache)
            if not (same_data and new and info and new.honours(pending.sent_in, info)):
                pending.retry_at = 0.0
            # What keeps a retry from applying twice does not carry over to another cluster.
            if old is not None and not same_data and _may_have_applied(pending):
                self._fail(ticket, UnavailableError("this node moved to another cluster"))
            elif _is_merge(pending) and not (old and new and is_same_topology(old, new)):
                self._fail(ticket, CacheStateError("the merge may have been broken off meanwhile"))

    def resume(self, now: float, resend: bool = False) -> None:
        for ticket, pending in list(self._pending.items()):
            if (resend or now >= pending.retry_at) and ticket in self._pending:
                self._dispatch(ticket, pending, now)

    def tick(self, now: float, is_cut_off: bool) -> None:
        membership = self._membership
        for ticket, pending in list(self._pending.items()):
            if is_cut_off or (now >= pending.deadline and not membership.quorate):
                self._fail(ticket, no_quorum_error(membership, now))
            elif now >= pending.deadline:
                self._fail(ticket, UnavailableError(self._why_late(pending)))
        self.resume(now)

    def _why_late(self, pending: _Pending) -> str:
        view, limit = self._membership.view, f"{self._membership.timing.operation_timeout_s:g} s"
        if view is None or view.absorbing:
            return str(long_merge_error(self._membership))
        if (info := view.caches.get(pending.request.cache)) and info.sealed_by:
            return f"a load or store_in held up the writes to this cache for more than {limit}"
        owners = {
            node for segment in pending.open for node in view.holders[pending.first_slot + segment]
        }
        return f"the owners ({view.names(owners)}) did not answer within {limit}"

    def _dispatch(self, ticket: int, pending: _Pending, now: float) -> None:
        view, request = self._membership.joined, pending.request
        # Without a lease nothing is sent, so a node that is cut off can refuse for certain.
        if view is None or not self._membership.has_lease(now):
            return
        is_merge = _is_merge(pending)
        if view.absorbing is not None and not is_merge:
            return  # a key of the other cluster would look absent
        try:
            info = _cache_for(view, pending, is_merge)
        except GridError as error:
            return self._fail(ticket, error)
        if info.sealed_by and not pending.is_read and not is_merge:
            return  # it would come between a fill's comparison and its commit
        if (pin := request.pin) is not None:
            pin.lineage = pin.lineage or view.lineage
            if pending.is_read:
                pin.filling = pin.filling or info.fillings[-1]
        hidden, pending.sent_in = hidden_versions(info, pin), view.number
        first = pending.first_slot = view.settings.first_slots[info.layout]
        by_primary: dict[int, dict[int, Operation]] = {}
        for segment, operation in pending.open.items():
            by_primary.setdefault(view.primaries[first + segment], {})[first + segment] = operation
        pending.retry_at = now + min(_FIRST_RETRY_S * 2 ** min(pending.sends, 8), _LONGEST_RETRY_S)
        pending.sends += 1
        for node, operations in by_primary.items():
            header = view.cluster, view.number, ticket, request.session, request.serial
            self._forward(node, Forward(*header, info.generation, operations, hidden))

    def _fail(self, ticket: int, error: GridError) -> None:
        pending = self._pending.pop(ticket, None)
        if pending is None:
            return
        if _may_have_applied(pending):
            error = OutcomeUnknownError(f"the write may or may not have been applied: {error}")
        pending.on_results(error, True)


def _cache_for(view: View, pending: _Pending, is_merge: bool) -> CacheInfo:
    request = pending.request
    if is_merge and view.absorbing is None:  # it could bring back a key that was removed since
        raise CacheStateError("the merge is over")
    info = pinned_cache(view, request.cache, request.pin)
    if info.layout.segments != request.segments:
        raise CacheStateError(
            f"the cache {request.cache!r} now has other segments; call get_cache again"
        )
    if error := segment_error(view, request.cache, pending.open, lost_too=not is_merge):
        raise error
    return info


def _is_merge(pending: _Pending) -> bool:
    return type(next(iter(pending.open.values()))) is Merge


def _may_have_applied(pending: _Pending) -> bool:
    # What is staged shows nowhere, so it does not matter whether it was written.
    return pending.sends > 0 and not pending.is_read and not fill_of(pending.request.cache)
