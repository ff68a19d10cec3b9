"""Brings a node's data over from its ended cluster into the one that it merged with.

The surviving cluster's value wins. The other goes to a cache beside it, for the user to read.
"""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ...membership.catalog import Create, MergeSent, ResumeMerge
from ...membership.view import View
from ...transport.errors import GridError
from ..replication.messages import Merge, Request, Run
from ..storage.replica import Replica, shifted
from .commands import Commands
from .router import Router

log = logging.getLogger("gridnode")

CONFLICTS = ".conflicts-"
_WINDOW = 16

_Batch = tuple[str, int, Run]  # a cache, a segment, and entries


class Pouring:
    """Every holder pours, not only the primary, so one that dies on the way loses nothing."""

    def __init__(
        self, me: int, ended: View, replicas: dict[int, Replica], router: Router, commands: Commands
    ) -> None:
        self.ended = ended
        self._me, self._router, self._commands = me, router, commands
        self._replicas = {
            slot: replica
            for slot, replica in replicas.items()
            if me in ended.holders[slot] and replica.born == ended.born[slot]
        }
        for info in ended.caches.values():
            for replica in self._replicas.values():
                if info.appended and info.appended.generation in replica.buckets:
                    replica.move_in(info.generation, info.appended)
        self._into = 0
        self._start_over()

    def _start_over(self) -> None:
        self._batches = self._all_batches()
        self._again: deque[_Batch] = deque()
        self._origins: dict[str, str] = {}  # for each cache of conflicts, the cache it is beside
        self._open = 0

    def _all_batches(self) -> Iterator[_Batch]:
        for name, info in self.ended.caches.items():
            for segment, slot in enumerate(() if info.owner else self.ended.slots_of(info)):
                replica = self._replicas.get(slot)
                bucket = replica.buckets.get(info.generation) if replica else None
                for run in bucket.runs(info.generation) if bucket else ():
                    yield name, segment, run

    def advance(self, view: View, now: float) -> None:
        if self._into != view.lineage:
            self._into = view.lineage
            self._start_over()
        for _ in range(_WINDOW - self._open):
            batch = self._next_batch(view)
            if batch is None:
                break
            name = batch[0]
            if name not in view.caches:
                self._again.appendleft(batch)
                if not self._open:
                    self._command(Create(name, like=self._origins.get(name, "")), now)
                return
            self._send(batch, view, now)
        else:
            return
        if not self._open and not self._again:
            self._command(MergeSent(self._me, self.ended.cluster), now)

    def _next_batch(self, view: View) -> _Batch | None:
        while batch := self._again.popleft() if self._again else next(self._batches, None):
            name, segment, run = batch
            if name in self._origins:
                return batch
            # To pour a segment that has arrived could bring back a key that was removed since.
            if self.ended.slots_of(self.ended.caches[name])[segment] in view.unpoured_slots:
                if view.takes_in(self.ended, name):
                    return batch
                self._keep_conflicts(batch, range(len(run.keys)))
        return None

    def has_arrived(self, view: View) -> bool:
        """Whether the cluster knows that it has all of this node's part."""
        cluster = self.ended.cluster
        return cluster in view.replaces or any(
            unmerged.cluster == cluster and unmerged.slots.isdisjoint(self._replicas)
            for unmerged in view.unmerged
        )

    def ask_for_merge(self, now: float) -> None:
        if not self._open:
            self._command(ResumeMerge(self.ended), now)

    def _command(self, action: ResumeMerge | Create | MergeSent, now: float) -> None:
        into = self._into

        def on_done(_: GridError | None) -> None:
            self._open -= into == self._into

        self._open += 1
        self._commands.submit(action, on_done, now)

    def _send(self, batch: _Batch, view: View, now: float) -> None:
        name, segment, run = batch
        merge = Merge(run.keys, run.records, shifted(run.expiries, -now) or [], run.files)

        def on_results(results: dict[int, Any] | GridError, _: bool) -> None:
            if view.lineage != self._into:
                return
            self._open -= 1
            if isinstance(results, GridError):
                self._again.append(batch)
            elif results[segment] and name not in self._origins:
                self._keep_conflicts(batch, results[segment])

        self._open += 1
        request = Request(0, 0, name, view.caches[name].layout.segments, {segment: merge})
        self._router.submit(request, on_results, now)

    def _keep_conflicts(self, batch: _Batch, indexes: Sequence[int]) -> None:
        name, segment, run = batch
        beside = f"{name}{CONFLICTS}{self.ended.cluster % 16**6:06x}"
        if beside not in self._origins:
            self._origins[beside] = name
            log.warning(
                "cache %r: some entries of the other cluster conflict with it, or came after it "
                "had gone on without them; they are in the cache %r",
                name,
                beside,
            )
        keys, records = ([column[i] for i in indexes] for column in (run.keys, run.records))
        expiries = run.expiries and [run.expiries[index] for index in indexes]
        self._again.append((beside, segment, Run(0, keys, records, expiries)))
