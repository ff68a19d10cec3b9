"""Carries out operations on the slots that this node leads.

Each takes effect here at once. Its result, a read's too, is given out only when every owner holds
the state that it saw, so no answer can be undone by a failover.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from ...membership.protocol import Membership
from ...membership.view import CacheInfo, View
from ...transport.encoding.entry import pickled_value, version_of
from ...transport.errors import MemoryFullError
from ...transport.wire.frames import Failure
from ..storage.reads import Reading
from ..storage.replica import Bucket, shifted
from ..storage.store import Store
from .lease_wait import Fence
from .messages import (
    Change,
    Compare,
    Count,
    Forward,
    Get,
    Merge,
    NoteFiles,
    Outcome,
    Put,
    Scan,
    Swap,
)
from .replicator import Lead, Replicator

_EXPIRED_KEYS_PER_CHANGE = 50_000
_BULK_ENTRIES_PER_TURN = 100_000  # moved in or compared, before the loop gets a turn
_NOTHING = Bucket()

Ticket = tuple[int, int]  # the node that forwarded a request, and its number there


class _NotYetError(Exception):
    """The operation has changed nothing, and is tried again at the next tick."""


class Primary:
    """Lives for one topology. What it has not answered by the end, routers send again."""

    def __init__(
        self,
        view: View,
        membership: Membership,
        store: Store,
        fence: Fence,
        answer: Callable[[int, Outcome], None],
        former: "Primary | None",
    ) -> None:
        self._view, self._membership, self._store, self._fence = view, membership, store, fence
        self._answer = answer
        self._held: dict[Ticket, Forward] = {}
        self._results: dict[Ticket, dict[int, Any]] = {}
        self._caches: dict[int, tuple[CacheInfo, Counter[str]]] = {}  # by generation
        self._live: set[int] = set()
        self._to_move_in: list[tuple[Lead, CacheInfo]] = []
        self._allowance = _BULK_ENTRIES_PER_TURN
        self._freed_at = float("-inf")
        self.replicator: Replicator = Replicator(
            membership.me.id,
            view,
            store,
            membership.ports,
            self._release,
            former.replicator if former else None,
        )

    def enter(self, view: View, now: float) -> None:
        """For each view of its topology: bring the slots in line with the caches."""
        self._view = self.replicator.view = view
        store, leads = self._store, self.replicator.leads.values()
        store.usage = {name: store.usage.get(name) or Counter() for name in view.caches}
        self._caches = {c.generation: (c, store.usage[name]) for name, c in view.caches.items()}
        live = {generation for info in view.caches.values() for generation in info.generations}
        if not live.issuperset(self._live) or not self._live:
            for lead in leads:
                if dropped := sorted(lead.replica.buckets.keys() - live):
                    self._log(lead, now, dropped=dropped)
                    self._freed_at = now
        self._live = live
        appends = {c.appended.generation: c for c in view.caches.values() if c.appended}
        self._to_move_in = [
            (lead, appends[generation])
            for lead in (leads if appends else ())
            for generation in lead.replica.buckets.keys() & appends.keys()
        ]

    def _log(self, lead: Lead, now: float, **fields: Any) -> None:
        stamp = lead.replica.stamp
        self.replicator.log(lead, Change(lead.slot, stamp, stamp + 1, **fields), now)

    def execute(self, origin: int, forward: Forward, now: float) -> None:
        ticket, cache = (origin, forward.ticket), self._caches.get(forward.generation)
        if cache is None or not self._view.honours(forward.number, cache[0]):
            return  # its router sends it anew when it sees what has changed
        if not self._membership.has_lease(now):
            self._held[ticket] = forward
            return
        reading, later = Reading(forward.hidden), {}
        for slot, operation in forward.operations.items():
            lead = self.replicator.leads[slot]
            try:
                bucket = self._bucket(lead, cache[0], now)
                result = self._perform(lead, bucket, forward, operation, reading, now)
            except _NotYetError:
                later[slot] = operation
                continue
            except MemoryFullError as error:
                self._answer(origin, Outcome(forward.ticket, {}, Failure.of(error)))
                return
            if lead.committed == lead.replica.stamp:
                self._results.setdefault(ticket, {})[slot] = result
            else:
                lead.waiting.append((lead.replica.stamp, ticket, result))
        if later:
            forward.operations = later
            self._held[ticket] = forward

    def resume(self, now: float) -> None:
        self._allowance = _BULK_ENTRIES_PER_TURN
        held, self._held = self._held, {}
        for (origin, _), forward in held.items():
            self.execute(origin, forward, now)
        while self._to_move_in and self._allowance > 0:
            self._move_in(*self._to_move_in.pop(), now)

    def _spend(self, entries: int) -> None:
        if self._allowance <= 0:
            raise _NotYetError
        self._allowance -= entries
        if self._allowance <= 0:
            self._membership.ports.wake()

    def _bucket(self, lead: Lead, info: CacheInfo, now: float) -> Bucket:
        """The cache's entries in this slot, as every operation must find them."""
        if self._fence.blocks(lead.slot, now):
            raise _NotYetError
        if info.appended:
            self._move_in(lead, info, now)
        bucket = lead.replica.buckets.get(info.generation, _NOTHING)
        if bucket.expiries:
            self._expire(lead, info.generation, bucket, now)
        return bucket

    def _move_in(self, lead: Lead, info: CacheInfo, now: float) -> None:
        buckets = lead.replica.buckets
        if info.appended is None or info.appended.generation not in buckets:
            return
        is_empty = not buckets.get(info.generation, _NOTHING).entries
        self._spend(0 if is_empty else len(buckets[info.appended.generation].entries))
        self._log(lead, now, generation=info.generation, appended=info.appended)

    def _perform(
        self,
        lead: Lead,
        bucket: Bucket,
        forward: Forward,
        operation: Any,
        reading: Reading,
        now: float,
    ) -> Any:
        kind = type(operation)
        if kind is Get:
            records = reading.get(bucket, operation)
            usage, misses = self._caches[forward.generation][1], records.count(None)
            usage["hits"] += len(records) - misses
            usage["misses"] += misses
            return records
        if kind is Count:
            self._spend(len(bucket.entries) if forward.hidden else 0)
            return reading.count(bucket)
        if kind is Scan:
            return reading.scan(bucket, operation, now)
        if kind is Compare:
            staged = lead.replica.buckets.get(operation.staged, _NOTHING)
            self._spend(min(len(bucket.entries), len(staged.entries)))
            return reading.compare(bucket, staged)
        return self._write(lead, bucket, forward, operation, now)

    def _write(
        self, lead: Lead, bucket: Bucket, forward: Forward, operation: Any, now: float
    ) -> Any:
        kind, stamp = type(operation), lead.replica.stamp
        change = Change(lead.slot, stamp, stamp + 1, forward.generation)
        if kind is Merge:
            conflicts = _plan_merge(bucket, operation, change, now)
            self.replicator.log(lead, change, now)
            return conflicts
        last = lead.replica.sessions.get(forward.session)
        if last is not None and last[0] >= forward.serial:
            return last[1]  # a retry
        change.session, change.serial = forward.session, forward.serial
        if kind is NoteFiles:
            change.files = operation.files
        elif kind is Put:
            change.keys, change.records = operation.keys, operation.records
        else:
            _plan_swap(bucket, operation, change)
        if change.records:
            self._check_room(lead, change.records, now)
            if operation.lifespan_s is not None:
                change.expiries = [now + operation.lifespan_s for _ in change.keys]
        usage = self._caches[forward.generation][1]
        usage["stores" if change.records else "removes"] += len(change.keys)
        # A swap that failed is logged as well, or a late duplicate of it might succeed.
        self.replicator.log(lead, change, now)
        return change.result

    def _check_room(self, lead: Lead, records: list[bytes], now: float) -> None:
        store, membership = self._store, self._membership
        reports = membership.detector.reports
        full = [node for node in lead.backups if node in reports and reports[node].full]
        if store.size + sum(map(len, records)) > store.limit_bytes:
            full = [membership.me.id]
        if full and now - self._freed_at < membership.timing.heartbeat_s:
            raise _NotYetError  # a cache has just gone, and each primary frees its own part of it
        if full:
            raise MemoryFullError(
                f"node {self._view.by_id[full[0]].name} is at its memory limit; "
                "remove entries, add a node, or raise memory.maxSize"
            )

    def _expire(self, lead: Lead, generation: int, bucket: Bucket, now: float) -> None:
        # Logged like any removal, so that a backup with a slower clock cannot bring an entry back.
        expired = bucket.take_expired(now)
        for start in range(0, len(expired), _EXPIRED_KEYS_PER_CHANGE):
            keys = expired[start : start + _EXPIRED_KEYS_PER_CHANGE]
            self._log(lead, now, generation=generation, keys=keys)

    def sweep(self, now: float) -> None:
        for lead in self.replicator.leads.values():
            for generation, bucket in lead.replica.buckets.items():
                if bucket.expiries:
                    self._expire(lead, generation, bucket, now)

    def has_moved(self, now: float) -> bool:
        leads = (self.replicator.leads.get(slot) for slot in self._view.moving)
        return all(
            self.replicator.has_moved(lead) and not self._fence.blocks(lead.slot, now)
            for lead in leads
            if lead is not None
        )

    def _release(self, lead: Lead) -> None:
        while lead.waiting and lead.waiting[0][0] <= lead.committed:
            _, ticket, result = lead.waiting.popleft()
            self._results.setdefault(ticket, {})[lead.slot] = result

    def flush(self) -> None:
        self.replicator.flush()
        while self._results:
            (origin, number), results = self._results.popitem()
            self._answer(origin, Outcome(number, results))


def _plan_swap(bucket: Bucket, swap: Swap, change: Change) -> None:
    current = bucket.entries.get(swap.key)
    version = 0 if current is None else version_of(current)
    change.result = version != 0 if swap.version is None else version == swap.version
    if change.result:
        change.keys = [swap.key]
        change.records = None if swap.record is None else [swap.record]


def _plan_merge(bucket: Bucket, merge: Merge, change: Change, now: float) -> list[int]:
    absent, conflicts = [], []
    for index, key in enumerate(merge.keys):
        current = bucket.entries.get(key)
        if current is None:
            absent.append(index)
        elif pickled_value(current) != pickled_value(merge.records[index]):
            conflicts.append(index)
    change.keys = [merge.keys[index] for index in absent]
    change.records = [merge.records[index] for index in absent]
    if merge.lifespans_s:
        change.expiries = shifted([merge.lifespans_s[index] for index in absent], now)
    change.files = merge.files
    return conflicts
