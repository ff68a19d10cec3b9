"""Keys with their values, in columns: grouping, sorting, folding, and making chunks of them."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
import pyarrow
import pyarrow.ipc

from ....transport.encoding import arrays
from ....transport.encoding.arrays import (
    VALUE_TYPES,
    Array,
    Numbers,
    call,
    from_numbers,
    take,
    to_numbers,
)
from ...api.aggregates import Max, Min, Sum
from ..chunks import ARROW_MARK, Columns

_FOLDS: dict[type, numpy.ufunc] = {Sum: numpy.add, Min: numpy.minimum, Max: numpy.maximum}
_PARTS = 13
_ONE_THREAD = pyarrow.ipc.IpcReadOptions(use_threads=False)


class Runs(NamedTuple):
    """Each key has a run of the values. There is at least one key."""

    keys: Array
    counts: Numbers | None  # None: one value each
    values: Array

    @property
    def size(self) -> int:
        return arrays.size_of(self.keys) + arrays.size_of(self.values)

    def _ends(self) -> Numbers:
        if self.counts is None:
            return numpy.arange(1, len(self.keys) + 1)
        return self.counts.cumsum(dtype=numpy.int64)

    def taken(self, order: Numbers) -> "Runs":
        return Runs(take(self.keys, order), *self._runs_in(order))

    def _runs_in(self, order: Numbers) -> tuple[Numbers | None, Array]:
        if self.counts is None:
            return None, take(self.values, order)
        counts = self.counts[order]
        shifts = self._ends()[order] - counts.cumsum(dtype=numpy.int64)
        places = shifts.repeat(counts)
        places += numpy.arange(len(places))
        return counts, take(self.values, places)

    def _joined(self, keys: Array, firsts: Numbers, order: Numbers) -> "Runs":
        """In this order, the runs from each of `firsts` to the next are those of one of `keys`."""
        counts, values = self._runs_in(order)
        if len(firsts) == len(order):
            return Runs(keys, counts, values)
        if counts is None:
            return Runs(keys, numpy.diff(firsts, append=len(order)), values)
        return Runs(keys, numpy.add.reduceat(counts, firsts, dtype=numpy.int64), values)

    def grouped(self) -> "Runs":
        """With each key once."""
        encoded = call("dictionary_encode", self.keys)
        if len(encoded.dictionary) == len(self.keys):
            return self
        numbers = to_numbers(encoded.indices)
        # Sorting numbers that carry their own places is twice as quick as `argsort`.
        order = numpy.sort(numbers.astype(numpy.int64) << 32 | numpy.arange(len(numbers)))
        order &= 0xFFFF_FFFF
        runs = numpy.bincount(numbers)
        return self._joined(encoded.dictionary, runs.cumsum() - runs, order)

    def grouped_in_parts(self) -> Iterator["Runs"]:
        """The first results can leave sooner, and a part's keys fit the processor's cache."""
        if arrays.is_whole(self.keys):
            traits = to_numbers(self.keys)
        else:  # any will do that equal keys share
            offsets, data = arrays.offsets_and_bytes(self.keys)
            lengths = numpy.diff(offsets)
            middles = numpy.append(data, numpy.uint8(0))[offsets[:-1] + lengths // 2]
            traits = numpy.where(lengths, middles + lengths, 0)
        for _, part in self.split_by(traits % _PARTS):
            yield part.grouped()

    def split_by(self, numbers: Numbers) -> Iterator[tuple[int, "Runs"]]:
        """There is one for each key."""
        numbers = numbers.astype(numpy.min_scalar_type(numbers.max()))  # which sorts by radix
        sizes = numpy.bincount(numbers)
        used = numpy.flatnonzero(sizes)
        parts = self.taken(numbers.argsort(kind="stable")).cut_at(
            [0, *sizes[used].cumsum().tolist()]
        )
        return zip(used.tolist(), parts, strict=True)

    def in_order(self) -> "Runs":
        """With each key once. The order of UTF-8's bytes is that of Python's strings."""
        order = to_numbers(call("array_sort_indices", self.keys)).astype(numpy.int64)
        keys = take(self.keys, order)
        changes = call("indices_nonzero", call("not_equal", keys[1:], keys[:-1]))
        if len(changes) == len(keys) - 1:
            return Runs(keys, *self._runs_in(order))
        firsts = numpy.zeros(len(changes) + 1, numpy.int64)
        if len(changes):
            firsts[1:] = to_numbers(changes) + 1
        return self._joined(take(keys, firsts), firsts, order)

    def folded(self, fold: type) -> "Runs | None":
        """None unless it is a built-in fold of whole numbers, and cannot overflow."""
        if fold not in _FOLDS or not arrays.is_whole(self.values):
            return None
        if self.counts is None:
            return self
        values = to_numbers(self.values)
        if max(int(values.max()), -int(values.min())) * int(self.counts.max()) >= 2**63:
            return None
        folds = _FOLDS[fold].reduceat(values, self._ends() - self.counts, dtype=numpy.int64)
        return Runs(self.keys, None, from_numbers(folds))

    def cut_at(self, key_edges: list[int]) -> Iterator["Runs"]:
        value_edges = arrays.offsets_of(self._ends())[key_edges].tolist()
        for (start, stop), (first, last) in zip(
            itertools.pairwise(key_edges), itertools.pairwise(value_edges), strict=True
        ):
            counts = None if self.counts is None else self.counts[start:stop]
            yield Runs(self.keys[start:stop], counts, self.values[first:last])

    def pieces(self, limit_bytes: int) -> Iterator["Runs"]:
        """Each within the limit, unless it has a single key."""
        count = min(len(self.keys), -(-2 * self.size // limit_bytes))
        if self.size <= limit_bytes or count == 1:
            yield self
            return
        for part in self.cut_at([len(self.keys) * n // count for n in range(count + 1)]):
            yield from part.pieces(limit_bytes)

    def chunks(self, limit_bytes: int) -> Iterator[bytes]:
        for piece in self.pieces(limit_bytes):
            if piece.size <= limit_bytes or len(piece.values) == 1:
                yield piece._chunk()
                continue
            half = len(piece.values) // 2
            for values in (piece.values[:half], piece.values[half:]):
                yield from Runs(piece.keys, numpy.array([len(values)]), values).chunks(limit_bytes)

    def _chunk(self) -> bytes:
        values = arrays.narrowed(self.values) if arrays.is_whole(self.values) else self.values
        if self.counts is not None:
            offsets = from_numbers(arrays.offsets_of(self._ends()))
            values = pyarrow.ListArray.from_arrays(offsets, values)
        batch = pyarrow.RecordBatch.from_arrays([self.keys, values], ["key", "value"])
        sink = pyarrow.BufferOutputStream()
        sink.write(ARROW_MARK)
        with pyarrow.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return sink.getvalue().to_pybytes()

    def as_lists(self) -> Columns:
        counts = None if self.counts is None else self.counts.tolist()
        return arrays.to_list(self.keys), counts, arrays.to_list(self.values)


def from_chunk(chunk: bytes) -> Runs:
    stream = pyarrow.ipc.open_stream(memoryview(chunk)[len(ARROW_MARK) :], options=_ONE_THREAD)
    keys, values = stream.read_next_batch().columns
    if not pyarrow.types.is_list(values.type):
        return Runs(keys, None, values)
    return Runs(keys, numpy.diff(to_numbers(values.offsets)), values.flatten())


def from_lists(columns: Columns) -> Runs | None:
    keys, counts, values = columns
    if (key_array := arrays.from_keys(keys)) is None:
        return None
    if (value_array := arrays.from_list(values, VALUE_TYPES)) is None:
        return None
    return Runs(key_array, None if counts is None else numpy.array(counts), value_array)


def concatenated(parts: list[Runs]) -> Runs | None:
    """None unless their keys are of one type, and their values too."""
    values: list[Any] = [part.values for part in parts]
    if all(map(arrays.is_whole, values)):
        values = [from_numbers(numpy.concatenate(list(map(to_numbers, values))))]
    if len({part.keys.type for part in parts}) > 1 or len({each.type for each in values}) > 1:
        return None
    counts = None
    if any(part.counts is not None for part in parts):
        ones = numpy.ones(max(len(part.keys) for part in parts), numpy.int32)
        counts = numpy.concatenate(
            [ones[: len(part.keys)] if part.counts is None else part.counts for part in parts]
        )
    keys = pyarrow.concat_arrays([part.keys for part in parts])
    return Runs(keys, counts, pyarrow.concat_arrays(values))
