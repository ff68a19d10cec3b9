"""The one form in which several entries are written, read, logged or sent."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from .block import Block, Rows, check
from .entry import all_with_version, with_version
from .keys import grouped, segments_of
from .overwrites import replaced_rows


class Batch(Struct, array_like=True, gc=False):
    """*Loose* entries, each a key in its canonical encoding with its payload, and blocks of more.

    An expiry is a time on the clock of the node that has the batch. In an operation or its result,
    which pass between clocks, it counts from now. There may be no list if nothing expires.
    """

    keys: list[bytes] = []
    payloads: list[bytes] = []
    expiries: list[float | None] | None = None
    blocks: tuple[Block, ...] = ()  # the oldest first. No loose key is alive in them.
    is_resolved: bool = True  # if not, a later block may replace rows of an earlier one

    @classmethod
    def lasting(cls, keys: list[bytes], payloads: list[bytes], seconds: float | None) -> "Batch":
        return cls(keys, payloads, None if seconds is None else [seconds for _ in keys])

    def __len__(self) -> int:
        """At most so many, unless it is resolved."""
        return len(self.keys) + sum(map(len, self.blocks))

    @property
    def size(self) -> int:
        loose = sum(map(len, self.keys)) + sum(map(len, self.payloads))
        return loose + sum(len(block.data) for block in self.blocks) if self.blocks else loose

    @property
    def loose(self) -> "Batch":
        return Batch(self.keys, self.payloads, self.expiries)

    def open_blocks(self) -> list[Rows]:
        """Checked, and with no key alive twice."""
        for block in self.blocks:
            check(block)
        opened = list(map(Rows, self.blocks))
        for rows, replaced, _ in () if self.is_resolved else replaced_rows(opened):
            for row in replaced:
                rows.kill(row)
        return opened

    def unpacked(self) -> "Batch":
        """With every entry loose."""
        return self.loose.with_rows(self.open_blocks()) if self.blocks else self

    def with_rows(self, blocks: Iterable[Rows]) -> "Batch":
        keys, payloads = self.keys.copy(), self.payloads.copy()
        for rows in blocks:
            columns = rows.columns(0, rows.count)
            keys += columns.keys
            if rows.shared_version:
                payloads += all_with_version(columns.contents, rows.shared_version)
            else:
                payloads += map(with_version, columns.contents, columns.versions)
        expiries = self.expiries and self.expiries + [None] * (len(keys) - len(self.keys))
        return Batch(keys, payloads, expiries)

    def shifted(self, seconds: float) -> "Batch":
        """With its expiries on a clock that is so much ahead."""
        if not self.expiries:
            return self
        expiries = [None if expiry is None else expiry + seconds for expiry in self.expiries]
        return Batch(self.keys, self.payloads, expiries, self.blocks, self.is_resolved)

    def split(self, limit_bytes: int) -> Iterator["Batch"]:
        """To be written in this order. Each is within the limit, or a single entry or block."""
        if len(self.keys) + len(self.blocks) <= 1 or self.size <= limit_bytes:
            yield self
            return
        if not self.blocks:
            half = len(self.keys) // 2
            halves = self.slice(slice(half)), self.slice(slice(half, None))
        elif self.keys:
            halves = Batch(blocks=self.blocks, is_resolved=self.is_resolved), self.loose
        else:
            half = len(self.blocks) // 2
            parts = self.blocks[:half], self.blocks[half:]
            halves = [Batch(blocks=blocks, is_resolved=self.is_resolved) for blocks in parts]
        for part in halves:
            yield from part.split(limit_bytes)

    # For a batch without blocks

    def take(self, indexes: Iterable[int]) -> "Batch":
        assert not self.blocks
        indexes = list(indexes)
        keys = [self.keys[index] for index in indexes]
        payloads = [self.payloads[index] for index in indexes]
        if not self.expiries:
            return Batch(keys, payloads)
        return Batch(keys, payloads, [self.expiries[index] for index in indexes])

    def slice(self, part: slice) -> "Batch":
        assert not self.blocks
        return Batch(self.keys[part], self.payloads[part], self.expiries and self.expiries[part])

    def by_segment(self, segment_count: int) -> dict[int, "Batch"]:
        assert not self.blocks
        numbers = segments_of(self.keys, segment_count)
        keys, payloads = grouped(numbers, self.keys), grouped(numbers, self.payloads)
        expiries = grouped(numbers, self.expiries) if self.expiries else {}
        return {n: Batch(keys[n], payloads[n], expiries.get(n)) for n in keys}
