"""The events that a node keeps for watches. Past its limits the oldest go, and no writer waits."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import without_value
from .feed import Event, Feed, Head, Kept
from .log import Change, MoveIn, Removal, Track, Write
from .replica import Replica

MAX_BYTES, _MEMORY_SHARE, _MAX_AGE_S = 64 << 20, 1 / 8, 120.0
_EVENT_BYTES, _ENTRY_BYTES = 600, 80  # Python's objects
_TRANSFERRED_BYTES = 1 << 20  # of each feed, with a snapshot


class FeedCopy(Struct, array_like=True):
    """For a new holder."""

    head: Head
    events: list[Event]  # the latest


def _size_of(batch: Batch) -> int:
    return _EVENT_BYTES + batch.size + _ENTRY_BYTES * len(batch.keys)


def copy_of(feed: Feed) -> FeedCopy:
    events, size = [], 0
    for kept in reversed(feed.kept):
        if (size := size + kept.size) > _TRANSFERRED_BYTES:
            break
        events.append(replace(kept.event, batch=kept.frozen.read()) if kept.frozen else kept.event)
    return FeedCopy(replace(feed.head), events[::-1])


def events_of(replica: Replica, change: Change, now: float) -> tuple[Feed, list[Kept]] | None:
    """Before the change is applied."""
    edit, position = change.edit, change.position
    if isinstance(edit, Track):
        if (feed := replica.feed(edit.feed)) is None:
            return None
        number, frozen = feed.head.number, replica.segment(edit.generation).frozen()
        clear, puts = (
            Event(number + 1, "clear", Batch(), edit.resets),
            Event(number + 2, "put", Batch()),
        )
        return feed, [
            Kept(position, now, _EVENT_BYTES, clear),
            Kept(position, now, _EVENT_BYTES + frozen.size, puts, frozen),
        ]
    if not isinstance(edit, Write | Removal | MoveIn) or edit.generation not in replica.feeds:
        return None
    feed, segment = replica.feeds[edit.generation], replica.segment(edit.generation)
    number = feed.head.number + 1
    if isinstance(edit, MoveIn):
        staged = replica.segment(edit.staged)
        frozen = staged.frozen(without=set() if edit.overwrites else staged.common_keys(segment))
        event = Event(number, "put", Batch())
        return feed, [Kept(position, now, _EVENT_BYTES + frozen.size, event, frozen)]
    if isinstance(edit, Write):
        event = Event(number, "put", edit.batch)
    else:  # only its payload has a key as the user gave it
        stubs = {key: without_value(p) for key in edit.keys if (p := segment.get(key))}
        event = Event(number, edit.cause, Batch(list(stubs), list(stubs.values())))
    return feed, [Kept(position, now, _size_of(event.batch), event)]


class History:
    """Fills are counted apart: they share their blocks with the cache, and may use free room."""

    def __init__(self) -> None:
        self._order: deque[Feed] = deque()  # once for each event, the oldest first
        self._event_bytes = self._fill_bytes = 0

    def add(self, feed: Feed, events: Iterable[Kept]) -> None:
        for kept in events:
            feed.kept.append(kept)
            self._order.append(feed)
            self._count(kept, 1)

    def adopt(self, replica: Replica, copies: list[FeedCopy], now: float) -> None:
        for copy in copies:
            feed = replica.feeds[copy.head.generation] = Feed(copy.head)
            self.add(feed, (Kept(replica.position, now, _size_of(e.batch), e) for e in copy.events))

    def _count(self, kept: Kept, sign: int) -> None:
        fill_bytes = kept.frozen.size if kept.frozen else 0
        self._fill_bytes += sign * fill_bytes
        self._event_bytes += sign * (kept.size - fill_bytes)

    def trim(self, memory_bytes: int, free_bytes: int, now: float) -> None:
        limit_bytes = min(MAX_BYTES, _MEMORY_SHARE * memory_bytes)
        while self._order:
            is_full = self._event_bytes > limit_bytes and len(self._order) > 1
            is_full |= self._fill_bytes > max(limit_bytes, free_bytes)
            if not is_full and now - self._order[0].kept[0].at < _MAX_AGE_S:
                return
            self._count(self._order.popleft().kept.popleft(), -1)
