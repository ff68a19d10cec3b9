"""When the entries of one segment expire."""

import heapq
import itertools
import operator
from collections.abc import Iterable, Sequence

# What Python spends on a key that expires, and on a time at which some do.
_KEY_BYTES, _TIME_BYTES = 56, 130
_KEYS_PER_TIME = 1024  # more of them get further places in the heap


class Expiries:
    __slots__ = ("_by_key", "_due", "_listed")

    def __init__(self) -> None:
        self._by_key: dict[bytes, float] = {}
        self._due: list[tuple[float, tuple[bytes, ...]]] = []  # a heap; some are out of date
        self._listed = 0  # keys in the heap

    def __contains__(self, key: bytes) -> bool:
        return key in self._by_key

    def __len__(self) -> int:
        return len(self._by_key)

    def without(self, keys: Iterable[bytes]) -> dict[bytes, float]:
        rest = self._by_key.copy()
        for key in keys:
            rest.pop(key, None)
        return rest

    @property
    def size(self) -> int:
        return _KEY_BYTES * self._listed + _TIME_BYTES * len(self._due)

    def of(self, keys: Iterable[bytes]) -> list[float | None] | None:
        return list(map(self._by_key.get, keys)) if self._by_key else None

    def is_any_due(self, now: float) -> bool:
        return bool(self._due) and self._due[0][0] <= now

    def set(self, keys: Sequence[bytes], expiries: Sequence[float | None]) -> None:
        pairs = zip(expiries, keys, strict=True)
        for expiry, run in itertools.groupby(pairs, operator.itemgetter(0)):
            some = [key for _, key in run]
            if expiry is None:
                self.forget(some)
            else:
                self._by_key.update(zip(some, itertools.repeat(expiry)))
                self._list(expiry, some)
        self._drop_stale()

    def forget(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self._by_key.pop(key, None)
        self._drop_stale()

    def take_due(self, now: float, limit: int) -> list[bytes]:
        """About so many at most. Each must now be removed."""
        expired: dict[bytes, None] = {}
        while limit > 0 and self.is_any_due(now):
            expiry, keys = heapq.heappop(self._due)
            self._listed -= len(keys)
            limit -= len(keys)
            expired.update((key, None) for key in keys if self._by_key.get(key) == expiry)
        return list(expired)

    def due_among(self, keys: Iterable[bytes], now: float) -> list[bytes]:
        return [key for key in keys if self._by_key.get(key, float("inf")) <= now]

    def _list(self, expiry: float, keys: list[bytes]) -> None:
        self._listed += len(keys)
        # In tuples, which the cycle collector soon stops walking.
        for start in range(0, len(keys), _KEYS_PER_TIME):
            heapq.heappush(self._due, (expiry, tuple(keys[start : start + _KEYS_PER_TIME])))

    def _drop_stale(self) -> None:
        """The heap keeps keys that were written anew, and a dict keeps its room."""
        if not self._by_key:
            self._by_key, self._due, self._listed = {}, [], 0
        elif self._listed > 2 * len(self._by_key) + 16:
            self._due, self._listed = [], 0
            for expiry, keys in itertools.groupby(self._by_key, self._by_key.__getitem__):
                self._list(expiry, list(keys))
