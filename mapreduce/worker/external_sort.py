"""Gathers a partition's values by key: in memory, or past the budget in sorted runs on disk."""

import contextlib
import heapq
import itertools
import operator
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from ...transport.errors import JobError
from ..api.ordering import sole_natural_type, sort_key, sorted_keys
from ..failures import cannot_spill
from .chunks import Chunker, Columns, groups_of, load_chunk
from .task import Task

_RUN_CHUNK_BYTES = 64 << 10
_MAX_RUNS = 64
_KEY_OVERHEAD_BYTES = 200  # the key's object, its list, and a place in the dict
_VALUE_OVERHEAD_BYTES = 48

Group = tuple[Any, list[Any]]


class SortedRun:
    """Groups in key order, in a file that has no name and so cannot outlive the worker."""

    def __init__(self, task: Task, key_type: type | None) -> None:
        self.key_type = key_type
        self._task = task
        self._lengths: list[int] = []
        self._chunker = Chunker(_RUN_CHUNK_BYTES)
        try:
            self._file = tempfile.TemporaryFile(dir=task.worker.spill_folder, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._cannot_spill(error) from None

    @property
    def size(self) -> int:
        return sum(self._lengths)

    @property
    def reading_bytes(self) -> int:
        """What a merge holds of it: a chunk's values, and those of the one before."""
        return 2 * max(self._lengths, default=0)

    def close(self) -> None:
        self._file.close()

    def _cannot_spill(self, error: OSError) -> JobError:
        return cannot_spill(self._task.worker.node_name, self._task.worker.spill_folder, error)

    def append(self, keys: list[Any], lists: list[list[Any]]) -> None:
        values = itertools.chain.from_iterable(lists)
        for chunk in self._chunker.cut(keys, map(len, lists), values):
            try:
                rest = memoryview(chunk)
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise self._cannot_spill(error) from None
            self._lengths.append(len(chunk))
            self._task.count("spilled_bytes", len(chunk))

    def extend(self, groups: Iterator[Group]) -> None:
        keys, lists, held = [], [], 0
        for key, values in groups:
            keys.append(key)
            lists.append(values)
            held += len(values)
            if held >= self._chunker.values_per_chunk:
                self.append(keys, lists)
                keys, lists, held = [], [], 0
        self.append(keys, lists)

    def __iter__(self) -> Iterator[Group]:
        with self._file as file:
            file.seek(0)
            for length in self._lengths:
                yield from groups_of(load_chunk(file.read(length)))


class Grouping:
    def __init__(self, task: Task) -> None:
        self.groups: defaultdict[Any, list[Any]] = defaultdict(list)
        self.values = 0
        self._task = task
        self._runs: list[SortedRun] = []
        self._open_runs = contextlib.ExitStack()
        self._estimated_bytes = 0
        self._is_short_of_memory = False

    @property
    def has_spilled(self) -> bool:
        return bool(self._runs)

    def mark_full(self) -> None:
        self._is_short_of_memory = True

    def would_hold(self, pickled_bytes: int, keys: int) -> bool:
        """With room to spare for making groups of them."""
        estimate = pickled_bytes + keys * (_KEY_OVERHEAD_BYTES + _VALUE_OVERHEAD_BYTES)
        return estimate < self._task.worker.watchdog.buffer_bytes // 2

    def add(self, columns: Columns, pickled_bytes: int) -> None:
        keys, counts, values = columns
        groups = self.groups
        before = len(groups)
        if counts is None:
            for key, value in zip(keys, values, strict=True):
                groups[key].append(value)
        elif groups.keys().isdisjoint(keys[1:]):  # only the first may go on from the last chunk
            pairs = groups_of(columns)
            key, some = next(pairs)
            groups[key] += some
            groups.update(pairs)
        else:
            setdefault = groups.setdefault
            for key, some in groups_of(columns):
                known = setdefault(key, some)
                if known is not some:
                    known += some
        self.values += len(values)
        self._estimated_bytes += pickled_bytes + len(values) * _VALUE_OVERHEAD_BYTES
        self._estimated_bytes += (len(groups) - before) * _KEY_OVERHEAD_BYTES
        # The estimate is too low for deeply nested values, and the process's size lags behind a
        # spill. So go by the estimate, and believe it less when the process is large.
        allowed = self._task.worker.watchdog.buffer_bytes
        if self._estimated_bytes > (allowed // 8 if self._is_short_of_memory else allowed):
            self._spill()

    def _spill(self) -> None:
        keys = sorted_keys(self.groups)
        run = self._new_run(sole_natural_type(keys))
        run.append(keys, list(map(self.groups.__getitem__, keys)))
        del keys
        self.groups.clear()
        self._estimated_bytes, self._is_short_of_memory = 0, False
        self._task.count("spills", 1)
        self._runs.append(run)
        if len(self._runs) >= 4 * _MAX_RUNS:
            self._merge_down()

    def _new_run(self, key_type: type | None) -> SortedRun:
        return self._open_runs.enter_context(contextlib.closing(SortedRun(self._task, key_type)))

    def _merge_down(self) -> None:
        """Until one merge can take all the runs, however large their values are."""
        allowed = self._task.worker.watchdog.buffer_bytes
        while True:
            self._runs.sort(key=lambda run: run.size)
            needs = itertools.accumulate(run.reading_bytes for run in self._runs[:_MAX_RUNS])
            count = max(2, sum(need <= allowed for need in needs))
            if count >= len(self._runs):
                return
            some, self._runs = self._runs[:count], self._runs[count:]
            self._runs.append(self._new_run(_common_type(some)))
            self._runs[-1].extend(_merged(some))

    def close_runs(self) -> None:
        self._open_runs.close()

    def streamed(self) -> Iterator[tuple[Any, Iterator[Any]]]:
        """In key order. However many values a key has, only a few are in memory at a time."""
        if self.groups:
            self._spill()
        self._merge_down()
        key_of, values_of = operator.itemgetter(0), operator.itemgetter(1)
        for key, groups in itertools.groupby(_merged(self._runs), key_of):
            yield key, itertools.chain.from_iterable(map(values_of, groups))


def _common_type(runs: list[SortedRun]) -> type | None:
    kinds = {run.key_type for run in runs}
    return kinds.pop() if len(kinds) == 1 else None


def _merged(runs: list[SortedRun]) -> Iterator[Group]:
    sources: list[Iterable[Group]] = list(runs)
    if _common_type(runs):
        return iter(heapq.merge(*sources, key=operator.itemgetter(0)))
    return iter(heapq.merge(*sources, key=lambda group: sort_key(group[0])))
