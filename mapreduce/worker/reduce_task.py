"""A reduce task: one partition."""

import functools
import itertools
import operator
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...transport.encoding.keys import encode_key
from ...transport.encoding.values import ATOMS, snapshot
from ..api.aggregates import Sum
from ..api.ordering import sorted_keys
from ..api.shapes import JobCode, ReduceFunction, reduce_function
from ..formats.rendering import render
from ..spec import ToCache, ToCaller, ToText
from . import fast_path
from .chunks import ARROW_MARK, Chunker, iterators_of
from .claims import without_claims
from .entries import EntryOutput
from .external_sort import Grouping
from .task import NO_KEY, Task

_CHUNK_BYTES = 1 << 20
_MAX_CHUNK_BYTES = 4 * _CHUNK_BYTES
_MAX_HELD_BYTES = 512 << 20  # Arrow's offsets have 32 bits
_MAX_BATCH = 1 << 15

Groups = Iterator[tuple[Any, Iterator[Any]]]


class _Held(NamedTuple):
    chunks: deque[bytes]
    is_all: bool


def _some_of(chunks: Iterator[bytes], limit_bytes: int) -> _Held:
    held: deque[bytes] = deque()
    for chunk in chunks:
        held.append(chunk)
        limit_bytes -= len(chunk)
        if limit_bytes < 0:
            return _Held(held, is_all=False)
    return _Held(held, is_all=True)


def _handing_over(chunks: deque[bytes]) -> Iterator[bytes]:
    while chunks:
        yield chunks.popleft()


