"""One column: an Arrow array, or a list of any objects."""

import contextlib
import datetime
from collections.abc import Sequence
from decimal import Decimal
from types import NoneType
from typing import Any

import numpy
import pyarrow
import pyarrow.compute
from pyarrow import types

from ...transport.encoding.arrays import Numbers, from_numbers
from ...transport.encoding.values import dump_value
from ...transport.errors import JobError

Column = Any
compute: Any = pyarrow.compute  # whose functions are made as it is imported

ARROW_ERRORS = pyarrow.ArrowException, OverflowError, UnicodeEncodeError, TypeError, ValueError
_EXACT_TYPES = {
    int: pyarrow.int64(),
    float: pyarrow.float64(),
    str: pyarrow.string(),
    bytes: pyarrow.binary(),
    bool: pyarrow.bool_(),
    datetime.date: pyarrow.date32(),
    datetime.datetime: pyarrow.timestamp("us"),
    datetime.timedelta: pyarrow.duration("us"),
    NoneType: pyarrow.null(),
}
_NUMBERS = pyarrow.int64(), pyarrow.float64()
_DAYS = range(-719_162, 2_932_897)  # since 1970, that Python has a date for
_SAMPLED = 8
_BYTES_PER_OBJECT, _BYTES_PER_PICKLED_BYTE = 64, 3


def is_arrow(column: Column) -> bool:
    return type(column) is not list


def is_plain_dates(column: Column) -> bool:
    """Python has each of them."""
    if not types.is_date32(column.type):
        return False
    ends = compute.min_max(column.view(pyarrow.int32())).as_py().values()
    return all(day is None or day in _DAYS for day in ends)


def to_list(column: Column, name: str = "") -> list[Any]:
    if not is_arrow(column):
        return column
    if not column.null_count and is_plain_dates(column):
        days = column.view(pyarrow.int32()).to_numpy()
        return days.astype("datetime64[D]").tolist()  # many times as quick
    try:
        if column.type == pyarrow.time64("ns"):
            column = column.cast(pyarrow.time64("us"))  # or raises, if that would lose any
        return column.to_pylist()
    except (OverflowError, ValueError) as error:
        which = f"the column {name!r}" if name else "a column"
        raise JobError(
            f"{which} has a {column.type} that Python has no value for: {error}"
        ) from None


def instant_of(value: Any) -> Any:
    """Within one zone Python goes by the clock, which may run through an hour twice."""
    is_aware = isinstance(value, datetime.datetime) and value.tzinfo is not None
    return value.astimezone(datetime.UTC) if is_aware else value


def packed(column: Column) -> Column:
    """In Arrow, if every value would come back as it is."""
    if is_arrow(column):
        return column
    kinds = set(map(type, column)) - {NoneType} or {NoneType}
    kind = kinds.pop()
    if kinds or not (kind in _EXACT_TYPES or kind is Decimal):
        return column
    if kind is datetime.datetime and any(each and (each.tzinfo or each.fold) for each in column):
        return column
    if kind is Decimal:
        exponents = {each.as_tuple().exponent for each in column if each is not None}
        if len(exponents) > 1 or not isinstance(exponent := exponents.pop(), int) or exponent > 0:
            return column
    try:
        return pyarrow.array(column, _EXACT_TYPES.get(kind))
    except ARROW_ERRORS:  # a huge integer, or a lone surrogate
        return column


def _plain_type(kind: Any) -> Any:
    if types.is_integer(kind):
        return pyarrow.int64()
    if types.is_floating(kind):
        return pyarrow.float64()
    if types.is_large_string(kind) or types.is_string_view(kind):
        return pyarrow.string()
    if types.is_large_binary(kind) or types.is_binary_view(kind):
        return pyarrow.binary()
    if types.is_fixed_size_binary(kind):
        return pyarrow.binary()
    if types.is_date(kind):
        return pyarrow.date32()
    if types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    if types.is_time(kind):
        return pyarrow.time64("us")
    if types.is_duration(kind):
        return pyarrow.duration("us")
    if types.is_decimal(kind) and kind.bit_width < 128:
        return pyarrow.decimal128(kind.precision, kind.scale)
    return kind


def is_coded(column: Column) -> bool:
    return is_arrow(column) and types.is_dictionary(column.type)


def decoded(column: Column) -> Column:
    return column.dictionary_decode() if is_coded(column) else column


def normalised(array: Any) -> Column:
    """In the type that its values would have if they had come from Python."""
    if isinstance(array, pyarrow.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    array = decoded(array)
    if (kind := _plain_type(array.type)) != array.type:
        with contextlib.suppress(pyarrow.ArrowInvalid):
            return array.cast(kind)
    return array.to_pylist() if types.is_uint64(array.type) else array  # nanoseconds stay so


def nulls(length: int) -> Column:
    return pyarrow.nulls(length)


def is_present(column: Column) -> Numbers:
    """Which values are not None."""
    if is_arrow(column):
        return column.is_valid().to_numpy(zero_copy_only=False)
    return numpy.fromiter((each is not None for each in column), bool, len(column))


def _is_plain_numbers(column: Column) -> bool:
    return is_arrow(column) and column.type in _NUMBERS and not column.null_count


def take(column: Column, indexes: Numbers) -> Column:
    if _is_plain_numbers(column):  # where numpy is quicker
        return from_numbers(column.to_numpy().take(indexes))
    if is_arrow(column):
        return column.take(from_numbers(indexes))
    return list(map(column.__getitem__, indexes.tolist()))


def concatenated(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    if all(map(is_arrow, columns)):
        kinds = {each.type for each in columns} - {pyarrow.null()} or {pyarrow.null()}
        if len(kinds) == 1:
            kind = kinds.pop()
            return pyarrow.concat_arrays(
                [each if each.type == kind else pyarrow.nulls(len(each), kind) for each in columns]
            )
    return [value for each in columns for value in to_list(each)]


def size_of(column: Column) -> int:
    """About the bytes of memory that it takes. Objects are judged by a few."""
    if is_arrow(column):
        return 8 * len(column) if column.type in _NUMBERS else column.nbytes
    if not column:
        return 0
    sample = column[:: -(-len(column) // _SAMPLED)]
    try:
        pickled_bytes = len(dump_value(sample))
    except TypeError:  # it need not be picklable until it travels
        pickled_bytes = 0
    return len(column) * (
        _BYTES_PER_OBJECT + _BYTES_PER_PICKLED_BYTE * pickled_bytes // len(sample)
    )
