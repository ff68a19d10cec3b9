"""Takes clients' requests to the primaries, and sees them through failovers."""

from ...membership.catalog import fill_of
from ...membership.effects import Effect, Send
from ...membership.pins import hidden_versions, pinned_cache
from ...membership.standing import Standing
from ...membership.view import CacheInfo, View, is_same_topology
from ...transport.errors import CacheStateError, GridError, OutcomeUnknownError, UnavailableError
from ...transport.wire.frames import Failure
from ..operations import AnyOperation, Merge, Request, Results
from ..replication.messages import Forward, Inquiry, NotHeld, Outcome
from .availability import long_merge_error, no_quorum_error, segment_error, short_of_disk
from .effects import Reply

_INQUIRY_S = 0.25


class _Pending:
    __slots__ = (
        *("deadline", "first_slot", "inquire_at", "is_merge", "is_read", "is_sent", "open_sends"),
        *("request", "round", "sent_in", "unanswered"),
    )

    def __init__(self, request: Request, deadline: float) -> None:
        self.request, self.deadline = request, deadline
        self.unanswered = request.operations.copy()
        self.is_read = request.is_read
        self.is_merge = type(next(iter(self.unanswered.values()))) is Merge
        self.is_sent = False  # in a form that its primaries would still honour
        self.open_sends = int(request.resent)  # all that may have taken effect
        self.round = 0  # counts its sendings
        self.first_slot = 0  # of its cache
        self.sent_in = 0  # the number of the view
        self.inquire_at = 0.0

    @property
    def may_have_applied(self) -> bool:
        # What is staged shows nowhere, so it does not matter whether it was written.
        return self.open_sends > 0 and not self.is_read and not fill_of(self.request.cache)