class ReduceTask:
    def __init__(self, task: Task) -> None:
        self._task, self._plan = task, task.job.plan
        self._code: JobCode = task.job.code
        self._chunker = Chunker(_CHUNK_BYTES)
        self._grouping = Grouping(task)
        self._totals: dict[Any, Any] = {}
        self._batch_size = 1
        self._to_store = EntryOutput(task)

    def run(self) -> None:
        try:
            self._run()
            self._to_store.flush()
        finally:
            self._grouping.close_runs()

    def _run(self) -> None:
        task, grouping = self._task, self._grouping
        task.component = "shuffle"
        task.watch_memory(grouping.mark_full)
        chunks = without_claims(task, task.input_chunks())
        held = _some_of(chunks, min(task.worker.watchdog.buffer_bytes // 6, _MAX_HELD_BYTES))
        if held.is_all and self._reduce_in_columns(held.chunks):
            return
        chunks = itertools.chain(_handing_over(held.chunks), chunks)
        if self._can_add_up() and self._add_up(chunks):
            return
        for chunk in chunks:
            grouping.add(fast_path.columns_in(self._task, chunk), len(chunk))
        task.count("reduce_input_records", grouping.values)
        self._reduce_all(self._groups(grouping))

    def _reduce_in_columns(self, chunks: deque[bytes]) -> bool:
        """False, with nothing done, if they are not all of one kind, or are too many."""
        task, code = self._task, self._code
        if not any(chunk.startswith(ARROW_MARK) for chunk in chunks):
            return False
        fast_path.load(task)
        from .columns.reducing import gathered, pieces

        if (runs := gathered(chunks, task.worker.watchdog.buffer_bytes)) is None:
            return False
        chunks.clear()
        task.count("reduce_input_records", len(runs.values))
        fold = None if task.is_guarded else type(code.reducer)
        for columns, is_reduced in pieces(runs, self._plan.job.settings.ordered, fold):
            if is_reduced:
                self._chunker.is_flat = True
                self._output(list(columns[0]), columns[2])
            else:
                self._reduce_all(iterators_of(columns))
        return True

    def _reduce_all(self, groups: Groups) -> None:
        if self._code.reducer is None:
            pairs = ((key, value) for key, values in groups for value in values)
            while batch := list(itertools.islice(pairs, self._batch_size)):
                self._output([key for key, _ in batch], [value for _, value in batch])
        else:
            while self._reduce_batch(itertools.islice(groups, self._batch_size)):
                pass

    def _can_add_up(self) -> bool:
        code, job = self._code, self._plan.job
        is_plain = not self._task.is_guarded and not isinstance(job.output, ToCache)
        return is_plain and type(code.reducer) is Sum and code.combiner is not None

    def _add_up(self, chunks: Iterator[bytes]) -> bool:
        """`Sum` of ints at C speed. For other values, or too many, grouping takes over."""
        totals, count, size = self._totals, 0, 0
        for chunk in chunks:
            columns = fast_path.columns_in(self._task, chunk)
            keys, counts, values = columns
            size += len(chunk)
            is_whole = counts is None and set(map(type, values)) <= {int}
            if not is_whole or not self._grouping.would_hold(size, len(totals) + len(keys)):
                self._grouping.add((list(totals), None, list(totals.values())), size)
                self._grouping.values = count
                totals.clear()
                self._grouping.add(columns, len(chunk))
                return False
            # Lazily, so that a key that comes twice finds its total so far.
            sums = map(operator.add, map(totals.get, keys, itertools.repeat(0)), values)
            totals.update(zip(keys, sums, strict=True))
            count += len(values)
        self._task.count("reduce_input_records", count)
        self._chunker.is_flat = True
        if self._plan.job.settings.ordered:
            keys = sorted_keys(totals)
            self._output(keys, list(map(totals.__getitem__, keys)))
        else:
            self._output(list(totals), list(totals.values()))
        return True

    def _groups(self, grouping: Grouping) -> Groups:
        if grouping.has_spilled:
            return grouping.streamed()
        groups = grouping.groups
        if self._plan.job.settings.ordered:
            keys = sorted_keys(groups)
            return zip(keys, map(iter, map(groups.__getitem__, keys)), strict=True)
        return zip(groups, map(iter, groups.values()), strict=True)

    def _reduce_batch(self, groups: Groups) -> bool:
        """False if there were no groups left."""
        task = self._task
        task.component, task.key = "reducer", NO_KEY
        reduce = reduce_function(self._code.reducer, "reducer")
        if task.is_guarded:
            keys, results = self._reduce_guarded(reduce, groups)
        else:
            keys, results = self._reduce_each(reduce, groups)
        had_any = task.key is not NO_KEY  # `keys` lacks those that were skipped
        task.key = NO_KEY
        self._output(keys, results)
        return had_any

    def _reduce_each(self, reduce: ReduceFunction, groups: Groups) -> tuple[list[Any], list[Any]]:
        task, all_atoms = self._task, ATOMS.issuperset
        keys, results = [], []
        self._chunker.is_flat = True
        for key, values in groups:
            task.key = key
            result = reduce(key, values)
            # Copied, as the reducer may change the object again for its next key.
            if type(result) is list and all_atoms(map(type, result)):
                result = result.copy()
            elif type(result) not in ATOMS:
                result = snapshot(result)
                self._chunker.is_flat = False
            keys.append(key)
            results.append(result)
        return keys, results

    def _reduce_guarded(
        self, reduce: ReduceFunction, groups: Groups
    ) -> tuple[list[Any], list[Any]]:
        keys, results = [], []
        self._chunker.is_flat = False

        def work(key: Any, values: Iterator[Any]) -> None:
            results.append(snapshot(reduce(key, values)))
            keys.append(key)

        for key, values in groups:
            self._task.key = key
            self._task.guard(key, encode_key(key), functools.partial(work, key, values))
        return keys, results

    def _output(self, keys: list[Any], values: list[Any]) -> None:
        task = self._task
        task.component = "output"
        task.count("reduce_output_records", len(keys))
        match self._plan.job.output:
            case ToText(format):
                chunks = self._as_text(keys, values, format)
            case ToCache():
                if keys:
                    self._fit_batches(len(keys), self._to_store.add(keys, values))
                return
            case ToCaller():
                chunks = self._as_columns(keys, values)
        for chunk in chunks:
            task.send(0, chunk)

    def _fit_batches(self, records: int, size: int) -> None:
        fitting = 2 * _CHUNK_BYTES * records // max(size, 1)
        self._batch_size = max(1, min(fitting, 8 * self._batch_size, _MAX_BATCH))

    def _as_columns(self, keys: list[Any], values: list[Any]) -> Iterator[bytes]:
        yield from self._chunker.cut(keys, None, values)
        self._batch_size = self._chunker.values_per_chunk

    def _as_text(self, keys: list[Any], values: list[Any], format: str) -> Iterator[bytes]:
        pairs = zip(keys, values, strict=True)
        while batch := list(itertools.islice(pairs, self._batch_size)):
            text = render(batch, format)
            self._fit_batches(len(batch), len(text))
            for start in range(0, len(text), _MAX_CHUNK_BYTES):
                yield text[start : start + _MAX_CHUNK_BYTES]
