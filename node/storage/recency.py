"""The entries of one segment of a bounded cache, in the order of their last use."""

import operator
from collections import OrderedDict
from collections.abc import Iterable

from ...transport.encoding.batch import Batch
from ...transport.encoding.block import Rows
from ...transport.encoding.entry import VERSION_BYTES

_BYTES_PER_KEY = 260  # Python's objects

Weights = dict[bytes, int]  # by key


def weights_of(batch: Batch, is_in_bytes: bool) -> Weights:
    """The bytes of each key and its value, however they are stored; or one for each."""
    weights: Weights = {}
    for rows in map(Rows, batch.blocks):
        if is_in_bytes:
            _, keys, contents, _ = rows.columns(0, rows.count)
            sizes = map(operator.add, map(len, keys), map(len, contents))
            weights.update(zip(keys, sizes, strict=True))
        else:
            weights |= dict.fromkeys(rows.keys(), 1)
    for key, payload in zip(batch.keys, batch.payloads, strict=True):
        weights[key] = len(key) + len(payload) - VERSION_BYTES if is_in_bytes else 1
    return weights


class Recency:
    """Only a primary has one, as only it sees the reads."""

    __slots__ = ("entries", "is_current", "is_in_bytes", "weight")

    def __init__(self, is_in_bytes: bool) -> None:
        self.is_in_bytes, self.weight = is_in_bytes, 0
        self.is_current = False  # it has all of its segment's entries
        self.entries: OrderedDict[bytes, tuple[float, int]] = OrderedDict()  # last use, and weight

    @property
    def size(self) -> int:
        return _BYTES_PER_KEY * len(self.entries)

    @property
    def oldest_use(self) -> float:
        return next(iter(self.entries.values()))[0]

    def refresh(self, batch: Batch, now: float) -> None:
        """With all of the segment's entries. Those that it did not know count as just used."""
        weights = weights_of(batch, self.is_in_bytes)
        known = ((key, used_at) for key, (used_at, _) in self.entries.items() if key in weights)
        self.entries = OrderedDict((key, (used_at, weights[key])) for key, used_at in known)
        for key, weight in weights.items():
            self.entries.setdefault(key, (now, weight))
        self.weight, self.is_current = sum(weights.values()), True

    def growth(self, weights: Weights) -> int:
        old = (self.entries[key][1] for key in weights if key in self.entries)
        return sum(weights.values()) - sum(old)

    def put(self, batch: Batch, now: float) -> None:
        weights = weights_of(batch, self.is_in_bytes)
        self.remove(weights)
        for key, weight in weights.items():
            self.entries[key] = now, weight
            self.weight += weight

    def remove(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self.weight -= self.entries.pop(key, (0, 0))[1]

    def touch(self, keys: Iterable[bytes], now: float) -> None:
        for key in keys:
            if entry := self.entries.pop(key, None):
                self.entries[key] = now, entry[1]

    def pop_oldest(self) -> tuple[bytes, int]:
        key, (_, weight) = self.entries.popitem(last=False)
        self.weight -= weight
        return key, weight
