"""A map task's output in columns: it is held, counted or grouped, and partitioned."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy
import pyarrow

from ....transport.encoding import arrays
from ....transport.encoding.arrays import (
    Array,
    Numbers,
    call,
    from_numbers,
    take,
    to_list,
    to_numbers,
)
from ...api.aggregates import Max, Min, Sum
from ..chunks import groups_of
from .counting import KeyCounter
from .runs import Runs, concatenated, from_chunk, from_lists

# To combine fewer ones than this takes longer than to send them.
_ONES_WORTH_COMBINING = 32
_KEYS_TO_JUDGE_BY = 1 << 15
_BYTES_PER_PAIR = 32  # while they are grouped


class HeldColumns:
    def __init__(self, combiner: Any) -> None:
        self.pairs = self.size = 0
        self._combiner = combiner
        self._has_chunks = False
        self._ones: dict[Any, KeyCounter] = {}  # by the type of the keys
        self._runs: defaultdict[Any, list[Runs]] = defaultdict(list)  # and that of the values

    def add_ones(self, keys: list[Any]) -> bool:
        """Each with the value 1. False if they do not fit in a column."""
        if (column := arrays.from_keys(keys)) is None:
            return False
        if column.type not in self._ones:
            self._ones[column.type] = KeyCounter(column.type)
        self._note(len(keys), self._ones[column.type].add(column))
        return True

    def add_pairs(self, keys: list[Any], values: list[Any]) -> bool:
        if (runs := from_lists((keys, None, values))) is not None:
            self._runs[runs.keys.type, runs.values.type].append(runs)
            self._note(len(keys), runs.size + _BYTES_PER_PAIR * len(keys))
        return runs is not None

    def add_chunk(self, chunk: bytes) -> None:
        """Of pairs that have been through here before."""
        runs, self._has_chunks = from_chunk(chunk), True
        if arrays.is_whole(runs.values):  # each chunk has made them as narrow as it could
            runs = runs._replace(values=from_numbers(to_numbers(runs.values).astype(numpy.int64)))
        self._runs[runs.keys.type, runs.values.type].append(runs)
        self._note(len(runs.values), runs.size + _BYTES_PER_PAIR * len(runs.values))

    def _note(self, pairs: int, size: int) -> None:
        self.pairs += pairs
        self.size += size

    def take(self, ones: Counter[Any], groups: defaultdict[Any, list[Any]]) -> Iterator[Runs]:
        """What needs a combiner in Python goes to `ones` and `groups` instead."""
        self.pairs = self.size = 0
        while self._ones:
            for keys, counts in self._ones.popitem()[1].counts():
                yield from self._combine_ones(keys, counts, ones)
        while self._runs:
            runs = concatenated(self._runs.popitem()[1])
            assert runs is not None
            sample = runs.keys[:_KEYS_TO_JUDGE_BY]
            # Grouping unique keys is time lost. But a chunk's keys repeat only in other chunks.
            is_worthwhile = self._has_chunks and self._combiner is not None
            if is_worthwhile or len(call("unique", sample)) < 0.99 * len(sample):
                runs = concatenated(list(runs.grouped_in_parts())) or runs
            if self._combiner is None or runs.counts is None:
                yield runs
            elif (folded := runs.folded(type(self._combiner))) is not None:
                yield folded
            else:
                for key, values in groups_of(runs.as_lists()):
                    groups[key] += values

    def _combine_ones(self, keys: Array, counts: Numbers, ones: Counter[Any]) -> Iterator[Runs]:
        if type(self._combiner) is Sum:
            yield Runs(keys, None, from_numbers(counts))
            return
        if type(self._combiner) in (Min, Max):
            counts = numpy.ones_like(counts)
        elif self._combiner is not None:
            is_many = counts >= _ONES_WORTH_COMBINING
            many, few = numpy.flatnonzero(is_many), numpy.flatnonzero(~is_many)
            ones.update(dict(zip(to_list(take(keys, many)), counts[many].tolist(), strict=True)))
            keys, counts = take(keys, few), counts[few]
        if len(keys):
            yield Runs(keys, counts, from_numbers(numpy.ones(counts.sum(), numpy.int8)))


def partitioned(runs: Runs, partitions: Iterable[int]) -> Iterator[tuple[int, Runs]]:
    """`partitions` has one for each key."""
    return runs.split_by(numpy.fromiter(partitions, numpy.int64, len(runs.keys)))


def release_memory() -> None:
    pyarrow.default_memory_pool().release_unused()
