"""Between elements and whole Arrow tables, in which each column has one type."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import pyarrow
from pyarrow import types

from ...transport.errors import JobError
from ..api.steps import HIDDEN
from .columns import ARROW_ERRORS, Column, is_arrow, normalised, packed
from .row_batch import RowBatch


def as_row(element: Any) -> dict[Any, Any]:
    if isinstance(element, dict):
        return element
    if isinstance(element, tuple) and len(element) == 2:
        return {"key": element[0], "value": element[1]}
    return {"value": element}


def in_columns(batch: RowBatch) -> RowBatch:
    """With the columns of all its rows."""
    if not batch.has_objects:
        return batch.without_hidden()
    rows = list(map(as_row, batch.elements()))
    names = dict.fromkeys(name for row in rows for name in row)
    for name in names:
        if not isinstance(name, str) or name.startswith(HIDDEN):
            raise JobError(f"a table's columns need names, and {name!r:.80} is none")
    return RowBatch({name: [row.get(name) for row in rows] for name in names}, len(rows))


def as_arrays(batch: RowBatch) -> RowBatch:
    columns = in_columns(batch).columns
    return RowBatch({name: _array(name, each) for name, each in columns.items()}, len(batch))


def _array(name: str, column: Column) -> Any:
    if is_arrow(column := packed(column)):
        return column
    kinds = {type(each) for each in column if each is not None}
    try:
        if kinds <= {int, Decimal}:  # past 64 bits
            return pyarrow.array([each if each is None else Decimal(each) for each in column])
        if len(kinds) == 1 or kinds == {int, float} or all(k.__module__ == "numpy" for k in kinds):
            return pyarrow.array(column)
        problem = f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}"
    except ARROW_ERRORS as error:
        problem = str(error)
    raise _has_no_type(name, problem)


def _has_no_type(name: str, problem: object) -> JobError:
    return JobError(f"the column {name!r} fits no type of a table ({problem}); convert it first")


def _common_type(name: str, kinds: Iterable[Any]) -> Any:
    kinds = set(kinds) - {pyarrow.null()} or {pyarrow.null()}
    if len(kinds) == 1:
        return kinds.pop()
    if any(map(types.is_decimal, kinds)):
        kinds = {pyarrow.decimal128(19, 0) if types.is_int64(kind) else kind for kind in kinds}
    families = {
        "number" if k in ("int64", "double") else types.is_decimal(k) or k.id for k in kinds
    }
    try:
        if len(families) == 1:
            schemas = [pyarrow.schema({name: kind}) for kind in kinds]
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except pyarrow.ArrowException:
        pass
    raise _has_no_type(name, f"it mixes {' and '.join(sorted(map(str, kinds)))}")


def schema_of(batches: Iterable[RowBatch], names: Sequence[str] = ()) -> Any:
    """For batches of arrays. It has at least these names."""
    kinds: dict[str, set[Any]] = {name: set() for name in names}
    of_empty: dict[str, Any] = {}  # which count only where there is nothing else
    for batch in batches:
        for name, column in batch.columns.items():
            if len(batch):
                kinds.setdefault(name, set()).add(column.type)
            else:
                of_empty[name] = column.type
    for name, kind in of_empty.items() if not any(kinds.values()) else ():
        kinds[name] = {kind}
    return pyarrow.schema({name: _common_type(name, each) for name, each in kinds.items()})


def as_table(batch: RowBatch, schema: Any) -> Any:
    arrays = []
    for name, kind in zip(schema.names, schema.types, strict=True):
        column = batch.columns.get(name) if len(batch) else None
        try:
            arrays.append(pyarrow.nulls(len(batch), kind) if column is None else column.cast(kind))
        except pyarrow.ArrowException as error:  # such as an integer that no float equals
            raise _has_no_type(name, error) from None
    return pyarrow.table(arrays, schema=schema)


def from_pandas(frame: Any) -> RowBatch:
    """What pandas takes for missing is None. An index counts only if it has a name."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique or not all(isinstance(name, str) for name in frame.columns):
        raise JobError("a DataFrame's columns need distinct names, which are strings")
    columns = {}
    for name, series in frame.items():
        if series.dtype == object:  # where Arrow would make floats of 1 and 2.5
            columns[name] = packed(series.where(series.notna(), None).tolist())
        else:
            columns[name] = normalised(pyarrow.array(series, from_pandas=True))
    return RowBatch(columns, len(frame))
