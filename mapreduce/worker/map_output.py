"""What becomes of a mapper's pairs: they are buffered, combined, partitioned and sent."""

import functools
import itertools
import operator
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from ...transport.encoding.keys import check_keys, encode_keys, segments_of
from ...transport.encoding.values import ATOMS, snapshot
from ...transport.errors import JobError
from ..api.aggregates import BUILTIN_FOLDS, Sum, partial_sums
from ..api.ordering import RangePartitioner, sole_natural_type
from ..api.shapes import JobCode, reduce_function
from . import fast_path
from .chunks import Chunker
from .claims import send_claims
from .collector import Buffer, Groups
from .task import NO_KEY, Task

_CHUNK_BYTES = 1 << 20
_COLUMN_BYTES = 96 << 20  # held at most
_LEAST_FOR_A_COLUMN = 4096  # pairs
_PAIRS_PER_GROUP = 4  # a guess, as counting them would slow `emit`


class MapOutput:
    def __init__(self, task: Task) -> None:
        self._task, self._plan = task, task.job.plan
        self._code: JobCode = task.job.code
        self.buffer = Buffer(self._flush, self._code.counts_values)
        self._chunker = Chunker(_CHUNK_BYTES)
        self._columns: Any = None  # a `HeldColumns`, once they are worthwhile
        self._pairs_seen = 0  # about so many, until then

    def gather(self) -> None:
        """Between records: take in the latest pairs, while they are in the processor's cache."""
        buffer = self.buffer
        if self._columns is None:
            self._pairs_seen += len(buffer.uncounted)
            pairs = (
                self._pairs_seen + len(buffer.loose_keys) + _PAIRS_PER_GROUP * len(buffer.groups)
            )
            if fast_path.is_worthwhile(self._task, pairs):
                self._begin_columns()
        if self._columns is not None:
            self._fill_columns(_LEAST_FOR_A_COLUMN)
            budget = self._task.worker.watchdog.buffer_bytes
            if self._columns.size > min(_COLUMN_BYTES, budget // 3):
                buffer.flush()
        else:
            buffer.count()
        if self._code.combiner is None:
            buffer.adapt()

    def _begin_columns(self) -> None:
        fast_path.load(self._task)
        from .columns.mapping import HeldColumns

        self._columns = HeldColumns(self._code.combiner)
        self.buffer.keep_pairs_loose()

    def _fill_columns(self, least: int) -> None:
        buffer = self.buffer
        if len(buffer.uncounted) >= least:
            if self._columns.add_ones(buffer.uncounted):
                buffer.uncounted.clear()
            else:
                buffer.count()
        if len(buffer.loose_keys) >= least:
            if self._columns.add_pairs(buffer.loose_keys, buffer.loose_values):
                buffer.loose_keys.clear()
                buffer.loose_values.clear()
            else:
                buffer.group_loose_pairs()

    def _send_columns(self) -> None:
        from ...transport.encoding.arrays import to_list
        from .columns.mapping import partitioned, release_memory

        task, buffer = self._task, self.buffer
        task.component, task.key = "mapper", NO_KEY
        for runs in self._columns.take(buffer.counts, buffer.groups):
            parts = [(0, runs)]
            if self._plan.partitions > 1 or self._code.partitioner is not None:
                parts = partitioned(runs, self._partitions_of(to_list(runs.keys)))
            for partition, part in parts:
                self._send_chunks(partition, part.chunks(_CHUNK_BYTES))
        if buffer.is_full:
            release_memory()

    def _send_chunks(self, partition: int, chunks: Iterable[bytes]) -> None:
        for chunk in chunks:
            self._task.count("shuffle_bytes", len(chunk))
            self._task.send(partition, chunk)

    def _flush(self, buffer: Buffer) -> None:
        task, combiner = self._task, self._code.combiner
        ones, groups = buffer.counts, buffer.groups
        interrupted = task.component, task.key
        task.count("spills", int(buffer.is_full))
        if self._columns is not None:
            self._fill_columns(1)
        buffer.count()
        grouped = sum(ones.values()) + sum(map(len, groups.values()))
        task.count("map_output_records", grouped + len(buffer.loose_keys))
        self._pairs_seen += len(buffer.loose_keys)
        if self._columns is not None:
            task.count("map_output_records", self._columns.pairs)
            self._send_columns()
        if combiner is None:
            self._chunker.is_flat = buffer.has_only_atoms
            self._send(buffer.loose_keys, buffer.loose_values, "values")
            self._send(list(ones), list(ones.values()), "ones")
            self._send(list(groups), list(groups.values()), "lists")
        else:
            self._send(list(ones), self._combine_ones(ones), "values")
            if type(combiner) is Sum and type(self._code.reducer) is Sum:
                self._send_sums(groups)
            else:
                self._send(list(groups), self._combine(groups), "values")
        task.component, task.key = interrupted

    def _combine_ones(self, ones: Counter[Any]) -> list[Any]:
        if (fold := type(self._code.combiner)) in BUILTIN_FOLDS:
            return list(ones.values()) if fold is Sum else [1] * len(ones)
        task, combine = self._task, reduce_function(self._code.combiner, "combiner")
        task.component = "combiner"
        combined = []
        for key, count in ones.items():
            task.key = key
            value = 1 if count == 1 else combine(key, itertools.repeat(1, count))
            combined.append(value if type(value) in ATOMS else snapshot(value))
        return combined

    def _combine(self, groups: Groups) -> list[Any]:
        task, combine = self._task, reduce_function(self._code.combiner, "combiner")
        task.component = "combiner"
        combined = []
        for key, values in groups.items():
            task.key = key
            combined.append(values[0] if len(values) == 1 else snapshot(combine(key, iter(values))))
        return combined

    def _send_sums(self, groups: Groups) -> None:
        """A sum of floats travels as several, so that nothing is rounded before the end."""
        task, totals, terms = self._task, {}, {}
        task.component = "combiner"
        for key, values in groups.items():
            task.key = key
            if len(values) == 1:
                totals[key] = values[0]
            elif float in map(type, values):
                terms[key] = list(map(snapshot, partial_sums(values)))
            else:
                totals[key] = snapshot(sum(values))
        self._send(list(totals), list(totals.values()), "values")
        self._send(list(terms), list(terms.values()), "lists")

    def _send(
        self, keys: list[Any], items: list[Any], form: Literal["ones", "lists", "values"]
    ) -> None:
        """Each key's item is its count of ones, its list of values, or its one value."""
        task = self._task
        task.component, task.key = "mapper", NO_KEY
        for partition, (some_keys, some) in self._partitioned(keys, items):
            counts: Iterable[int] | None = None
            values: Iterable[Any] = some
            if form == "ones":
                counts, values = some, itertools.repeat(1, sum(some))
            elif form == "lists":
                values = itertools.chain.from_iterable(some)
                if sum(map(len, some)) > len(some):
                    counts = map(len, some)
            self._send_chunks(partition, self._chunker.cut(some_keys, counts, values))

    def _partitioned(
        self, keys: list[Any], items: list[Any]
    ) -> Iterable[tuple[int, tuple[list[Any], list[Any]]]]:
        count = self._plan.partitions
        if not keys or (count == 1 and self._code.partitioner is None):
            check_keys(keys)
            return [(0, (keys, items))]
        columns: list[tuple[list[Any], list[Any]]] = [([], []) for _ in range(count)]
        add_key = [some_keys.append for some_keys, _ in columns]
        add_item = [some_items.append for _, some_items in columns]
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
        task.component = "partitioner"
        partitions = []
        for key in keys:
            task.key = key
            partition = operator.index(partitioner(key, count))
            if not 0 <= partition < count:
                raise JobError(f"it gave partition {partition}, but they run from 0 to {count - 1}")
            partitions.append(partition)
        task.component, task.key = "mapper", NO_KEY
        # With no reducer, every pair is written wherever it goes.
        could_reduce_apart = count > 1 and self._code.reducer is not None
        if could_reduce_apart and type(partitioner) is not RangePartitioner:
            send_claims(task, keys, partitions)
        return partitions
