"""A map task: as many whole segments as fit a slice of time."""

import functools
import itertools
import operator
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...transport.errors import JobError, UnsupportedValueError
from ...transport.frames import expect
from ...transport.keys import check_keys, encode_keys, segments_of
from ...transport.pickling import ATOMS, snapshot
from ...transport.records import keys_of, value_of, values_of
from ..engine.scheduler import SLICE_S
from ..folds import BUILTIN_FOLDS
from ..messages import NextInput, Parcel, Piece
from ..ordering import RangePartitioner, sole_natural_type
from ..shapes import JobCode, check_map_result, map_function, maps_batches, reduce_function
from .buffer import Buffer, Groups, RecordBuffer
from .chunks import Chunker
from .session import NO_KEY, Task

_CHUNK_BYTES = 1 << 20
_COUNT_EVERY = 2048  # keys; few enough to be still in the processor's cache


class MapTask:
    def __init__(self, task: Task) -> None:
        self._task, self._plan = task, task.job.plan
        self._code: JobCode = task.job.code
        self._map = map_function(self._code.mapper)
        self._in_batches = maps_batches(self._code.mapper)
        self._buffer = Buffer(self._flush, self._code.counts_values)
        self._chunker = Chunker(_CHUNK_BYTES)

    def run(self) -> list[int]:
        """Returns the segments that it mapped."""
        task, done, began = self._task, [], time.monotonic()
        task.watch_memory(self._buffer.mark_full)
        for piece in self._pieces():
            self._map_piece(piece)
            if piece.ends_segment:
                done.append(piece.segment)
                if time.monotonic() - began > SLICE_S:
                    break
        task.stage, task.key = "mapper", NO_KEY
        self._buffer.flush()
        return done

    def _pieces(self) -> Iterator[Piece]:
        parcel, self._task.order.first = self._task.order.first, None
        assert isinstance(parcel, Parcel)
        yield from parcel.pieces
        while not parcel.is_last:
            parcel = expect(self._task.worker.ask_node(NextInput()), Parcel)
            yield from parcel.pieces

    def _map_piece(self, piece: Piece) -> None:
        task, buffer, map_one = self._task, self._buffer, self._map
        task.stage, task.key = "mapper", NO_KEY
        keys, uncounted = keys_of(piece.keys, piece.records), buffer.uncounted
        task.count("map_input_records", len(keys))
        task.count("map_input_bytes", sum(map(len, piece.records)))
        if task.is_guarded:
            for key, record in zip(keys, piece.records, strict=True):
                self._map_guarded(key, record)
        elif not self._in_batches:
            for key, value in zip(keys, self._values(keys, piece.records), strict=True):
                task.key = key
                result = map_one(key, value, buffer)
                if result is not None:
                    check_map_result(result)
                if len(uncounted) > _COUNT_EVERY:
                    task.key = NO_KEY
                    buffer.count()
        elif keys:
            check_map_result(map_one(keys, self._values(keys, piece.records), buffer))
        task.key = NO_KEY
        buffer.count()
        if self._code.combiner is None:
            buffer.adapt()

    def _values(self, keys: list[Any], records: list[bytes]) -> list[Any]:
        try:
            return values_of(records)
        except UnsupportedValueError:
            for self._task.key, record in zip(keys, records, strict=True):
                value_of(record)  # to name the key
            raise

    def _map_guarded(self, key: Any, record: bytes) -> None:
        can_skip = self._plan.job.skip_limit > 0
        held = RecordBuffer()

        def work() -> None:
            value = value_of(record)
            arguments = ([key], [value]) if self._in_batches else (key, value)
            check_map_result(self._map(*arguments, held if can_skip else self._buffer))

        self._task.key = key
        if self._task.guard(key, work):
            for pair in held.pairs:
                self._buffer.emit(*pair)

    def _flush(self, buffer: Buffer) -> None:
        task, combiner = self._task, self._code.combiner
        ones, groups = buffer.counts, buffer.groups
        interrupted = task.stage, task.key
        task.count("spills", buffer.is_full)
        grouped = sum(ones.values()) + sum(map(len, groups.values()))
        task.count("map_output_records", grouped + len(buffer.loose_keys))
        if combiner is None:
            self._chunker.is_flat = buffer.has_only_atoms
            self._send(buffer.loose_keys, buffer.loose_values, "values")
            self._send(list(ones), list(ones.values()), "ones")
            self._send(list(groups), list(groups.values()), "lists")
        else:
            self._send(list(ones), self._combine_ones(ones), "values")
            self._send(list(groups), self._combine(groups), "values")
        task.stage, task.key = interrupted

    def _combine_ones(self, ones: Counter[Any]) -> list[Any]:
        fold = BUILTIN_FOLDS.get(type(self._code.combiner))
        if fold is not None:
            return list(ones.values()) if fold is sum else [1] * len(ones)
        task, combine = self._task, reduce_function(self._code.combiner, "combiner")
        task.stage, repeat, combined = "combiner", itertools.repeat, []
        for task.key, count in ones.items():
            value = 1 if count == 1 else combine(task.key, repeat(1, count))
            combined.append(value if type(value) in ATOMS else snapshot(value))
        return combined

    def _combine(self, groups: Groups) -> list[Any]:
        task, combine = self._task, reduce_function(self._code.combiner, "combiner")
        task.stage, combined = "combiner", []
        for task.key, values in groups.items():
            combined.append(
                values[0] if len(values) == 1 else snapshot(combine(task.key, iter(values)))
            )
        return combined

    def _send(self, keys: list[Any], items: list[Any], form: str) -> None:
        """Each key's item is its count of ones, its list of values, or its one value."""
        task = self._task
        task.stage, task.key = "mapper", NO_KEY
        for partition, (some_keys, some) in self._partitioned(keys, items):
            counts: Iterable[int] | None = None
            values: Iterable[Any] = some
            if form == "ones":
                counts, values = some, itertools.repeat(1, sum(some))
            elif form == "lists":
                values = itertools.chain.from_iterable(some)
                if sum(map(len, some)) > len(some):
                    counts = map(len, some)
            for chunk in self._chunker.cut(some_keys, counts, values):
                task.count("shuffle_bytes", len(chunk))
                task.send(partition, chunk)

    def _partitioned(
        self, keys: list[Any], items: list[Any]
    ) -> Iterable[tuple[int, tuple[list[Any], list[Any]]]]:
        count = self._plan.partitions
        if not keys or (count == 1 and self._code.partitioner is None):
            check_keys(keys)
            return [(0, (keys, items))]
        columns: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(count)]
        add_key, add_item = ([pair[side].append for pair in columns] for side in (0, 1))
        for partition, key, item in zip(self._partitions_of(keys), keys, items, strict=True):
            add_key[partition](key)
            add_item[partition](item)
        return enumerate(columns)

    def _partitions_of(self, keys: Sequence[Any]) -> Iterable[int]:
        task, partitioner, count = self._task, self._code.partitioner, self._plan.partitions
        if partitioner is None:
            table = self._plan.partition_table
            return map(table.__getitem__, segments_of(encode_keys(keys), len(table)))
        check_keys(keys)
        if isinstance(partitioner, RangePartitioner):
            bounds = partitioner.bounds(count)
            if sole_natural_type(itertools.chain(keys, bounds)):
                return map(functools.partial(bisect_right, bounds), keys)
        task.stage, partitions = "partitioner", []
        for task.key in keys:
            partition = operator.index(partitioner(task.key, count))
            if not 0 <= partition < count:
                raise JobError(f"it gave partition {partition}, but they run from 0 to {count - 1}")
            partitions.append(partition)
        task.stage, task.key = "mapper", NO_KEY
        return partitions
