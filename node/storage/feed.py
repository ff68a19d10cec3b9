"""One watched cache's changes in one slot, as numbered events.

The numbers follow from the log alone, so a watch can go on from its number at any holder. Each
holder keeps the latest events, in memory.
"""

from collections import deque
from typing import Literal, NamedTuple

from msgspec import Struct

from ...transport.encoding.batch import Batch
from .log import Change, Drop, Track
from .segment import Frozen

Kind = Literal["put", "remove", "expire", "evict", "clear"]


class Head(Struct, array_like=True, gc=False):
    """Part of a replica's state, on disk too."""

    id: int
    generation: int
    resets: int
    number: int  # of the last event


class Event(Struct, array_like=True, gc=False):
    number: int
    kind: Kind
    batch: Batch  # of a removal, the payloads lack their values
    resets: int = 0  # of a clear: how many there have been
    hashes: tuple[int, int] | None = None  # of a page of a large event: its range


class Kept(NamedTuple):
    position: int  # of its change
    at: float
    size: int
    event: Event
    frozen: Frozen | None = None  # in place of the event's batch


class Feed:
    __slots__ = ("head", "kept")

    def __init__(self, head: Head) -> None:
        self.head = head
        self.kept: deque[Kept] = deque()  # up to the last event, with none missing


def advance(feeds: dict[int, Feed], change: Change) -> None:
    """`feeds` are a replica's, by generation."""
    edit = change.edit
    if isinstance(edit, Track):
        old = next((g for g, feed in feeds.items() if feed.head.id == edit.feed), None)
        if old is None:
            # From the position, so that no number comes again in a slot that was started anew.
            head = Head(edit.feed, edit.generation, edit.resets, change.position)
            feeds[edit.generation] = Feed(head)
            return
        feed = feeds[edit.generation] = feeds.pop(old)
        feed.head = Head(edit.feed, edit.generation, edit.resets, feed.head.number + 2)
    elif isinstance(edit, Drop):
        for generation in edit.generations:
            feeds.pop(generation, None)
    elif edit is not None and edit.generation in feeds:
        feeds[edit.generation].head.number += 1
