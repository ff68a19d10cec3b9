"""All the bounded caches of a primary."""

import contextlib

from ...membership.effects import Effect
from ...membership.view import View
from ..storage.disk_blocks import UnreadableError
from ..storage.store import Store
from .bounded import BoundedCache
from .counters import Counters
from .replicator import Replicator
from .turn import NotYetError, Turn


class Bounds(dict[int, BoundedCache]):
    """By generation. Lives for one topology."""

    def __init__(self, me: int, store: Store, replicator: Replicator) -> None:
        self._me, self._store, self._replicator = me, store, replicator

    def enter(self, view: View, counters: Counters) -> None:
        names = {view.caches[n].generation: n for n in view.settings.bounds if n in view.caches}
        for generation in self.keys() - names.keys():
            del self[generation]
        for slot, replica in self._store.replicas.items():
            if replica.recency:
                kept = names.keys() if slot in self._replicator.slots else ()
                replica.recency = {g: each for g, each in replica.recency.items() if g in kept}
        for generation, name in names.items():
            if generation not in self:
                parts = self._store, self._replicator, counters[name]
                self[generation] = BoundedCache(self._me, view, name, *parts)

    def advance(self, turn: Turn, now: float) -> None:
        for cache in self.values():
            with contextlib.suppress(NotYetError, UnreadableError):
                cache.advance(turn, now)

    @property
    def has_effects(self) -> bool:
        return any(cache.effects for cache in self.values())

    def take_effects(self) -> list[Effect]:
        effects = [effect for cache in self.values() for effect in cache.effects]
        for cache in self.values():
            cache.effects.clear()
        return effects
