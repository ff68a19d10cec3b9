"""The aggregates, by group. Each makes states of values, merges states, and finishes them."""

import copy
import datetime
import functools
import itertools
from typing import Any

import numpy
import pyarrow
from pyarrow import types

from ...transport.encoding.arrays import from_numbers
from ..api.aggregates import Aggregate, Count, CountDistinct, Fold, Max, Mean, Min, Sum
from ..api.steps import AnyValue
from .columns import Column, compute, instant_of, is_arrow, nulls, packed, take, to_list
from .keys import Groups, groups_of
from .sums import in_arrow, lists_of, rounded, sums, without_none


def state_count(aggregate: Aggregate) -> int:
    return 2 if type(aggregate) is Mean else 1


def start(aggregate: Aggregate, values: Column | None, groups: Groups) -> list[Column]:
    match aggregate:
        case Count():
            return [_counts(values, groups)]
        case Sum():
            return [sums(values, groups, are_sums=False)]
        case Mean():
            return [sums(values, groups, are_sums=False), _counts(values, groups)]
        case CountDistinct():
            return [_distinct(*without_none(values, groups))]
        case Fold():
            lists = lists_of(*without_none(values, groups))
            return [[_folded(aggregate, each) if each else None for each in lists]]
        case _:
            return merge(aggregate, [values], groups)


def merge(aggregate: Aggregate, states: list[Column], groups: Groups) -> list[Column]:
    match aggregate:
        case Count() | Sum() | Mean():
            return [sums(each, groups, are_sums=True) for each in states]
        case Min() | Max():
            return [_extremes(aggregate, *without_none(packed(states[0]), groups))]
        case CountDistinct():
            return [_distinct(*_flattened(states[0], groups))]
        case Fold():
            lists = lists_of(*without_none(states[0], groups))
            totals = ([total for (total,) in each] for each in lists)
            return [[(functools.reduce(aggregate.merge, t),) if t else None for t in totals]]
        case _:
            assert isinstance(aggregate, AnyValue)
            return [take(states[0], groups.members())]


def finish(aggregate: Aggregate, states: list[Column]) -> Column:
    first = states[0]
    match aggregate:
        case Sum():
            return rounded(first)
        case Mean():
            pairs = zip(to_list(rounded(first)), to_list(states[1]), strict=True)
            return packed([total / count if count else None for total, count in pairs])
        case CountDistinct():
            if is_arrow(first):
                return compute.list_value_length(first).cast(pyarrow.int64())
            return packed(list(map(len, first)))
        case Fold():
            return packed([each and each[0] for each in to_list(first)])
        case _:
            return first


def of_nothing(aggregate: Aggregate) -> Column:
    return packed([0]) if isinstance(aggregate, Count | CountDistinct) else nulls(1)


def _counts(values: Column | None, groups: Groups) -> Column:
    ids = groups.ids if values is None else without_none(values, groups)[1].ids
    return from_numbers(numpy.bincount(ids, minlength=groups.total))


def _folded(fold: Fold, values: list[Any]) -> tuple[Any]:
    """In a tuple, as a total may be None."""
    total, add = copy.deepcopy(fold.zero), fold.add
    for element in values:  # where a probe finds it
        total = add(total, element)
    return (total,)


def _extremes(aggregate: Min | Max, column: Column, groups: Groups) -> Column:
    kind = column.type if is_arrow(column) and len(column) else None
    if kind is None or not _has_arrow_order(kind):
        lists = lists_of(column, groups)
        return packed([_extreme(aggregate, each) if each else None for each in lists])
    best = in_arrow("min" if isinstance(aggregate, Min) else "max", column, groups)
    if types.is_floating(kind):  # Arrow passes over NaN
        return compute.if_else(in_arrow("any", compute.is_nan(column), groups), float("nan"), best)
    return best


def _extreme(aggregate: Min | Max, values: list[Any]) -> Any:
    if not isinstance(values[0], datetime.datetime | tuple | list):
        return aggregate.reduce(None, iter(values))
    comparable = list(map(_with_instants, values))
    best = aggregate.reduce(None, iter(comparable))
    return next(value for value, each in zip(values, comparable, strict=True) if each is best)


def _with_instants(value: Any) -> Any:
    if isinstance(value, tuple | list):
        items = list(map(_with_instants, value))
        return items if isinstance(value, list) else tuple(items)
    return instant_of(value)


def _has_arrow_order(kind: Any) -> bool:
    checks = types.is_int64, types.is_float64, types.is_string, types.is_decimal, types.is_date32
    return any(check(kind) for check in checks) or types.is_timestamp(kind)


def _flattened(lists: Column, groups: Groups) -> tuple[Column, Groups]:
    if is_arrow(lists):
        lengths, values = compute.list_value_length(lists).to_numpy(), lists.flatten()
    else:
        lengths, values = list(map(len, lists)), list(itertools.chain.from_iterable(lists))
    return values, Groups(numpy.repeat(groups.ids, lengths), groups.total)


def _distinct(values: Column, groups: Groups) -> Column:
    """A list of them for each group."""
    values = packed(values)
    rows = groups_of([from_numbers(groups.ids.astype(numpy.int64)), values], len(values)).members()
    rows = rows[numpy.argsort(groups.ids[rows], kind="stable")]
    values, kept = take(values, rows), Groups(groups.ids[rows], groups.total)
    if not is_arrow(values):
        return lists_of(values, kept)
    offsets = numpy.searchsorted(kept.ids, numpy.arange(groups.total + 1)).astype(numpy.int32)
    return pyarrow.ListArray.from_arrays(offsets, values)
