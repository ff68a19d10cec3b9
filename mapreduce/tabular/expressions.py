"""pyarrow's expressions: what they refer to, and their values for rows in either form."""

import contextlib
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import Any

import numpy
import pyarrow
from pyarrow import acero, types

from ...transport.errors import JobError
from ..api.steps import Expression
from . import columns as one
from .columns import ARROW_ERRORS, Column, is_arrow, nulls, packed, to_list
from .inference import inferred
from .row_batch import RowBatch

_TOKEN = re.compile(r"(?ms)^(call|end|literal|options|field_ref|nested_field_ref): '(.*?)'$")
_WRAPPING = {"add", "subtract", "multiply", "negate", "abs", "power", "shift_left"}
_MOST_GUESSES = 256
_deserialised = one.compute.scalar(0).__reduce__()[0]
_TYPES_FOR_NONE = pyarrow.int64(), pyarrow.string(), pyarrow.timestamp("us"), pyarrow.bool_()


def described(expression: Any) -> Expression:
    """It has no public way in, so this goes by its pickle."""
    try:
        schema = pyarrow.ipc.open_file(_serialised(expression)).schema
    except pyarrow.ArrowException as error:
        raise JobError(
            f"the expression {expression} cannot travel; name its columns: {error}"
        ) from None
    tokens = _tokens(schema)
    calls = [text for kind, text in tokens if kind == "call" and text in _WRAPPING]
    columns = dict.fromkeys(path[0] for path in _paths(tokens))
    return Expression(expression, list(columns), next(iter(calls), ""))


def _tokens(schema: Any) -> list[tuple[str, str]]:
    listing = schema.to_string(truncate_metadata=False).partition("-- schema metadata --")[2]
    return _TOKEN.findall(listing)


def _paths(tokens: list[tuple[str, str]]) -> Iterator[list[str]]:
    """A column's name, and those of any fields within it."""
    rest = iter(tokens)
    for kind, text in rest:
        if kind == "nested_field_ref":
            yield [name for _, name in itertools.islice(rest, int(text))]
        elif kind == "field_ref":
            yield [text]


def _empty_struct(paths: list[list[str]]) -> Any:
    """The type that has these fields, with only None in them."""
    names = dict.fromkeys(path[0] for path in paths if path)
    fields = {name: _empty_struct([p[1:] for p in paths if p[:1] == [name]]) for name in names}
    return pyarrow.struct(fields) if fields else pyarrow.null()


def _kind_of(value: Any) -> Any:
    return type(value), getattr(value, "tzinfo", None)


def evaluated(expression: Expression, batch: RowBatch) -> Column:
    """A row's value does not depend on which others are in its batch."""
    columns = {name: packed(batch.column(name)) for name in expression.columns}
    mixed = [each for each in columns.values() if not is_arrow(each)]
    if not mixed:
        return _project(expression, columns, len(batch))
    rows_by_types: dict[tuple[Any, ...], list[int]] = {}
    for row, kinds in enumerate(zip(*(map(_kind_of, each) for each in mixed), strict=True)):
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
        if int not in map(type, column) and is_arrow(array := one.normalised(inferred(column))):
            return array
        problem = "it has integers past 63 bits"
    except ARROW_ERRORS as error:
        problem = f"{type(error).__name__}: {error}"
    raise JobError(f"an expression cannot take the column {name!r} ({problem}); use a function")


def _project(expression: Expression, columns: dict[str, Any], length: int) -> Column:
    kinds = [each.type for each in columns.values()]
    if (call := expression.wrapping_call) and any(map(types.is_integer, kinds)):
        raise JobError(f"pyarrow's {call} lets integers wrap; use {call}_checked, or an operator")
    table = pyarrow.table(columns or {"": nulls(length)})
    try:
        fitting, schema = _bound(_serialised(expression.expression), table.schema)
        return _in_acero(fitting, table if schema == table.schema else table.cast(schema))
    except pyarrow.ArrowException as error:
        problem = f"the expression {expression.expression} fails: {error}"
        if pyarrow.string() in kinds and "no kernel" in problem:
            problem += '; to read a column as numbers or dates, pass as in types={"price": float}'
        raise JobError(problem) from None


def _serialised(expression: Any) -> bytes:
    """An Arrow file, with its literals in one row, and its parts in the schema's metadata."""
    return expression.__reduce__()[1][0].to_pybytes()


def _with_decimals(serialised: bytes, places: Collection[int] = ()) -> Any:
    """The expression, with the integer literals in those places as decimals."""
    file = pyarrow.ipc.open_file(serialised)
    schema, literals = file.schema, file.get_batch(0).columns
    for place in places:
        literals[place] = pyarrow.array([Decimal(literals[place][0].as_py())])
        schema = schema.set(place, pyarrow.field("", literals[place].type))
    sink = pyarrow.BufferOutputStream()
    with pyarrow.ipc.new_file(sink, schema) as writer:
        writer.write_batch(pyarrow.record_batch(literals, schema=schema))
    return _deserialised(sink.getvalue() if places else pyarrow.py_buffer(serialised))


@functools.lru_cache(64)
def _bound(serialised: bytes, schema: Any) -> tuple[Any, Any]:
    """The expression and the columns' types, in a form that Arrow takes.

    It lacks some functions of mere nulls, its products of decimals soon need 256 bits, and it
    refuses an integer literal beside a decimal.
    """

    def fits(places: Collection[int], each: Any) -> bool:
        with contextlib.suppress(pyarrow.ArrowException):
            _in_acero(_with_decimals(serialised, places), each.empty_table())
            return True
        return False

    literals = enumerate(pyarrow.ipc.open_file(serialised).get_batch(0).columns)
    integers = {n for n, each in literals if types.is_integer(each.type) and not each.null_count}
    named = _empty_struct(list(_paths(_tokens(pyarrow.ipc.open_file(serialised).schema))))
    for number, each in enumerate(schema):
        if types.is_null(each.type) and each.name:
            schema = schema.set(number, named.field(each.name))
    for each in _in_other_types(schema):
        if fits((), each):
            return _with_decimals(serialised), each
        if any(map(types.is_decimal, each.types)) and fits(places := integers, each):
            for place in integers:  # only those that must, as a quotient of integers is another
                places = places - {place} if fits(places - {place}, each) else places
            return _with_decimals(serialised, places), each
    return _with_decimals(serialised), schema


def _in_other_types(schema: Any) -> Iterator[Any]:
    """Its own come first."""
    for is_wide in (False, True):
        choices = []
        for kind in schema.types:
            if is_wide and types.is_decimal128(kind):
                kind = pyarrow.decimal256(kind.precision, kind.scale)
            choices.append([kind, *_TYPES_FOR_NONE] if types.is_null(kind) else [kind])
        for kinds in itertools.islice(itertools.product(*choices), _MOST_GUESSES):
            yield pyarrow.schema(zip(schema.names, kinds, strict=True))


def _in_acero(expression: Any, table: Any) -> Column:
    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([expression]), [source])
    return one.normalised(plan.to_table(use_threads=False).column(0))


def truths(expression: Expression, batch: RowBatch) -> Any:
    """As in SQL, a row for which it is None does not pass."""
    values = packed(evaluated(expression, batch))
    if not is_arrow(values) or not (types.is_boolean(values.type) or types.is_null(values.type)):
        raise JobError(f"the filter {expression.expression} gives no True or False; compare it")
    return values.cast(pyarrow.bool_()).fill_null(False).to_numpy(zero_copy_only=False)
