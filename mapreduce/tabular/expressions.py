"""pyarrow's expressions: what they refer to, and their values for rows in either form."""

import contextlib
import itertools
import re
from typing import Any

import numpy
import pyarrow
from pyarrow import acero, types

from ...transport.errors import JobError
from ..api.steps import Expression
from . import columns as one
from .columns import ARROW_ERRORS, Column, is_arrow, nulls, packed, to_list
from .row_batch import RowBatch

_TOKEN = re.compile(r"(?ms)^(call|end|literal|options|field_ref|nested_field_ref): '(.*?)'$")
_WRAPPING = {"add", "subtract", "multiply", "negate", "abs", "power", "shift_left"}
_TYPES_FOR_NONE = pyarrow.int64(), pyarrow.string(), pyarrow.timestamp("us"), pyarrow.bool_()


def described(expression: Any) -> Expression:
    """It has no public way in, but its pickle lists its parts in a schema's metadata."""
    try:
        schema = pyarrow.ipc.open_file(expression.__reduce__()[1][0]).schema
    except pyarrow.ArrowException as error:
        raise JobError(
            f"the expression {expression} cannot travel; name its columns: {error}"
        ) from None
    listing = schema.to_string(truncate_metadata=False).partition("-- schema metadata --")[2]
    columns, calls, nested, inner = [], [], 0, 0
    for kind, text in _TOKEN.findall(listing):
        if kind == "nested_field_ref":
            nested = int(text) - 1
        elif kind == "field_ref" and inner:
            inner -= 1  # a field within a struct
        elif kind == "field_ref":
            columns.append(text)
            nested, inner = 0, nested
        elif kind == "call" and text in _WRAPPING:
            calls.append(text)
    return Expression(expression, list(dict.fromkeys(columns)), next(iter(calls), ""))


def evaluated(expression: Expression, batch: RowBatch) -> Column:
    """A row's value does not depend on which others are in its batch."""
    columns = {name: packed(batch.column(name)) for name in expression.columns}
    mixed = [each for each in columns.values() if not is_arrow(each)]
    if not mixed:
        return _project(expression, columns, len(batch))
    rows_by_types: dict[tuple[type, ...], list[int]] = {}
    for row, kinds in enumerate(zip(*(map(type, each) for each in mixed), strict=True)):
        rows_by_types.setdefault(kinds, []).append(row)
    values: list[Any] = [None] * len(batch)
    for rows in rows_by_types.values():
        some = {
            name: _forced(name, one.take(each, numpy.array(rows))) for name, each in columns.items()
        }
        for row, value in zip(rows, to_list(_project(expression, some, len(rows))), strict=True):
            values[row] = value
    return packed(values)


def _forced(name: str, column: Column) -> Any:
    if is_arrow(column := packed(column)):
        return column
    try:
        if is_arrow(array := one.normalised(pyarrow.array(column))):
            return array
        problem = "it has integers past 63 bits"
    except ARROW_ERRORS as error:
        problem = f"{type(error).__name__}: {error}"
    raise JobError(f"an expression cannot take the column {name!r} ({problem}); use a function")


def _project(expression: Expression, columns: dict[str, Any], length: int) -> Column:
    kinds = [each.type for each in columns.values()]
    if (call := expression.wrapping_call) and any(map(types.is_integer, kinds)):
        raise JobError(f"pyarrow's {call} lets integers wrap; use {call}_checked, or an operator")
    try:
        return _in_acero(expression, columns, length)
    except pyarrow.ArrowException as error:
        for others in _in_other_types(columns, length):
            with contextlib.suppress(pyarrow.ArrowException):
                return _in_acero(expression, others, length)
        problem = f"the expression {expression.expression} fails: {error}"
        if pyarrow.string() in kinds and "no kernel" in problem:
            problem += '; to read a column as numbers or dates, pass as in types={"price": float}'
        raise JobError(problem) from None


def _in_other_types(columns: dict[str, Any], length: int) -> list[dict[str, Any]]:
    """Arrow lacks some functions of mere nulls, and products of decimals soon need 256 bits."""
    untyped = [name for name, each in columns.items() if types.is_null(each.type)]
    wide = {
        name: each.cast(pyarrow.decimal256(each.type.precision, each.type.scale))
        for name, each in columns.items()
        if types.is_decimal128(each.type)
    }
    guesses = itertools.islice(itertools.product(_TYPES_FOR_NONE, repeat=len(untyped)), 256)
    typed = (zip(untyped, guess, strict=True) for guess in guesses)
    others = [{name: pyarrow.nulls(length, kind) for name, kind in each} for each in typed]
    return [columns | wide | each for each in others if each or wide]


def _in_acero(expression: Expression, columns: dict[str, Any], length: int) -> Column:
    source = acero.TableSourceNodeOptions(pyarrow.table(columns or {"": nulls(length)}))
    steps = [
        ("table_source", source),
        ("project", acero.ProjectNodeOptions([expression.expression])),
    ]
    plan = acero.Declaration.from_sequence([acero.Declaration(*step) for step in steps])
    return one.normalised(plan.to_table(use_threads=False).column(0))


def truths(expression: Expression, batch: RowBatch) -> Any:
    """As in SQL, a row for which it is None does not pass."""
    values = packed(evaluated(expression, batch))
    if not is_arrow(values) or not (types.is_boolean(values.type) or types.is_null(values.type)):
        raise JobError(f"the filter {expression.expression} gives no True or False; compare it")
    return values.cast(pyarrow.bool_()).fill_null(False).to_numpy(zero_copy_only=False)
