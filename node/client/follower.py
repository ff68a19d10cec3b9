"""A watch without its I/O: what to ask for next, and which changes the answers hold.

Each segment has a cursor. Those of one primary are polled together, as a *group*.
"""

import bisect
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...transport.encoding.batch import Batch
from ...transport.encoding.block import HASH_END, hash_of
from .. import operations
from ..operations import Events, FeedState, Poll, ReadFeed, Regrouped
from ..replication.polls import cannot_resume
from ..storage.feed import Event, Kind

_SEGMENTS_PER_READ = 32

Change = tuple[Kind, bytes, bytes]  # with a key and a payload, which a clear leaves empty


@dataclass(slots=True)
class _Cursor:
    number: int  # of the last event that it has
    resets: int
    unread_from: int | None  # the hash from which its entries are yet to be read
    from_hash: int = 0  # within the next event
    pages: list[tuple[int, int]] = field(
        default_factory=list
    )  # read: the end, and as of which event

    def has_read(self, key: bytes, number: int) -> bool:
        """Whether its entries were read after that event."""
        return number <= self.pages[bisect.bisect(self.pages, (hash_of(key), 2**64))][1]


class Follower:
    def __init__(
        self, states: Mapping[int, FeedState], keys: dict[int, list[bytes]] | None, initial: bool
    ) -> None:
        """Both are by segment."""
        first = next(iter(states.values()))
        self._cluster, self._feed = first.cluster, first.head.id
        self._resets = min(state.head.resets for state in states.values())
        self._cursors: dict[int, _Cursor] = {}
        for segment, state in states.items():
            self._check(state)
            # If others have yet to come to its reset, it must tell what it has after that.
            is_unread = initial or state.head.resets > self._resets
            cursor = _Cursor(state.head.number, state.head.resets, 0 if is_unread else None)
            self._cursors[segment] = cursor
        self._keys = keys
        self._wanted = None if keys is None else set(itertools.chain(*keys.values()))
        self._topology, self.groups = 0, {0: list(states)}  # by primary
        self._reply_bytes: dict[int, int] = {}  # by group, for its next poll

    def _check(self, state: FeedState) -> None:
        if (state.cluster, state.head.id) != (self._cluster, self._feed):
            raise cannot_resume("the cache or its cluster was made anew")

    # The entries that are there

    @property
    def has_unread(self) -> bool:
        return any(cursor.unread_from is not None for cursor in self._cursors.values())

    def next_reads(self) -> dict[int, ReadFeed]:
        reads = (
            (segment, ReadFeed(cursor.unread_from, self._keys[segment] if self._keys else None))
            for segment, cursor in self._cursors.items()
            if cursor.unread_from is not None and cursor.resets == self._resets
        )
        return dict(itertools.islice(reads, _SEGMENTS_PER_READ))

    def on_reads(self, states: Mapping[int, FeedState]) -> list[Change]:
        changes: list[Change] = []
        for segment, state in states.items():
            self._check(state)
            cursor, head, page = self._cursors[segment], state.head, state.page
            assert page is not None
            if head.resets != cursor.resets:  # it is read anew, after the clear
                cursor.resets, cursor.unread_from, cursor.pages = head.resets, 0, []
            elif page.next_hash != cursor.unread_from:
                cursor.number = cursor.number if cursor.pages else head.number
                cursor.pages.append((page.next_hash, head.number))
                cursor.unread_from = None if page.next_hash == HASH_END else page.next_hash
                changes += self._changes("put", page.batch)
        return changes + self._clears()

    # What changes

    def next_poll(self, group: int) -> Poll | None:
        """None while all of its segments wait."""
        cursors, resets = self._cursors, self._resets
        segments = [
            segment
            for segment in self.groups[group]
            if (cursor := cursors[segment]).resets == resets and cursor.unread_from is None
        ]
        if not segments:
            return None
        numbers = [cursors[segment].number for segment in segments]
        hashes = {s: from_hash for s in segments if (from_hash := cursors[s].from_hash)}
        where, room = (self._cluster, self._feed, self._topology), self._reply_bytes.pop(group, 0)
        return Poll(*where, segments, numbers, hashes, room)

    def on_poll(self, group: int, result: Events | Regrouped) -> list[Change]:
        if isinstance(result, Regrouped):
            if result.topology > self._topology:
                self._topology, self.groups = result.topology, {}
                for segment in self._cursors:
                    self.groups.setdefault(result.primaries[segment], []).append(segment)
            return []
        if result.next_bytes and (segments := self.groups.get(group)):
            self._reply_bytes[group] = max(operations.LONG_REPLY_BYTES, result.next_bytes)
            segments.sort(key=result.by_segment.__contains__)  # so that none is starved
        changes, has_reset = list[Change](), False
        for segment, events in result.by_segment.items():
            for event in events:
                changes += self._on_event(self._cursors[segment], event)
                has_reset |= event.kind == "clear"
        return changes + self._clears() if has_reset else changes

    def _on_event(self, cursor: _Cursor, event: Event) -> list[Change]:
        start, stop = event.hashes or (0, HASH_END)
        is_next = (event.number, start) == (cursor.number + 1, cursor.from_hash)
        if not is_next or cursor.resets != self._resets:
            return []  # a former primary has answered too
        cursor.number += stop == HASH_END
        cursor.from_hash = stop % HASH_END
        if event.kind == "clear":
            if event.resets != cursor.resets + 1:
                raise cannot_resume("the cache was cleared or refilled too often meanwhile")
            cursor.resets = event.resets
            return []
        changes = self._changes(event.kind, event.batch)
        if cursor.pages and event.number <= cursor.pages[-1][1]:
            return [change for change in changes if not cursor.has_read(change[1], event.number)]
        return changes

    def _changes(self, kind: Kind, batch: Batch) -> list[Change]:
        batch, wanted = batch.unpacked(), self._wanted
        entries = zip(batch.keys, batch.payloads, strict=True)
        return [(kind, key, payload) for key, payload in entries if wanted is None or key in wanted]

    def _clears(self) -> list[Change]:
        """One for each reset that all segments have come to."""
        before, self._resets = self._resets, min(each.resets for each in self._cursors.values())
        return [("clear", b"", b"")] * (self._resets - before)
