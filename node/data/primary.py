"""Carries out operations on the slots that this node leads.

Each takes effect here at once. Its result, a read's too, is given out only when every owner holds
the state that it saw, so no answer can be undone by a failover.
"""

import heapq
from collections.abc import Callable
from typing import Any

from ...membership.protocol import Membership
from ...membership.view import View
from ...transport.errors import MemoryFullError
from ...transport.frames import Failure
from ...transport.records import pickled_value, version_of, without_value
from .fence import Fence
from .messages import Absorb, Change, Count, Forward, Get, Merge, Outcome, Put, Scan, Swap
from .replica import Bucket
from .replication import Lead, Replicator
from .store import Store

_REPLY_BYTES = 8 << 20
_SCAN_KEYS = 50_000
_NOTHING = Bucket()

Ticket = tuple[int, int]  # the node that forwarded a request, and its number there


class Primary:
    """Lives for one view. What it has not answered by the end, routers send again."""

    def __init__(
        self,
        view: View,
        membership: Membership,
        store: Store,
        fence: Fence,
        wall_time: Callable[[], float],
        answer: Callable[[int, Outcome], None],
        former: "Primary | None",
    ) -> None:
        self._view, self._membership, self._store, self._fence = view, membership, store, fence
        self._wall_time, self._answer = wall_time, answer
        self._held: dict[Ticket, Forward] = {}
        self._results: dict[Ticket, dict[int, Any]] = {}
        self._reply_bytes = 0
        self._usage = {info.generation: store.usage[name] for name, info in view.caches.items()}
        self.replicator: Replicator = Replicator(
            membership.me.id,
            view,
            store,
            membership.ports,
            self._release,
            former.replicator if former else None,
        )

    def execute(self, origin: int, forward: Forward, now: float) -> None:
        ticket = origin, forward.ticket
        if not self._membership.has_lease(now):
            self._held[ticket] = forward
            return
        self._reply_bytes, fenced = 0, {}
        for slot, operation in forward.operations.items():
            if self._fence.blocks(slot, now):
                fenced[slot] = operation
                continue
            lead = self.replicator.leads[slot]
            bucket = lead.replica.buckets.get(forward.generation, _NOTHING)
            if bucket.expiries:
                self._expire(lead, forward.generation, bucket, now)
            try:
                result = self._perform(lead, bucket, forward, operation, now)
            except MemoryFullError as error:
                self._answer(origin, Outcome(forward.ticket, {}, Failure.of(error)))
                return
            if lead.committed == lead.replica.stamp:
                self._results.setdefault(ticket, {})[slot] = result
            else:
                lead.waiting.append((lead.replica.stamp, ticket, result))
        if fenced:
            forward.operations = fenced
            self._held[ticket] = forward

    def resume(self, now: float) -> None:
        held, self._held = self._held, {}
        for (origin, _), forward in held.items():
            self.execute(origin, forward, now)

    def _perform(
        self, lead: Lead, bucket: Bucket, forward: Forward, operation: Any, now: float
    ) -> Any:
        kind = type(operation)
        if kind is Get:
            records = self._get(bucket, operation)
            usage, misses = self._usage[forward.generation], records.count(None)
            usage["hits"] += len(records) - misses
            usage["misses"] += misses
            return records
        if kind is Count:
            return len(bucket.entries), bucket.size
        if kind is Scan:
            return self._scan(bucket, operation)
        stamp = lead.replica.stamp
        change = Change(lead.slot, stamp, stamp + 1, forward.generation)
        if kind is Merge:
            conflicts = _plan_merge(bucket, operation, change)
            self.replicator.log(lead, change, now)
            return conflicts
        last = lead.replica.sessions.get(forward.session)
        if last is not None and last[0] >= forward.serial:
            return last[1]  # a retry
        change.session, change.serial = forward.session, forward.serial
        if kind is Absorb:
            change.source = operation.source
        elif kind is Put:
            self._plan_put(lead, change, operation.keys, operation.records, operation.lifespan_s)
        else:
            self._plan_swap(lead, bucket, operation, change)
        self._usage[forward.generation]["stores" if change.records else "removes"] += len(
            change.keys
        )
        # A swap that failed is logged as well, or a late duplicate of it might succeed.
        self.replicator.log(lead, change, now)
        return change.result

    def _get(self, bucket: Bucket, get: Get) -> list[bytes | None]:
        records = []
        for key in get.keys:
            if self._reply_bytes > _REPLY_BYTES:
                break
            record = bucket.entries.get(key)
            records.append(record)
            if record is not None:
                self._reply_bytes += len(record)
        return records

    def _scan(self, bucket: Bucket, scan: Scan) -> tuple[Any, ...]:
        if self._reply_bytes > _REPLY_BYTES:
            return [], [], {}, bool(bucket.entries)
        later = [key for key in bucket.entries if key > scan.after]
        keys, stubs = [], []
        for key in heapq.nsmallest(_SCAN_KEYS, later):
            keys.append(key)
            stubs.append(without_value(bucket.entries[key]))
            self._reply_bytes += len(key) + len(stubs[-1])
            if self._reply_bytes > _REPLY_BYTES:
                break
        expiries = {key: bucket.expiries[key] for key in keys if key in bucket.expiries}
        return keys, stubs, expiries, len(keys) < len(later)

    def _plan_swap(self, lead: Lead, bucket: Bucket, swap: Swap, change: Change) -> None:
        current = bucket.entries.get(swap.key)
        version = 0 if current is None else version_of(current)
        change.result = version != 0 if swap.version is None else version == swap.version
        if change.result and swap.record is None:
            change.keys = [swap.key]
        elif change.result and swap.record is not None:
            self._plan_put(lead, change, [swap.key], [swap.record], swap.lifespan_s)

    def _plan_put(
        self,
        lead: Lead,
        change: Change,
        keys: list[bytes],
        records: list[bytes],
        lifespan_s: float | None,
    ) -> None:
        store, reports = self._store, self._membership.detector.reports
        if store.size + sum(map(len, records)) > store.limit_bytes:
            raise _full(self._membership.me.name)
        for node in lead.backups:
            if node in reports and reports[node].full:
                raise _full(self._view.by_id[node].name)
        change.keys, change.records = keys, records
        if lifespan_s is not None:
            expiry = self._wall_time() + lifespan_s
            change.expiries = [expiry for _ in keys]

    def _expire(self, lead: Lead, generation: int, bucket: Bucket, now: float) -> None:
        # Logged like any removal, so that a backup with a slower clock cannot bring an entry back.
        expired = bucket.take_expired(self._wall_time())
        for start in range(0, len(expired), _SCAN_KEYS):
            stamp, keys = lead.replica.stamp, expired[start : start + _SCAN_KEYS]
            self.replicator.log(lead, Change(lead.slot, stamp, stamp + 1, generation, keys), now)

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


def _plan_merge(bucket: Bucket, merge: Merge, change: Change) -> list[int]:
    absent, conflicts = [], []
    for index, key in enumerate(merge.keys):
        current = bucket.entries.get(key)
        if current is None:
            absent.append(index)
        elif pickled_value(current) != pickled_value(merge.records[index]):
            conflicts.append(index)
    change.keys = [merge.keys[index] for index in absent]
    change.records = [merge.records[index] for index in absent]
    change.expiries = [merge.expiries[index] for index in absent] if merge.expiries else None
    return conflicts


def _full(node: str) -> MemoryFullError:
    return MemoryFullError(
        f"node {node} is at its memory limit; remove entries, add a node, or raise memory.maxSize"
    )
