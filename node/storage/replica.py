"""One node's copy of one slot."""

import heapq
import itertools
from collections.abc import Collection, Iterator, Sequence

from ...membership.view import Appended
from ..replication.messages import Change, Run

# What Python spends on an entry beyond its bytes: two objects and a place in a dict.
ENTRY_OVERHEAD_BYTES = 120
_RUN_BYTES = 1 << 20
_STAMP_BITS = 32


def first_stamp(topology: int) -> int:
    return topology << _STAMP_BITS


def shifted(times: list[float | None] | None, seconds: float) -> list[float | None] | None:
    return times and [None if time is None else time + seconds for time in times]


class Bucket:
    """The entries of one cache."""

    __slots__ = ("_due", "entries", "expiries", "files", "size")

    def __init__(self) -> None:
        self.entries: dict[bytes, bytes] = {}
        self.expiries: dict[bytes, float] = {}
        self.files: set[bytes] = set()  # of those that were loaded, the ones that hash to here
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

    def take_expired(self, now: float) -> list[bytes]:
        expired = []
        while self._due and self._due[0][0] <= now:
            expiry, key = heapq.heappop(self._due)
            if self.expiries.get(key) == expiry:
                expired.append(key)
        return expired

    def note_files(self, files: Collection[bytes]) -> None:
        new = set(files) - self.files
        self.files |= new
        self.size += sum(map(len, new)) + len(new) * ENTRY_OVERHEAD_BYTES

    def take_in(self, other: "Bucket", overwrites: bool) -> None:
        keys = [key for key in other.entries if overwrites or key not in self.entries]
        expiries = list(map(other.expiries.get, keys)) if other.expiries else None
        self.put(keys, list(map(other.entries.__getitem__, keys)), expiries)
        self.note_files(other.files)

    def runs(self, generation: int) -> Iterator[Run]:
        """The entries as they are now, in pieces of about a megabyte."""
        files = [Run(generation, [], [], None, sorted(self.files))] if self.files else []
        columns = list(self.entries), list(self.entries.values()), self.expiries.copy()
        return itertools.chain(files, _cut(generation, *columns))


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
    """Nothing but its log changes it, so all owners that are at one stamp hold the same."""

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

    def apply(self, change: Change, now: float) -> int:
        """Returns the growth in bytes."""
        self.stamp = change.stamp
        if change.session:
            self.sessions.pop(change.session, None)
            self.sessions[change.session] = change.serial, change.result, now
        if not change.generation:
            # A snapshot leaves out empty buckets, so one that the log names may be missing.
            return -sum(self.buckets.pop(each, Bucket()).size for each in change.dropped)
        if change.appended:
            return self.move_in(change.generation, change.appended)
        bucket = self.bucket(change.generation)
        before = bucket.size
        if change.records is None:
            bucket.remove(change.keys)
        else:
            bucket.put(change.keys, change.records, change.expiries)
        if change.files:
            bucket.note_files(change.files)
        return bucket.size - before

    def move_in(self, generation: int, appended: Appended) -> int:
        """Returns the growth in bytes."""
        staged, bucket = self.buckets.pop(appended.generation, Bucket()), self.bucket(generation)
        before = bucket.size + staged.size
        if bucket.entries:
            bucket.take_in(staged, appended.overwrites)
        else:
            staged.note_files(bucket.files)
            self.buckets[generation] = staged
        return self.buckets[generation].size - before

    def forget_sessions(self, before: float) -> None:
        if self.sessions and next(iter(self.sessions.values()))[2] < before:
            self.sessions = {key: last for key, last in self.sessions.items() if last[2] >= before}