class Router:
    def __init__(self, standing: Standing) -> None:
        self._standing = standing
        self._pending: dict[int, _Pending] = {}  # by ticket

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def submit(self, ticket: int, request: Request, now: float) -> list[Effect]:
        if not request.operations:
            return [Reply(ticket, Results({}))]
        deadline = now + self._standing.timing.operation_timeout_s
        pending = self._pending[ticket] = _Pending(request, deadline)
        return self._dispatch(ticket, pending, now)

    def cancel(self, ticket: int) -> None:
        self._pending.pop(ticket, None)

    def on_outcome(self, outcome: Outcome) -> list[Effect]:
        pending = self._pending.get(outcome.ticket)
        if pending is None:
            return []
        if outcome.failure is not None:
            pending.open_sends -= 1  # this one is known to have been refused
            return [self._fail(outcome.ticket, outcome.failure.error())]
        results = {}
        for slot, result in outcome.results.items():
            if pending.unanswered.pop(slot - pending.first_slot, None) is not None:
                results[slot - pending.first_slot] = result
        if not results:
            return []
        is_last = not pending.unanswered
        if is_last:
            del self._pending[outcome.ticket]
        return [Reply(outcome.ticket, Results(results, pending.request.pin), is_last)]

    def on_view(self, old: View | None, new: View | None) -> list[Effect]:
        effects: list[Effect] = []
        is_same_data = old is not None and new is not None and old.lineage == new.lineage
        for ticket, pending in list(self._pending.items()):
            info = new and new.caches.get(pending.request.cache)
            if not (is_same_data and new and info and new.honours(pending.sent_in, info)):
                pending.is_sent = False
            # What keeps a retry from applying twice does not carry over to another cluster.
            if old is not None and not is_same_data and pending.may_have_applied:
                error = UnavailableError("this node moved to another cluster")
                effects.append(self._fail(ticket, error, is_cut_off=True))
            elif pending.is_merge and not is_same_topology(old, new):
                error = CacheStateError("the merge may have been broken off meanwhile")
                effects.append(self._fail(ticket, error))
        return effects

    def resume(self, now: float, resend: bool = False) -> list[Effect]:
        effects: list[Effect] = []
        for ticket, pending in list(self._pending.items()):
            if resend:
                pending.is_sent = False
            if not pending.is_sent:
                effects += self._dispatch(ticket, pending, now)
            elif now >= pending.inquire_at:
                effects += self._inquire(ticket, pending, now)
        return effects

    def _inquire(self, ticket: int, pending: _Pending, now: float) -> list[Effect]:
        view, pending.inquire_at = self._standing.joined, now + _INQUIRY_S
        if view is None:
            return []
        nodes = {view.primaries[pending.first_slot + segment] for segment in pending.unanswered}
        inquiry = Inquiry(view.cluster, view.number, ticket, pending.round)
        return [Send(node, inquiry) for node in sorted(nodes)]

    def on_not_held(self, sender: int, answer: NotHeld, now: float) -> list[Effect]:
        view, pending = self._standing.joined, self._pending.get(answer.ticket)
        if view is None or pending is None or pending.round != answer.round:
            return []
        if all(view.primaries[pending.first_slot + s] != sender for s in pending.unanswered):
            return []  # its outcome has come meanwhile
        pending.is_sent = False
        return self._dispatch(answer.ticket, pending, now)

    def tick(self, is_cut_off: bool, now: float) -> list[Effect]:
        effects: list[Effect] = []
        for ticket, pending in list(self._pending.items()):
            if is_cut_off or (now >= pending.deadline and not self._standing.is_quorate):
                error = no_quorum_error(self._standing, now)
                effects.append(self._fail(ticket, error, is_cut_off=True))
            elif now >= pending.deadline:
                effects.append(self._fail(ticket, self._lateness(pending)))
        return effects + self.resume(now)

    def _lateness(self, pending: _Pending) -> UnavailableError:
        view, limit = self._standing.view, f"{self._standing.timing.operation_timeout_s:g} s"
        if view is None or view.merges.source:
            return long_merge_error(self._standing)
        if (info := view.caches.get(pending.request.cache)) and info.sealed_by:
            return UnavailableError(
                f"a load or store_in held up the writes to this cache for more than {limit}"
            )
        slots = (pending.first_slot + segment for segment in pending.unanswered)
        owners = {node for slot in slots for node in view.placement.holders[slot]}
        text = f"the owners ({view.names(owners)}) did not answer within {limit}"
        if view.settings.is_persistent and (full := owners & short_of_disk(self._standing)):
            text += f"; there is no room on the disk of {view.names(full)}, so free some there"
        return UnavailableError(text)

    def _dispatch(self, ticket: int, pending: _Pending, now: float) -> list[Effect]:
        view, request = self._standing.joined, pending.request
        # Without a lease nothing is sent, so a node that is cut off can refuse for certain.
        if view is None or not self._standing.has_lease(now):
            return []
        if view.merges.source is not None and not pending.is_merge:
            return []  # a key of the other cluster would look absent
        try:
            info = _cache_for(view, pending)
        except GridError as error:
            return [self._fail(ticket, error)]
        if info.sealed_by and not pending.is_read and not pending.is_merge:
            return []  # it would come between a fill's comparison and its commit
        if (pin := request.pin) is not None:
            pin.fill_in(view.lineage, info.fillings[-1] if pending.is_read else 0)
        first = pending.first_slot = view.settings.first_slots[info.layout]
        by_primary: dict[int, dict[int, AnyOperation]] = {}
        for segment, operation in pending.unanswered.items():
            by_primary.setdefault(view.primaries[first + segment], {})[first + segment] = operation
        pending.is_sent, pending.sent_in, pending.inquire_at = True, view.number, now + _INQUIRY_S
        pending.round += 1
        pending.open_sends += 1
        me, hidden = self._standing.me.id, hidden_versions(info, pin)
        if len(by_primary) > 1 and me in by_primary:  # last, so that the others work meanwhile
            by_primary[me] = by_primary.pop(me)
        sends: list[Effect] = []
        for node, operations in by_primary.items():
            forward = Forward(
                cluster=view.cluster,
                number=view.number,
                ticket=ticket,
                session=request.session,
                serial=request.serial,
                generation=info.generation,
                operations=operations,
                hidden=hidden,
            )
            sends.append(Send(node, forward))
        return sends

    def _fail(self, ticket: int, error: GridError, is_cut_off: bool = False) -> Reply:
        if self._pending.pop(ticket).may_have_applied:
            error = OutcomeUnknownError(f"the write may or may not have been applied: {error}")
        return Reply(ticket, Failure.of(error, is_cut_off))


def _cache_for(view: View, pending: _Pending) -> CacheInfo:
    request, is_merge = pending.request, pending.is_merge
    if is_merge and view.merges.source is None:  # it could bring back a key that was removed since
        raise CacheStateError("the merge is over")
    info = pinned_cache(view, request.cache, request.pin)
    if info.layout.segment_count != request.segment_count:
        raise CacheStateError(
            f"the cache {request.cache!r} now has other segments; call get_cache again"
        )
    if error := segment_error(view, request.cache, pending.unanswered, lost_too=not is_merge):
        raise error
    return info
