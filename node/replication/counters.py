"""What a node has done as a primary, for its metrics."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..operations import Found
from ..storage.log import Removal, Write


@dataclass(slots=True)
class CacheCounters:
    hits: int = 0
    misses: int = 0
    stores: int = 0
    removes: int = 0
    evictions: int = 0

    def note_read(self, found: Found) -> None:
        misses = found.payloads.count(None)
        self.hits += len(found.payloads) - misses
        self.misses += misses

    def note_edit(self, edit: Write | Removal) -> None:
        if isinstance(edit, Write):
            self.stores += len(edit.batch)
        else:
            self.removes += len(edit.keys)


class Counters(dict[str, CacheCounters]):
    def follow(self, caches: Iterable[str]) -> None:
        kept = {name: self.get(name) or CacheCounters() for name in caches}
        self.clear()
        self.update(kept)
