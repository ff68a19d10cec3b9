"""Numbers the distinct integers of an array, and finds others among them.

Arrow would hash all of them anew for each search, and is several times as slow.
"""

from collections.abc import Callable

import numpy

from ...transport.encoding.arrays import Numbers

ABSENT = -1
MULTIPLIER = 0x9E3779B97F4A7C15
_SPARSEST = 5  # integers index a table themselves, if it has at most so many places for each
_RUNS_JUDGED = 1024


def by_runs(numbers: Numbers, function: Callable[[Numbers], Numbers]) -> Numbers:
    """Keys often come in runs, from a sorted file or a join. Then it takes one of each."""
    start = numbers[:_RUNS_JUDGED]
    if 2 * numpy.count_nonzero(start[1:] == start[:-1]) <= len(start):
        return function(numbers)
    firsts = numpy.flatnonzero(numpy.concatenate([[True], numbers[1:] != numbers[:-1]]))
    return numpy.repeat(function(numbers.take(firsts)), numpy.diff(firsts, append=len(numbers)))


class _Direct:
    def __init__(self, numbers: Numbers, least: int, most: int) -> None:
        self._least, self._most, places = least, most, numbers - least
        is_taken = numpy.zeros(most - least + 1, bool)
        is_taken[places] = True
        taken = numpy.flatnonzero(is_taken)
        self._table = numpy.full(len(is_taken), ABSENT, numpy.int32)
        self._table[taken] = numpy.arange(len(taken), dtype=numpy.int32)
        self.keys, self.ids = taken + least, self._table.take(places)

    def find(self, numbers: Numbers) -> Numbers:
        ids = self._table.take(numbers - self._least, mode="clip")
        ids[(numbers < self._least) | (numbers > self._most)] = ABSENT
        return ids


def _slots(numbers: Numbers, level: int, size: int) -> Numbers:
    """`size` is a power of two."""
    mixed = numbers.view(numpy.uint64) * numpy.uint64(pow(MULTIPLIER, level + 1, 2**64))
    mixed >>= numpy.uint64(65 - size.bit_length())
    return mixed.view(numpy.int64)


class _Hashed:
    """Keys that lose their slot to another go on to a further table, which is smaller."""

    def __init__(self, numbers: Numbers) -> None:
        self._tables: list[Numbers] = []
        self.ids = numpy.empty(len(numbers), numpy.int32)
        rows, keys, count = numpy.arange(len(numbers)), [], 0
        while len(rows):
            table = numpy.full(2 << len(rows).bit_length(), ABSENT, numpy.int32)
            slots, own = _slots(numbers, len(self._tables), len(table)), numpy.arange(len(rows))
            table[slots] = own
            holders = table.take(slots)
            winners = numpy.flatnonzero(holders == own)
            table[slots.take(winners)] = numpy.arange(count, count := count + len(winners))
            self.ids[rows] = table.take(slots)
            self._tables.append(table)
            keys.append(numbers.take(winners))
            losers = numpy.flatnonzero(numbers.take(holders) != numbers)
            rows, numbers = rows.take(losers), numbers.take(losers)
        self.keys = numpy.concatenate(keys)

    def find(self, numbers: Numbers, level: int = 0) -> Numbers:
        table = self._tables[level]
        ids = table.take(_slots(numbers, level, len(table)))
        others = numpy.flatnonzero((self.keys.take(ids) != numbers) & (ids != ABSENT))
        has_more = len(others) > 0 and level + 1 < len(self._tables)
        ids[others] = self.find(numbers.take(others), level + 1) if has_more else ABSENT
        return ids


class IntegerCodes:
    """Of at least one. `ids` has the number of each, and `keys` what each number stands for."""

    def __init__(self, numbers: Numbers) -> None:
        self.ids = by_runs(numbers, self._index)
        self.keys = self._table.keys

    def _index(self, numbers: Numbers) -> Numbers:
        least, most = int(numbers.min()), int(numbers.max())
        is_dense = most - least <= _SPARSEST * len(numbers) + 256
        self._table = _Direct(numbers, least, most) if is_dense else _Hashed(numbers)
        return self._table.ids

    def find(self, numbers: Numbers) -> Numbers:
        return by_runs(numbers, self._table.find)
