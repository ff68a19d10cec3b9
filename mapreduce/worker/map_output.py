"""What becomes of a mapper's pairs: they are buffered and combined, and go to an outlet."""

import itertools
from collections import Counter
from typing import Any

from ...transport.encoding.values import ATOMS, snapshot
from ..api.aggregates import BUILTIN_FOLDS, Sum, partial_sums
from ..api.shapes import JobCode, reduce_function
from . import fast_path
from .chunks import ARROW_MARK, Columns, groups_of, load_chunk
from .collector import Buffer, Groups
from .outlets import Form, Outlet
from .task import NO_KEY, Task

_COLUMN_BYTES = 96 << 20  # held at most
_LEAST_FOR_A_COLUMN = 4096  # pairs
_PAIRS_PER_GROUP = 4  # a guess, as counting them would slow `emit`


class MapOutput:
    def __init__(self, task: Task, outlet: Outlet) -> None:
        self._task, self._outlet = task, outlet
        self._code: JobCode = task.job.code
        self.buffer = Buffer(self._flush, self._code.counts_values)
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

    def _begin_columns(self) -> Any:
        fast_path.load(self._task)
        from .columns.mapping import HeldColumns

        self._columns = HeldColumns(self._code.combiner)
        self.buffer.keep_pairs_loose()
        return self._columns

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
        from .columns.mapping import release_memory

        task, buffer = self._task, self.buffer
        task.component, task.key = "mapper", NO_KEY
        for runs in self._columns.take(buffer.counts, buffer.groups):
            self._outlet.send_runs(runs)
        if buffer.is_full:
            release_memory()

    def _count(self, pairs: int) -> None:
        self._task.count("map_output_records", pairs)

    def _flush(self, buffer: Buffer) -> None:
        task, combiner = self._task, self._code.combiner
        ones, groups = buffer.counts, buffer.groups
        interrupted = task.component, task.key
        task.count("spills", int(buffer.is_full))
        if self._columns is not None:
            self._fill_columns(1)
        buffer.count()
        grouped = sum(ones.values()) + sum(map(len, groups.values()))
        self._count(grouped + len(buffer.loose_keys))
        self._pairs_seen += len(buffer.loose_keys)
        if self._columns is not None:
            self._count(self._columns.pairs)
            self._send_columns()
        if combiner is None:
            self._outlet.chunker.is_flat = buffer.has_only_atoms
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

    def _send(self, keys: list[Any], items: list[Any], form: Form) -> None:
        self._task.component, self._task.key = "mapper", NO_KEY
        self._outlet.send(keys, items, form)


class MergedOutput(MapOutput):
    """Takes the chunks of many splits' memos, so that a task sends no more than a plain one."""

    def add(self, chunk: bytes) -> None:
        if not chunk.startswith(ARROW_MARK):
            self._add_columns(load_chunk(chunk))
        else:
            (self._columns or self._begin_columns()).add_chunk(chunk)
        self.gather()
        if self.buffer.is_full:
            self.buffer.flush()

    def _add_columns(self, columns: Columns) -> None:
        (keys, counts, values), buffer = columns, self.buffer
        are_atoms = ATOMS.issuperset(map(type, values))
        buffer.has_only_atoms &= are_atoms
        if are_atoms and counts is None and not buffer.is_grouping:
            buffer.loose_keys += keys
            buffer.loose_values += values
        else:
            for key, some in groups_of(columns):
                buffer.groups[key] += some

    def _count(self, pairs: int) -> None:
        """They were counted when they were emitted."""
