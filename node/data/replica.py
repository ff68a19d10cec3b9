"""One node's copy of one slot."""

import heapq
from collections.abc import Iterator, Sequence

from .messages import Change, Run

# What Python spends on an entry beyond its bytes: two objects and a place in a dict.
ENTRY_OVERHEAD_BYTES = 120
_RUN_BYTES = 1 << 20
_STAMP_BITS = 32


def first_stamp(view_number: int) -> int:
    return view_number << _STAMP_BITS


class Bucket:
    """The entries of one cache."""

    __slots__ = ("_due", "entries", "expiries", "size")

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes] = {}
        self.expiries: dict[bytes, float] = {}
        self.size = 0
        self._due: list[tuple[float, bytes]] = []

    def put(
        self,
        keys: Sequence[bytes],
        records: Sequence[bytes],
        expiries: Sequence[float | None] | None,
    ) -> None:
        entries, size = self.entries, self.size
        for key, record in zip(keys, records, strict=True):
            old = entries.get(key)
            entries[key] = record
            size += len(record) + (len(key) + ENTRY_OVERHEAD_BYTES if old is None else -len(old))
        self.size = size
        if expiries or self.expiries:
            self._set_expiries(keys, expiries or [None] * len(keys))

    def _set_expiries(self, keys: Sequence[bytes], expiries: Sequence[float | None]) -> None:
        for key, expiry in zip(keys, expiries, strict=True):
            if expiry is None:
                self.expiries.pop(key, None)
            else:
                self.expiries[key] = expiry
                heapq.heappush(self._due, (expiry, key))
        if len(self._due) > 2 * len(self.expiries) + 16:
            self._due = sorted((expiry, key) for key, expiry in self.expiries.items())

    def remove(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            record = self.entries.pop(key, None)
            if record is not None:
                self.size -= len(key) + len(record) + ENTRY_OVERHEAD_BYTES
                self.expiries.pop(key, None)

    def take_expired(self, wall_time: float) -> list[bytes]:
        expired = []
        while self._due and self._due[0][0] <= wall_time:
            expiry, key = heapq.heappop(self._due)
            if self.expiries.get(key) == expiry:
                expired.append(key)
        return expired

    def runs(self, generation: int) -> Iterator[Run]:
        """The entries as they are now, in pieces of about a megabyte."""
        return _cut(
            generation, list(self.entries), list(self.entries.values()), self.expiries.copy()
        )


def _cut(
    generation: int, keys: list[bytes], records: list[bytes], expiries: dict[bytes, float]
) -> Iterator[Run]:
    start = size = 0
    for end, (key, record) in enumerate(zip(keys, records, strict=True), 1):
        size += len(key) + len(record)
        if size >= _RUN_BYTES or end == len(keys):
            times = list(map(expiries.get, keys[start:end])) if expiries else None
            yield Run(generation, keys[start:end], records[start:end], times)
            start, size = end, 0


class Replica:
    __slots__ = ("born", "buckets", "sessions", "stamp")

    def __init__(self, born: int) -> None:
        self.born = born
        self.stamp = first_stamp(born)
        self.buckets: dict[int, Bucket] = {}
        # Each session's last write here, oldest first: its serial, its result, and when.
        self.sessions: dict[int, tuple[int, bool | None, float]] = {}

    @property
    def size(self) -> int:
        return sum(bucket.size for bucket in self.buckets.values())

    def bucket(self, generation: int) -> Bucket:
        bucket = self.buckets.get(generation)
        if bucket is None:
            bucket = self.buckets[generation] = Bucket()
        return bucket

    def apply(self, change: Change, generations: set[int], now: float) -> int:
        """Returns the growth in bytes. Changes to caches that have gone only count as steps."""
        self.stamp = change.stamp
        if change.session:
            self.sessions.pop(change.session, None)
            self.sessions[change.session] = change.serial, change.result, now
        if change.generation not in generations:
            return 0
        bucket = self.bucket(change.generation)
        before = bucket.size
        if change.source in self.buckets:
            source = self.buckets.pop(change.source)
            before += source.size
            if bucket.entries:
                bucket.put(list(source.entries), list(source.entries.values()), None)
            else:
                bucket = self.buckets[change.generation] = source
        elif change.records is None:
            bucket.remove(change.keys)
        else:
            bucket.put(change.keys, change.records, change.expiries)
        return bucket.size - before

    def forget_sessions(self, before: float) -> None:
        if self.sessions and next(iter(self.sessions.values()))[2] < before:
            self.sessions = {key: last for key, last in self.sessions.items() if last[2] >= before}
