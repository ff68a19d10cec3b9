"""Exact sums by group. A sum of floats is a list of terms until its end, so nothing is rounded."""

import decimal
import functools
import math
import operator
from collections import deque
from numbers import Number
from typing import Any

import numpy
import pyarrow
from pyarrow import types

from ...transport.encoding.arrays import Numbers
from ...transport.errors import JobError
from ..api.aggregates import Sum, partial_sums
from .columns import Column, compute, is_arrow, is_present, packed, to_list
from .keys import Groups

_EXACT = decimal.Context(decimal.MAX_PREC, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])
_LARGEST_SPLIT = 1e280  # above it, splitting a float could overflow


def without_none(column: Column, groups: Groups) -> tuple[Column, Groups]:
    if is_arrow(column) and not column.null_count:
        return column, groups
    ids = groups.ids[is_present(column)]
    rest = column.drop_null() if is_arrow(column) else [each for each in column if each is not None]
    return rest, Groups(ids, groups.total)


def lists_of(column: Column, groups: Groups) -> list[list[Any]]:
    lists: list[list[Any]] = [[] for _ in range(groups.total)]
    deque(map(list.append, map(lists.__getitem__, groups.ids.tolist()), to_list(column)), maxlen=0)
    return lists


def in_arrow(function: str, column: Any, groups: Groups) -> Any:
    """One of Arrow's own aggregates. It is null for a group that has no values."""
    table = pyarrow.table({"id": groups.ids, "value": column})
    result = table.group_by("id", use_threads=False).aggregate([("value", function)])
    rows = numpy.full(groups.total, -1)
    rows[result["id"].to_numpy()] = numpy.arange(len(result))
    return result[f"value_{function}"].combine_chunks().take(pyarrow.array(rows, mask=rows < 0))


def sums(column: Column, groups: Groups, are_sums: bool) -> Column:
    """If they `are_sums` already, a list stands for its terms."""
    has_all = is_arrow(column) and not column.null_count and len(column) > 0
    column, groups = without_none(packed(column), groups)
    if is_arrow(column) and len(column):
        if are_sums and types.is_list(column.type):
            parents = compute.list_parent_indices(column).to_numpy()
            column, groups = column.flatten(), Groups(groups.ids[parents], groups.total)
        is_empty = None if has_all else numpy.bincount(groups.ids, minlength=groups.total) == 0
        if (result := _quick_sums(column, groups, is_empty)) is not None:
            return result
    with decimal.localcontext(_EXACT):
        return packed([_plain_sum(values, are_sums) for values in lists_of(column, groups)])


def _quick_sums(column: Any, groups: Groups, is_empty: Numbers | None) -> Any:
    """None if they would not be exact."""
    if types.is_boolean(column.type):
        column = column.cast(pyarrow.int64())
    if types.is_int64(column.type):
        numbers, totals = column.to_numpy(), numpy.zeros(groups.total, numpy.int64)
        if max(int(numbers.max()), -int(numbers.min())) * len(numbers) < 2**63:
            numpy.add.at(totals, groups.ids, numbers)
            return pyarrow.array(totals, mask=is_empty)
    elif types.is_float64(column.type):
        if terms := _terms(column.to_numpy(), groups):
            offsets = numpy.arange(groups.total + 1, dtype=numpy.int32) * len(terms)
            mask = None if is_empty is None else pyarrow.array(is_empty)
            return pyarrow.ListArray.from_arrays(offsets, numpy.stack(terms, 1).ravel(), mask=mask)
    elif types.is_decimal(column.type):
        is_short = column.type.bit_width == 128
        widest = (pyarrow.decimal128, 38) if is_short else (pyarrow.decimal256, 76)
        largest = max(each.copy_abs() for each in compute.min_max(column).as_py().values())
        if largest.adjusted() + 1 + column.type.scale + len(str(len(column))) <= widest[1]:
            return in_arrow("sum", column.cast(widest[0](widest[1], column.type.scale)), groups)
    return None


def _terms(floats: Numbers, groups: Groups) -> list[Numbers]:
    """Each pass cuts off the leading bits of all, so few of them that their sums cannot round."""
    terms, spare_bits = [], len(floats).bit_length() + 1
    if not (is_finite := numpy.isfinite(floats)).all():
        with numpy.errstate(all="ignore"):
            terms.append(
                numpy.bincount(groups.ids, numpy.where(is_finite, 0, floats), groups.total)
            )
        floats = numpy.where(is_finite, floats, 0)
    while (largest := max(floats.max(), -floats.min())) or not terms:
        if largest > _LARGEST_SPLIT:
            return []
        shift = math.ldexp(1, math.frexp(largest)[1] + spare_bits)
        leading = floats + shift
        leading -= shift
        terms.append(numpy.bincount(groups.ids, leading, groups.total))
        floats = floats - leading
    return terms


def _plain_sum(values: list[Any], are_sums: bool) -> Any:
    if not values:
        return None
    if are_sums:
        values = [term for each in values for term in (each if type(each) is list else [each])]
    kinds = set(map(type, values))
    if kinds == {int}:
        return sum(values)
    if any(issubclass(kind, numpy.number | numpy.bool_) for kind in kinds):  # which would wrap
        values = [each.item() if isinstance(each, numpy.generic) else each for each in values]
    if all(isinstance(each, Number) for each in values):
        terms = partial_sums(values)
        return terms if float in map(type, terms) else terms[0]
    for each in values:
        if isinstance(each, str | bytes):
            raise JobError(
                f"{each!r:.60} is text, which has no sum; give its column a type where it is read, "
                'as in types={"price": float}'
            )
        if isinstance(each, list | tuple):
            raise JobError(f"{each!r:.60} has no sum; make it a numpy array, or use a Fold")
    return functools.reduce(operator.add, values)


def rounded(totals: Column) -> Column:
    if is_arrow(totals):
        if not types.is_list(totals.type):
            return totals
        return pyarrow.array([terms and math.fsum(terms) for terms in totals.to_pylist()], "double")
    add_up = Sum().reduce
    return packed([add_up(None, iter(each)) if type(each) is list else each for each in totals])
