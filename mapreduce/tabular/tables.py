"""Between elements and whole Arrow tables, in which each column has one type."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow
from pyarrow import types

from ...transport.errors import JobError
from ..api.steps import HIDDEN
from .columns import ARROW_ERRORS, Column, is_arrow, normalised, packed
from .inference import inferred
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
    try:
        return inferred(column)
    except ARROW_ERRORS as error:
        raise _has_no_type(name, error) from None


def _has_no_type(name: str, problem: object) -> JobError:
    return JobError(f"the column {name!r} fits no type of a table ({problem}); convert it first")


def _common_type(name: str, kinds: Iterable[Any]) -> Any:
    kinds = set(kinds) - {pyarrow.null()} or {pyarrow.null()}
    if len(kinds) == 1:
        return kinds.pop()
    if all(types.is_list(kind) or types.is_large_list(kind) for kind in kinds):
        return pyarrow.list_(_common_type(name, (kind.value_type for kind in kinds)))
    if all(map(types.is_struct, kinds)):
        fields: dict[str, list[Any]] = {}
        for field in itertools.chain.from_iterable(sorted(kinds, key=str)):
            fields.setdefault(field.name, []).append(field.type)
        return pyarrow.struct({own: _common_type(name, each) for own, each in fields.items()})
    if (
        all(types.is_timestamp(kind) and kind.tz for kind in kinds)
        and len({k.tz for k in kinds}) > 1
    ):
        kinds = {pyarrow.timestamp(kind.unit, "UTC") for kind in kinds}
    if any(map(types.is_decimal, kinds)):
        kinds = {pyarrow.decimal128(19, 0) if types.is_int64(kind) else kind for kind in kinds}
    families = {
        "number" if k in ("int64", "double") else types.is_decimal(k) or k.id for k in kinds
    }
    try:
        if len(families) == 1 and not any(map(types.is_nested, kinds)):
            schemas = [pyarrow.schema({name: kind}) for kind in kinds]
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except pyarrow.ArrowException:
        pass
    raise _has_no_type(name, f"it mixes {' and '.join(sorted(map(str, kinds)))}")


def schema_of(batches: Iterable[RowBatch], names: Sequence[str]) -> Any:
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


def to_pandas(table: Any) -> Any:
    """Integers with gaps stay integers."""
    import pandas

    frame = table.to_pandas()
    for name, column in zip(table.schema.names, table.columns, strict=True):
        if types.is_int64(column.type) and column.null_count:
            frame[name] = column.to_pandas(types_mapper=lambda _: pandas.Int64Dtype())
    return frame


def from_pandas(frame: Any) -> RowBatch:
    """What pandas takes for missing is None. An index counts only if it has a name."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique or not all(isinstance(name, str) for name in frame.columns):
        raise JobError("a DataFrame's columns need distinct names, which are strings")
    columns = {}
    for name, series in frame.items():
        # Arrow would make floats of 1 and 2.5, and bare numbers of periods.
        if series.dtype == object or str(series.dtype).startswith(("period", "interval")):
            columns[name] = packed(series.astype(object).where(series.notna(), None).tolist())
        else:
            columns[name] = normalised(pyarrow.array(series, from_pandas=True))
    return RowBatch(columns, len(frame))
