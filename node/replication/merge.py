"""Brings a node's data over from its ended cluster into the one that it merged with.

The surviving cluster's value wins. The other goes to a cache beside it, for the user to read.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from ...membership.catalog import Action, Create, MergeSent, ResumeMerge
from ...membership.view import View
from ...transport.encoding.batch import Batch
from ...transport.encoding.pages import pages_of
from ...transport.wire.frames import Message
from ..operations import Conflicts, Merge, Request, Results
from ..storage.disk_blocks import UnreadableError
from ..storage.log import MoveIn
from ..storage.replica import Replica

log = logging.getLogger("gridnode")

CONFLICTS = ".conflicts-"
_MAX_NAME_LENGTH = 255


def conflicts_name(cache: str, cluster: int) -> str:
    ending = f"{CONFLICTS}{cluster % 16**6:06x}"
    if len(cache + ending) > _MAX_NAME_LENGTH:
        ending = f"-{xxh3_64_hexdigest(cache.encode())}{ending}"
    return cache[: _MAX_NAME_LENGTH - len(ending)] + ending


_WINDOW = 16
_PART_BYTES = 256 << 10

Order = tuple[int, Request | Action]  # with its ticket


class _Part(NamedTuple):
    cache: str
    segment: int
    batch: Batch
    files: list[bytes]


class MergeSource:
    """Every holder sends, not only the primary, so one that dies on the way loses nothing."""

    def __init__(
        self, me: int, ended: View, replicas: dict[int, Replica], tickets: Iterator[int]
    ) -> None:
        self.ended, self.member = ended, me  # its id there
        self._tickets = tickets
        holders, epochs = ended.placement.holders, ended.placement.epochs
        # A mere target's copy may lack writes, and so have keys that were removed.
        self._replicas = {
            slot: replica
            for slot, replica in replicas.items()
            if me in holders[slot] and (replica.is_damaged or replica.epoch == epochs[slot])
        }
        with contextlib.suppress(UnreadableError):
            self._move_in_appends()
        self._start_over(0)

    @property
    def is_damaged(self) -> bool:
        """Then it sends nothing, and its keys count as unmerged unless another holder has them."""
        return any(replica.is_damaged for replica in self._replicas.values())

    def _move_in_appends(self) -> None:
        for info in self.ended.caches.values():
            for replica in self._replicas.values():
                if (appended := info.appended) and appended.generation in replica.generations:
                    move = MoveIn(info.generation, appended.generation, appended.overwrites)
                    replica.edit(move, 0)

    def _start_over(self, lineage: int) -> None:
        self._lineage = lineage  # that it is sending to
        self._unsent = self._all_parts()
        self._again: deque[_Part] = deque()
        self._origins: dict[str, str] = {}  # for each cache of conflicts, the cache it is beside
        self._open: dict[int, _Part | None] = {}  # by ticket; None for a command

    def _all_parts(self) -> Iterator[_Part]:
        for name, info in self.ended.caches.items():
            for segment, slot in enumerate(() if info.is_staging else self.ended.slots_of(info)):
                if slot in self._replicas:
                    held = self._replicas[slot].segment(info.generation)
                    if held.files:
                        yield _Part(name, segment, Batch(), sorted(held.files))
                    for page, _ in pages_of(held.read(), _PART_BYTES):
                        if page:
                            yield _Part(name, segment, page.unpacked(), [])

    def awaits(self, ticket: int) -> bool:
        return ticket in self._open

    def has_arrived(self, view: View) -> bool:
        """Whether the cluster knows that it has all of this node's part."""
        cluster = self.ended.cluster
        return cluster in view.merges.replaces or any(
            unmerged.cluster == cluster and unmerged.slots.isdisjoint(self._replicas)
            for unmerged in view.merges.unmerged
        )

    def ask_to_resume(self) -> list[Order]:
        return [] if self.is_damaged else self._command(ResumeMerge(self.ended))

    def advance(self, view: View, now: float) -> list[Order]:
        if self._lineage != view.lineage:  # what it sent to another cluster may be gone
            self._start_over(view.lineage)
        orders: list[Order] = []
        while len(self._open) < _WINDOW and not self.is_damaged:
            try:
                part = self._next_part(view)
            except UnreadableError:
                break
            if part is None:
                return orders + self._command(MergeSent(self.member, self.ended.cluster))
            if part.cache not in view.caches:
                self._again.appendleft(part)
                like = self._origins.get(part.cache, "")
                return orders + self._command(Create(part.cache, like))
            merge = Merge(part.batch.shifted(-now), part.files)
            segment_count, ticket = (
                view.caches[part.cache].layout.segment_count,
                next(self._tickets),
            )
            self._open[ticket] = part
            orders.append((ticket, Request(part.cache, segment_count, {part.segment: merge})))
        return orders

    def on_reply(self, ticket: int, reply: Message) -> None:
        part = self._open.pop(ticket)
        if part is None:
            return  # the next view shows how the command went
        if not isinstance(reply, Results):
            self._again.append(part)
            return
        conflicts = reply.by_segment[part.segment]
        assert isinstance(conflicts, Conflicts)
        if conflicts.indexes and part.cache not in self._origins:
            self._set_aside(part, part.batch.take(conflicts.indexes))

    def _command(self, action: Action) -> list[Order]:
        """Only once all else is answered, as `MergeSent` must be true."""
        if self._open:
            return []
        ticket = next(self._tickets)
        self._open[ticket] = None
        return [(ticket, action)]

    def _next_part(self, view: View) -> _Part | None:
        while True:
            part = self._again.popleft() if self._again else next(self._unsent, None)
            if part is None:
                return None
            if part.cache in self._origins:
                return part
            slot = self.ended.slots_of(self.ended.caches[part.cache])[part.segment]
            if slot not in view.unsent_slots:
                continue  # to send it again could bring back a key that was removed since
            if view.takes_in(self.ended, part.cache):
                return part
            self._set_aside(part, part.batch)

    def _set_aside(self, part: _Part, batch: Batch) -> None:
        beside = conflicts_name(part.cache, self.ended.cluster)
        if beside not in self._origins:
            self._origins[beside] = part.cache
            log.warning(
                "cache %r: some entries of the other cluster conflict with it, or came after it "
                "had gone on without them; they are in the cache %r",
                part.cache,
                beside,
            )
        self._again.append(_Part(beside, part.segment, batch, []))
