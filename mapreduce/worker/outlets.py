"""Where a mapper's pairs go once they are combined: as a rule to their partitions."""

import functools
import itertools
import operator
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ...transport.encoding.keys import check_keys, encode_keys, segments_of
from ...transport.errors import JobError
from ..api.ordering import RangePartitioner, sole_natural_type
from ..api.shapes import JobCode
from .chunks import Chunker
from .claims import send_claims
from .task import NO_KEY, Task

if TYPE_CHECKING:
    from .columns.runs import Runs

CHUNK_BYTES = 1 << 20

# Each key's item is its count of ones, its list of values, or its one value.
Form = Literal["ones", "lists", "values"]


class Outlet(ABC):
    def __init__(self) -> None:
        self.chunker = Chunker(CHUNK_BYTES)

    @abstractmethod
    def send(self, keys: list[Any], items: list[Any], form: Form) -> None: ...

    @abstractmethod
    def send_runs(self, runs: "Runs") -> None: ...

    def _chunks(self, keys: list[Any], items: list[Any], form: Form) -> Iterator[bytes]:
        counts: Iterable[int] | None = None
        values: Iterable[Any] = items
        if form == "ones":
            counts, values = items, itertools.repeat(1, sum(items))
        elif form == "lists":
            values = itertools.chain.from_iterable(items)
            if sum(map(len, items)) > len(items):
                counts = map(len, items)
        return self.chunker.cut(keys, counts, values)


class ToPartitions(Outlet):
    def __init__(self, task: Task) -> None:
        super().__init__()
        self._task, self._plan = task, task.job.plan
        self._code: JobCode = task.job.code

    def send(self, keys: list[Any], items: list[Any], form: Form) -> None:
        for partition, (some_keys, some_items) in self._partitioned(keys, items):
            self._task.shuffle(partition, self._chunks(some_keys, some_items, form))

    def send_runs(self, runs: "Runs") -> None:
        from ...transport.encoding.arrays import to_list
        from .columns.mapping import partitioned

        parts = [(0, runs)]
        if self._plan.partitions > 1 or self._code.partitioner is not None:
            parts = partitioned(runs, self._partitions_of(to_list(runs.keys)))
        for partition, part in parts:
            self._task.shuffle(partition, part.chunks(CHUNK_BYTES))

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
        is_by_range = type(partitioner) is RangePartitioner  # a subclass may have rules of its own
        if is_by_range and isinstance(partitioner, RangePartitioner):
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
        if could_reduce_apart and not is_by_range:
            send_claims(task, keys, partitions)
        return partitions
