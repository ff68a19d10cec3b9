"""How much of each cache a node holds."""

import contextlib

from ...membership.view import View
from ..status import Holdings
from ..storage.disk_blocks import UnreadableError
from ..storage.store import Store


def holdings(me: int, view: View, store: Store) -> dict[str, Holdings]:
    by_cache = {}
    for name, info in view.caches.items():
        if info.is_staging:
            continue
        held = by_cache[name] = Holdings()
        for slot in filter(store.replicas.__contains__, view.slots_of(info)):
            for segment in map(store.replicas[slot].segment, info.generations):
                held.stored_bytes += segment.size
                if view.primaries[slot] == me:
                    with contextlib.suppress(UnreadableError):  # the status says so
                        held.entries += segment.count()
    return by_cache
