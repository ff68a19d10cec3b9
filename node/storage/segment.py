"""The entries of one cache in one slot. Nothing outside this file knows how they are held."""

import heapq
from collections.abc import Collection, Iterable, Sequence

from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import version_of, without_versions

# What Python spends on an entry beyond its bytes: two objects and a place in a dict.
ENTRY_OVERHEAD_BYTES = 120

Hidden = Collection[int]  # a read passes over the payloads of these versions


class Segment:
    __slots__ = ("_due", "_entries", "_expiries", "_files", "size")

    def __init__(self) -> None:
        self._entries: dict[bytes, bytes] = {}
        self._expiries: dict[bytes, float] = {}
        self._due: list[tuple[float, bytes]] = []  # a heap, in which some are out of date
        self._files: set[bytes] = set()
        self.size = 0  # in bytes

    @property
    def files(self) -> frozenset[bytes]:
        """Of the files that were loaded into the cache, those whose names hash to here."""
        return frozenset(self._files)

    @property
    def has_expiries(self) -> bool:
        return bool(self._due)

    def count(self, hidden: Hidden = ()) -> int:
        return len(without_versions(self._entries, hidden))

    def get(self, key: bytes, hidden: Hidden = ()) -> bytes | None:
        payload = self._entries.get(key)
        if payload is not None and hidden and version_of(payload) in hidden:
            return None
        return payload

    def read(self, hidden: Hidden = (), keys: Iterable[bytes] | None = None) -> Batch:
        """All entries, or those of these keys. Later changes do not show in it."""
        entries = self._entries
        if keys is not None:
            entries = {key: entries[key] for key in keys if key in entries}
        entries = without_versions(entries, hidden)
        found = list(entries)
        expiries = list(map(self._expiries.get, found)) if self._expiries else None
        return Batch(found, list(entries.values()), expiries)

    def keys_after(self, after: bytes, limit: int, hidden: Hidden) -> list[bytes]:
        """In byte order."""
        later = [key for key in without_versions(self._entries, hidden) if key > after]
        return heapq.nsmallest(limit, later)

    def common_keys(self, other: "Segment") -> set[bytes]:
        return self._entries.keys() & other._entries.keys()

    def put(self, batch: Batch) -> None:
        entries, size = self._entries, self.size
        for key, payload in zip(batch.keys, batch.payloads, strict=True):
            old = entries.get(key)
            entries[key] = payload
            if old is None:
                size += len(key) + len(payload) + ENTRY_OVERHEAD_BYTES
            else:
                size += len(payload) - len(old)
        self.size = size
        if batch.expiries or self._expiries:
            self._set_expiries(batch.keys, batch.expiries or [None] * len(batch))

    def _set_expiries(self, keys: Sequence[bytes], expiries: Sequence[float | None]) -> None:
        for key, expiry in zip(keys, expiries, strict=True):
            if expiry is None:
                self._expiries.pop(key, None)
            else:
                self._expiries[key] = expiry
                heapq.heappush(self._due, (expiry, key))
        if len(self._due) > 2 * len(self._expiries) + 16:
            self._due = sorted((expiry, key) for key, expiry in self._expiries.items())

    def remove(self, keys: Sequence[bytes]) -> None:
        for key in keys:
            payload = self._entries.pop(key, None)
            if payload is not None:
                self.size -= len(key) + len(payload) + ENTRY_OVERHEAD_BYTES
                self._expiries.pop(key, None)

    def take_expired(self, now: float) -> list[bytes]:
        """Each key only once. Its entry stays until it is removed."""
        expired = []
        while self._due and self._due[0][0] <= now:
            expiry, key = heapq.heappop(self._due)
            if self._expiries.get(key) == expiry:
                expired.append(key)
        return expired

    def note_files(self, files: Collection[bytes]) -> None:
        new = set(files) - self._files
        self._files |= new
        self.size += sum(map(len, new)) + len(new) * ENTRY_OVERHEAD_BYTES

    def take_in(self, other: "Segment", overwrites: bool) -> None:
        absent = None if overwrites else (k for k in other._entries if k not in self._entries)
        self.put(other.read(keys=absent))
        self.note_files(other._files)
