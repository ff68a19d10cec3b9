"""Long requests, and those with long replies, take turns, so that together they fit in memory."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from ...transport.wire.link import Link

LIMIT_BYTES = 64 << 20
_IDLE_LINK_S = 3.0


@dataclass
class _Admitted:
    size: int
    progress: int = -1  # of its link
    moved_at: float = 0
    is_with_cluster: bool = False  # it waits for the cluster, and not for its own link


class Admission:
    """A link with such a request has no other. The first in line is let in, however long it is."""

    def __init__(self) -> None:
        self._admitted: dict[Link, _Admitted] = {}
        self._waiting: dict[Link, tuple[int, Callable[[], None]]] = {}  # the first in line first

    def is_waiting(self, link: Link) -> bool:
        return link in self._waiting

    def is_admitted(self, link: Link) -> bool:
        return link in self._admitted

    def ask(self, link: Link, size: int, then: Callable[[], None]) -> None:
        self._admitted.pop(link, None)
        self._waiting[link] = size, then
        self._admit()

    def note_stage(self, link: Link, is_with_cluster: bool) -> None:
        if admitted := self._admitted.get(link):
            admitted.is_with_cluster = is_with_cluster

    def release(self, link: Link) -> None:
        if self._admitted.pop(link, None):
            self._admit()

    def tick(self, now: float) -> None:
        """A caller that has stopped sending or reading must not hold up the others."""
        for link, admitted in list(self._admitted.items()):
            if admitted.is_with_cluster or admitted.progress != link.progress:
                admitted.progress, admitted.moved_at = link.progress, now
            if link.closed or now - admitted.moved_at > _IDLE_LINK_S:
                self.release(link)

    def _admit(self) -> None:
        while self._waiting:
            link, (size, then) = next(iter(self._waiting.items()))
            taken = sum(admitted.size for admitted in self._admitted.values())
            if taken and taken + size > LIMIT_BYTES and not link.closed:
                return
            del self._waiting[link]
            if not link.closed:
                self._admitted[link] = _Admitted(size)
                # Not from here: it may be answered at once, and let in the next, and so on.
                asyncio.get_running_loop().call_soon(then)
