"""One segment's blocks: finding keys in them, and compacting them."""

import itertools
import math
import operator
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from ...transport.encoding import block
from ...transport.encoding.block import HASH_END, Block, Columns, Rows, check, hash_of, hashes_of
from ...transport.encoding.overwrites import replaced_rows

BLOCK_OVERHEAD_BYTES = 550  # Python's objects for an open block
OWN_BLOCK_BYTES = 128 << 10  # a larger entry has a block to itself, and is never copied again
_FREE_SEARCHES = 4  # so many for one key are no reason to compact
_GARBAGE_SHARE = 1 / 8
_TINY_BYTES, _TINY_BLOCKS = 3000, 16
_COMPACTED_BYTES = 96 << 10  # small enough to reuse the memory of the blocks that are freed

Work = Iterator[int]  # each step tells its units, of which one is about a microsecond


Opener = Callable[[Block], Rows]  # where there is a disk, it puts the block there too


class Blocks:
    """Of two living rows with one key, that of the later block counts, until it is resolved."""

    __slots__ = (
        "_all",
        "_garbage",
        "_open",
        "_unresolved_rows",
        "_wasted_searches",
        "rows",
        "size",
    )

    def __init__(self, opener: Opener) -> None:
        self._open = opener
        self.size = self.rows = 0  # of the living rows
        self._all: list[Rows] = []
        self._garbage = 0  # the bytes of dead rows
        self._unresolved_rows = self._wasted_searches = 0

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[Rows]:
        return iter(self._all)

    @property
    def is_resolved(self) -> bool:
        return not self._unresolved_rows

    @property
    def dead_marks(self) -> int:
        """About the bytes that say which rows are dead."""
        return self.rows if self._garbage else 0

    @property
    def may_be_much_replaced(self) -> bool:
        """The blocks of one fill share their version, and seldom a key."""
        if 5 * self._unresolved_rows <= self.rows:
            return False
        return self._all[0].shared_version != self._all[-1].shared_version

    @property
    def wants_compaction(self) -> bool:
        """Once the searches that it would have saved have cost as much as it will."""
        is_splintered = len(self._all) > _TINY_BLOCKS + self.size // _TINY_BYTES
        has_garbage = self._garbage > _GARBAGE_SHARE * self.size
        return is_splintered or has_garbage or self._wasted_searches > self.rows

    def hasten_compaction(self) -> None:
        """If that would halve the number of blocks."""
        small = [rows.size for rows in self._all if not _is_large(rows)]
        if len(small) > 2 * (1 + max(sum(small) // _COMPACTED_BYTES, self.rows // block.MAX_ROWS)):
            self._wasted_searches = 2 * self.rows + 1

    def visible(self, hidden: Collection[int]) -> tuple[Block, ...]:
        return tuple(each for rows in self._all if (each := rows.visible(hidden)) is not None)

    def get(self, key: bytes) -> bytes | None:
        key_hash, searches = hash_of(key), 0
        for rows in reversed(self._all):
            if rows.low <= key_hash <= rows.high:
                searches += 1
                if searches > _FREE_SEARCHES:
                    self._wasted_searches += rows.search_cost
                hashes = rows.hashes
                if hashes[bisect_left(hashes, key_hash)] == key_hash:
                    for row in rows.living_with(key_hash):
                        if rows.key(row) == key:
                            return rows.payload(row)
        return None

    def keys_among(self, keys: Collection[bytes]) -> set[bytes]:
        return {rows.key(row) for rows, row in self._find(keys)}

    def keys(self) -> Iterator[list[bytes]]:
        return (rows.keys() for rows in self._all)

    def _find(self, keys: Collection[bytes]) -> list[tuple[Rows, int]]:
        key_hashes, wanted = set(hashes_of(keys)), set(keys)
        low, high = min(key_hashes, default=1), max(key_hashes, default=0)
        near = [rows for rows in self._all if rows.low <= high and low <= rows.high]
        if len(keys) == 1:
            self._wasted_searches += sum(rows.search_cost for rows in near[_FREE_SEARCHES:])
        found = [(rows, row) for rows in near for row in rows.living_among(key_hashes)]
        return [(rows, row) for rows, row in found if rows.key(row) in wanted]

    # Changes

    def add(self, blocks: Iterable[Block], is_resolved: bool, is_below: bool = False) -> None:
        """`is_resolved` says that they share no living key, with each other or those here."""
        self.adopt(list(map(self._open, blocks)), is_resolved, is_below)

    def adopt(self, added: list[Rows], is_resolved: bool, is_below: bool = False) -> None:
        """As `add`, for blocks that are open already, and that nothing else will change."""
        for rows in added:
            rows.is_resolved = is_resolved
            self._count(rows, 1)
        if not is_below:
            self._all += added
            return
        self._all[:0] = added
        if not is_resolved:  # compaction takes it that no unresolved block lies below
            for rows in self._all:
                self._mark(rows, is_resolved=False)

    def remove(self, keys: Collection[bytes]) -> None:
        for rows, found in itertools.groupby(self._find(keys), operator.itemgetter(0)):
            self._kill(rows, [row for _, row in found])
            if _is_large(rows):
                self._drop_dead()

    def _count(self, rows: Rows, sign: int) -> None:
        self.rows += sign * rows.living
        self._garbage += sign * rows.dead_bytes
        self._unresolved_rows += 0 if rows.is_resolved else sign * rows.living
        if rows.living:
            self.size += sign * (rows.size - rows.dead_bytes + BLOCK_OVERHEAD_BYTES)

    def _mark(self, rows: Rows, is_resolved: bool) -> None:
        self._count(rows, -1)
        rows.is_resolved = is_resolved
        self._count(rows, 1)

    def _kill(self, rows: Rows, dying: Sequence[int]) -> None:
        self._count(rows, -1)
        for row in dying:
            rows.kill(row)
        self._count(rows, 1)

    # Upkeep. It changes no entry, so each owner does its own, and reads and writes go on meanwhile.

    def resolve(self) -> Work:
        """Not to be resumed once blocks were added below."""
        blocks = self._all.copy()
        for rows, replaced, units in replaced_rows(blocks):
            if replaced:
                self._kill(rows, replaced)
            yield units
        for rows in blocks:
            self._mark(rows, is_resolved=True)

    def compact(self) -> Work:
        """Merges the resolved blocks into new ones, each with a range of hashes to itself."""
        sources = [rows for rows in self._all if rows.is_resolved and not _is_large(rows)]
        for rows in sources:
            check(Block(rows.data))  # or the new checksums would vouch for any damage
            yield 1 + rows.size // 4096
        count = sum(rows.living for rows in sources)
        size = self.size - sum(rows.size for rows in self._all if _is_large(rows))
        ranges = max(1, math.ceil(max(count / block.MAX_ROWS, size / _COMPACTED_BYTES)))
        for low, high in itertools.pairwise(HASH_END * n // ranges for n in range(ranges + 1)):
            yield self._merge(sources, low, high)
        self._wasted_searches = 0

    def _merge(self, sources: list[Rows], low: int, high: int) -> int:
        merged: list[list] = [[] for _ in Columns._fields]
        units = 1
        for rows in sources:
            if high <= rows.low or rows.high < low:
                continue
            start, stop = rows.between(low, high)
            if start < stop and rows.living:
                for column, some in zip(merged, rows.columns(start, stop), strict=True):
                    column += some
                self._count(rows, -1)
                rows.kill_run(start, stop)
                self._count(rows, 1)
                units += 16 + 2 * (stop - start)
        if merged[0]:
            # Below all others, as a block that came since may replace some of its rows.
            self.add([block.pack(Columns._make(merged))], is_resolved=True, is_below=True)
        self._drop_dead()
        return units

    def _drop_dead(self) -> None:
        self._garbage -= sum(rows.dead_bytes for rows in self._all if not rows.living)
        self._all = [rows for rows in self._all if rows.living]


def _is_large(rows: Rows) -> bool:
    return rows.count == 1 and rows.size > OWN_BLOCK_BYTES
