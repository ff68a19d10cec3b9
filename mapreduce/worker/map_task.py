"""A map task: as many whole segments as fit a slice of time."""

import functools
import itertools
import operator
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

from ...transport.encoding.batch import Batch
from ...transport.encoding.bulk import decoded
from ...transport.encoding.entry import keys_of, value_of, values_of
from ...transport.encoding.keys import check_keys, encode_keys, segments_of
from ...transport.encoding.values import ATOMS, snapshot
from ...transport.errors import JobError, UnsupportedValueError
from ..api.aggregates import BUILTIN_FOLDS, Sum, partial_sums
from ..api.ordering import RangePartitioner, sole_natural_type
from ..api.shapes import JobCode, check_map_result, map_function, maps_batches, reduce_function
from ..formats.parsing import InputRecords, value_or_error
from ..messages.tasks import SLICE_S
from ..spec import FromCache
from .chunks import Chunker
from .claims import send_claims
from .collector import Buffer, Groups, RecordBuffer
from .feeding import segment_batches, split_batches
from .task import NO_KEY, Task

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
        self._until_check = 1

    def run(self) -> list[int]:
        """Returns the segments, or splits, that it mapped."""
        done, began = [], time.monotonic()
        self._task.watch_memory(self._buffer.mark_full)
        reads_cache = isinstance(self._plan.job.input, FromCache)
        mapped = self._map_segments() if reads_cache else self._map_splits()
        for number in mapped:
            done.append(number)
            if time.monotonic() - began > SLICE_S:
                break
        self._finish()
        return done

    def run_over(self, batches: Iterator[InputRecords]) -> None:
        self._map_batches(batches)
        self._finish()

    def _finish(self) -> None:
        self._task.component, self._task.key = "mapper", NO_KEY
        self._buffer.close()

    def _map_segments(self) -> Iterator[int]:
        task = self._task
        for batch in segment_batches(task):
            task.component, task.key = "mapper", NO_KEY
            task.count("map_input_bytes", batch.entries.size)
            if task.is_guarded:
                loose = batch.entries.unpacked()
                keys = keys_of(loose.keys, loose.payloads)
                self._map_guarded(keys, loose.keys, loose.payloads, value_of)
            else:
                self._map_entries(batch.entries)
            if batch.ends_segment:
                yield batch.segment

    def _map_entries(self, entries: Batch) -> None:
        for some in decoded(entries):
            if isinstance(some, Batch):
                keys = keys_of(some.keys, some.payloads)
                self._map_all(keys, self._values(keys, some.payloads))
            else:
                self._map_all(list(some.keys), some.values)

    def _values(self, keys: list[Any], payloads: list[bytes]) -> list[Any]:
        try:
            return values_of(payloads)
        except UnsupportedValueError:
            for key, payload in zip(keys, payloads, strict=True):
                self._task.key = key
                value_of(payload)  # to name the key
            raise

    def _map_splits(self) -> Iterator[int]:
        for index in self._task.order.segments:
            self._map_batches(split_batches(self._task, index))
            yield index

    def _map_batches(self, batches: Iterator[InputRecords]) -> None:
        task = self._task
        task.component, task.key = "reader", NO_KEY
        for keys, values in batches:
            task.component = "mapper"
            if task.is_guarded:
                self._map_guarded(keys, encode_keys(keys), values, value_or_error)
            else:
                self._map_all(keys, values)
            task.component = "reader"

    def _map_all(self, keys: list[Any], values: list[Any]) -> None:
        self._task.count("map_input_records", len(keys))
        if not self._in_batches:
            self._map_each(keys, values)
        elif keys:
            check_map_result(self._map(keys, values, self._buffer))
        self._between_batches()

    def _map_each(self, keys: list[Any], values: list[Any]) -> None:
        # The hottest loop, so all that it needs is in local variables.
        task, buffer, map_one = self._task, self._buffer, self._map
        uncounted, until_check = buffer.uncounted, self._until_check
        for key, value in zip(keys, values, strict=True):
            task.key = key
            result = map_one(key, value, buffer)
            if result is not None:
                check_map_result(result)
            if len(uncounted) > _COUNT_EVERY:
                task.key = NO_KEY
                buffer.count()
            until_check -= 1
            if not until_check:
                until_check = task.worker.watchdog.check()
        self._until_check = until_check

    def _between_batches(self) -> None:
        self._task.key = NO_KEY
        self._buffer.count()
        if self._code.combiner is None:
            self._buffer.adapt()

    def _map_guarded(
        self, keys: list[Any], encoded: list[bytes], items: list[Any], load: Callable[[Any], Any]
    ) -> None:
        task, can_skip = self._task, self._plan.job.settings.skip_limit > 0
        task.count("map_input_records", len(keys))

        def work(key: Any, item: Any, held: RecordBuffer) -> None:
            arguments = ([key], [load(item)]) if self._in_batches else (key, load(item))
            check_map_result(self._map(*arguments, held))

        for key, encoded_key, item in zip(keys, encoded, items, strict=True):
            task.key, held = key, RecordBuffer(None if can_skip else self._buffer)
            if task.guard(key, encoded_key, functools.partial(work, key, item, held)):
                for pair in held.close():
                    self._buffer.emit(*pair)
        self._between_batches()

    def _flush(self, buffer: Buffer) -> None:
        task, combiner = self._task, self._code.combiner
        ones, groups = buffer.counts, buffer.groups
        interrupted = task.component, task.key
        task.count("spills", int(buffer.is_full))
        grouped = sum(ones.values()) + sum(map(len, groups.values()))
        task.count("map_output_records", grouped + len(buffer.loose_keys))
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
