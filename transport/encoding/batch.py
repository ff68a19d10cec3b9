"""Entries in columns: the one form in which several of them are written, read, logged or sent."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from .keys import grouped, segments_of


class Batch(Struct, array_like=True, gc=False):
    """Keys in their canonical encoding, each with its payload.

    An expiry is a time on the clock of the node that has the batch. In an operation or its result,
    which pass between clocks, it counts from now. There may be no list if nothing expires.
    """

    keys: list[bytes] = []
    payloads: list[bytes] = []
    expiries: list[float | None] | None = None

    @classmethod
    def lasting(cls, keys: list[bytes], payloads: list[bytes], seconds: float | None) -> "Batch":
        return cls(keys, payloads, None if seconds is None else [seconds for _ in keys])

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def size(self) -> int:
        return sum(map(len, self.keys)) + sum(map(len, self.payloads))

    def take(self, indexes: Iterable[int]) -> "Batch":
        indexes = list(indexes)
        keys = [self.keys[index] for index in indexes]
        payloads = [self.payloads[index] for index in indexes]
        if not self.expiries:
            return Batch(keys, payloads)
        return Batch(keys, payloads, [self.expiries[index] for index in indexes])

    def slice(self, part: slice) -> "Batch":
        return Batch(self.keys[part], self.payloads[part], self.expiries and self.expiries[part])

    def shifted(self, seconds: float) -> "Batch":
        """With its expiries on a clock that is so much ahead."""
        if not self.expiries:
            return self
        expiries = [None if expiry is None else expiry + seconds for expiry in self.expiries]
        return Batch(self.keys, self.payloads, expiries)

    def split(self, limit_bytes: int) -> Iterator["Batch"]:
        """In order, and each within the limit unless it is a single entry."""
        if len(self) <= 1 or self.size <= limit_bytes:
            yield self
            return
        half = len(self) // 2
        yield from self.slice(slice(half)).split(limit_bytes)
        yield from self.slice(slice(half, None)).split(limit_bytes)

    def by_segment(self, segment_count: int) -> dict[int, "Batch"]:
        numbers = segments_of(self.keys, segment_count)
        keys, payloads = grouped(numbers, self.keys), grouped(numbers, self.payloads)
        expiries = grouped(numbers, self.expiries) if self.expiries else {}
        return {n: Batch(keys[n], payloads[n], expiries.get(n)) for n in keys}
