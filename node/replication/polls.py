"""A primary's answers to watches: the events that are stable, as soon as there are any."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ...membership.effects import Send
from ...membership.view import CacheInfo, View
from ...transport.encoding.block import HASH_END
from ...transport.encoding.pages import page_of
from ...transport.errors import WatchError
from ...transport.wire.frames import Failure
from .. import operations
from ..operations import Events, Poll, Regrouped
from ..storage.disk_blocks import UnreadableError
from ..storage.feed import Event, Feed, Kept
from ..storage.log import UNKNOWN
from ..storage.store import Store
from .messages import Outcome
from .replicator import Asker, Replicator

_EVENTS_PER_REPLY = 1000


def cannot_resume(reason: str) -> WatchError:
    return WatchError(f"the watch cannot be resumed, as {reason}; watch anew with initial=True")


class _Parked(NamedTuple):
    slot: int  # that it was routed by
    first_slot: int  # of its cache
    poll: Poll
    until: float


class Polls:
    """Lives for one topology."""

    def __init__(self, view: View, store: Store, replicator: Replicator, wait_s: float) -> None:
        self._view, self._store, self._replicator, self._wait_s = view, store, replicator, wait_s
        self._parked: dict[Asker, _Parked] = {}
        self._woken_for: dict[int, int] = {}  # the stable position, by slot
        self._feeds: dict[int, dict[int, Feed]] = {}  # by id, and then by slot

    def holds(self, asker: Asker) -> bool:
        return asker in self._parked

    def enter(self, view: View) -> None:
        """Once each watched cache has its feeds."""
        self._feeds = {info.watched.id: {} for info in view.caches.values() if info.watched}
        for slot in self._replicator.slots if self._feeds else ():
            for feed in self._store.replicas[slot].feeds.values():
                self._feeds.get(feed.head.id, {})[slot] = feed

    def serve(self, asker: Asker, slot: int, poll: Poll, info: CacheInfo, now: float) -> list[Send]:
        view, slots = self._view, self._view.slots_of(info)
        if poll.cluster == view.cluster and poll.topology != view.topology_id:
            groups = Regrouped(view.topology_id, view.primaries[slots.start : slots.stop])
            return [Send(asker[0], Outcome(asker[1], {slot: groups}))]
        wait_s = 0 if poll.reply_bytes else self._wait_s  # others may need the room that it has
        self._parked[asker] = _Parked(slot, slots.start, poll, now + wait_s)
        return list(self._answer([asker], now))

    def wake(self, now: float) -> list[Send]:
        """For the replicator's news. A write to another cache of those slots wakes nobody."""
        news: set[tuple[int, int]] = set()  # feeds' ids, each with a slot
        while self._replicator.news:
            slot = self._replicator.news.pop()
            for feed in self._store.replicas[slot].feeds.values():
                if feed.kept and feed.kept[-1].position > self._woken_for.get(slot, UNKNOWN):
                    news.add((feed.head.id, slot))
            self._woken_for[slot] = self._replicator.stable_position(slot)
        askers = [
            asker
            for asker, (_, first_slot, poll, _) in self._parked.items()
            if any(feed == poll.feed and slot - first_slot in poll.segments for feed, slot in news)
        ]
        return list(self._answer(askers, now))

    def time_out(self, now: float) -> list[Send]:
        return list(self._answer([a for a, each in self._parked.items() if now >= each.until], now))

    def _answer(self, askers: Iterable[Asker], now: float) -> Iterator[Send]:
        for asker in askers:
            (origin, ticket), parked = asker, self._parked[asker]
            try:
                events = self._events(parked.poll, parked.first_slot)
                if not (events.by_segment or events.next_bytes or now >= parked.until):
                    continue
                yield Send(origin, Outcome(ticket, {parked.slot: events}))
            except WatchError as error:
                yield Send(origin, Outcome(ticket, {}, Failure.of(error)))
            except UnreadableError:  # the next view has another primary
                continue
            del self._parked[asker]

    def _events(self, poll: Poll, first_slot: int) -> Events:
        if poll.cluster != self._view.cluster:
            raise cannot_resume("the cluster has been started anew, merged, or cut down")
        if (feeds := self._feeds.get(poll.feed)) is None:
            raise cannot_resume("the cache was removed")
        reply, room = Events({}), max(poll.reply_bytes, operations.SHORT_REPLY_BYTES)
        count = 0
        for segment, number in zip(poll.segments, poll.numbers, strict=True):
            feed = feeds.get(first_slot + segment)
            if feed is None or feed.head.number == number:
                continue
            from_hash = poll.from_hashes.get(segment, 0)
            for kept in self._stable_since(first_slot + segment, feed, number):
                size = min(kept.size, operations.LONG_REPLY_BYTES) if kept.frozen else kept.size
                if size > room or count >= _EVENTS_PER_REPLY:
                    reply.next_bytes = size
                    return reply
                event = _page(kept, from_hash)
                reply.by_segment.setdefault(segment, []).append(event)
                room, count, from_hash = room - size, count + 1, 0
                # The watch takes nothing from after a clear until every segment has come to it.
                if event.kind == "clear" or (event.hashes and event.hashes[1] < HASH_END):
                    break
        return reply

    def _stable_since(self, slot: int, feed: Feed, number: int) -> Iterable[Kept]:
        behind, stable = feed.head.number - number, self._replicator.stable_position(slot)
        if self._store.replicas[slot].is_damaged:
            return ()
        if not 0 <= behind <= len(feed.kept):
            raise cannot_resume("it is too far behind, or restarted nodes have forgotten changes")
        if 2 * behind < len(feed.kept):  # a deque is quick only from its ends
            unseen = reversed(list(itertools.islice(reversed(feed.kept), behind)))
        else:
            unseen = itertools.islice(feed.kept, len(feed.kept) - behind, None)
        return itertools.takewhile(lambda kept: kept.position <= stable, unseen)


def _page(kept: Kept, from_hash: int) -> Event:
    if kept.frozen is None and not from_hash:
        return kept.event
    # A holder that got a fill with its snapshot has it as an ordinary event.
    entries = kept.frozen.read() if kept.frozen else kept.event.batch
    page, next_hash = page_of(entries, from_hash, operations.LONG_REPLY_BYTES)
    return replace(kept.event, batch=page, hashes=(from_hash, next_hash))
