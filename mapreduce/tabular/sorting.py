"""The order of a stream: Python's, and then in either direction NaN, and then None."""

import bisect
import functools
from collections.abc import Sequence
from decimal import Decimal
from numbers import Number
from typing import Any

import numpy
import pyarrow

from ...transport.encoding.arrays import Numbers
from ..api.steps import WEIGHT, Order
from .columns import compute, instant_of, is_arrow, packed, to_list
from .row_batch import RowBatch, concatenated

_PLAIN = {int, str, bytes, bool}
Key = tuple[Any, ...]


def _ranked(value: Any, last: int) -> tuple[Any, ...]:
    """`last` is the sign of what comes last."""
    if value is None:
        return (2 * last,)
    if isinstance(value, tuple | list):
        return 0, tuple([_ranked(item, last) for item in value])
    if isinstance(value, set | frozenset | dict):
        raise TypeError(f"a {type(value).__name__} has no order; sort by a column or a function")
    if isinstance(value, Number) and (value.is_nan() if type(value) is Decimal else value != value):
        return (last,)
    return 0, instant_of(value)


@functools.total_ordering
class _Reversed:
    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: Any) -> bool:
        return self.key == other.key

    def __lt__(self, other: "_Reversed") -> bool:
        return other.key < self.key


def _ascending(value: Any, is_descending: bool) -> Any:
    return _Reversed(_ranked(value, -1)) if is_descending else _ranked(value, 1)


def key_at(batch: RowBatch, order: Order, row: int) -> Key:
    values = (to_list(batch.columns[name][row : row + 1])[0] for name in order.keys)
    return tuple(map(_ascending, values, order.descending))


def _sorting_indexes(batch: RowBatch, order: Order) -> Numbers:
    columns = [packed(batch.columns[name]) for name in order.keys]
    if all(is_arrow(each) and _is_flat(each.type) for each in columns):
        ways = ["descending" if each else "ascending" for each in order.descending]
        table = pyarrow.record_batch(columns, names=list(map(str, range(len(columns)))))
        by = list(zip(table.schema.names, ways, strict=True))
        return compute.sort_indices(table, by).to_numpy()
    is_reversed = all(order.descending)
    parts = []
    for values, is_descending in zip(map(to_list, columns), order.descending, strict=True):
        if is_descending and not is_reversed:
            values = [_ascending(each, True) for each in values]
        elif not _PLAIN.issuperset(map(type, values)):
            values = [_ranked(each, -1 if is_descending else 1) for each in values]
        parts.append(values)
    keys = parts[0] if len(parts) == 1 else list(zip(*parts, strict=True))
    rows = sorted(range(len(batch)), key=keys.__getitem__, reverse=is_reversed)
    return numpy.array(rows, numpy.int64)


def _is_flat(kind: Any) -> bool:
    is_nested = pyarrow.types.is_nested(kind) or isinstance(kind, pyarrow.BaseExtensionType)
    return not is_nested and not pyarrow.types.is_null(kind)


def in_order(batch: RowBatch, order: Order, count: int | None = None) -> RowBatch:
    """All of it, or its first so many."""
    return batch.take(_sorting_indexes(batch, order)[:count])


def place_of(ordered: RowBatch, order: Order, key: Key, after_equals: bool = False) -> int:
    search = bisect.bisect_right if after_equals else bisect.bisect_left
    return search(range(len(ordered)), key, key=functools.partial(key_at, ordered, order))


class Sampler:
    """Keeps every so many keys, and fewer as more come."""

    def __init__(self, keys: list[str], most: int) -> None:
        self.samples: list[RowBatch] = []
        self._keys, self._most = keys, most
        self._stride, self._to_pass, self._held = 1, 0, 0

    def add(self, batch: RowBatch) -> None:
        while self._held + len(batch) // self._stride > self._most:
            self._stride *= 2
            if self.samples:
                whole = concatenated(self.samples)
                self._keep(whole, numpy.arange(0, len(whole), 2), is_all=True)
        rows = numpy.arange(self._to_pass, len(batch), self._stride)
        self._to_pass = (self._to_pass - len(batch)) % self._stride
        if len(rows):
            self._keep(batch, rows)

    def _keep(self, batch: RowBatch, rows: Numbers, is_all: bool = False) -> None:
        if is_all:
            self.samples, self._held = [], 0
        weights = pyarrow.repeat(self._stride, len(rows))
        self.samples.append(batch.only(self._keys).take(rows).adding({WEIGHT: weights}))
        self._held += len(rows)


def pivots_of(samples: Sequence[RowBatch], order: Order, ranges: int) -> list[Key]:
    """The first key of each range but the first."""
    if not samples:
        return []
    ordered = in_order(concatenated(samples), order)
    ends = numpy.cumsum(to_list(ordered.columns[WEIGHT]))
    rows = numpy.searchsorted(ends, ends[-1] * numpy.arange(1, ranges) // ranges, side="right")
    return [key_at(ordered, order, row) for row in rows.tolist()]
