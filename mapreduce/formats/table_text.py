"""Rows as text that other programs read with the right types: CSV, TSV and JSON Lines."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import msgspec
import pyarrow
from pyarrow import types

from ...transport.encoding.arrays import offsets_and_bytes
from ...transport.errors import JobError
from ..tabular.columns import Column, compute, is_arrow, is_plain_dates, packed, to_list
from ..tabular.row_batch import RowBatch
from ..tabular.tables import in_columns
from .rendering import csv_field, jsonable

DELIMITERS = {"csv": ",", "tsv": "\t"}
_NEEDS_QUOTES = re.compile(r'[",;|\t\r\n]|^\s|\s$|^$')
_MAY_NEED_CARE = r"""[",;|\t\r\n=]|^[^\pL\pN]|[^!-~\pL]$|^$"""


def _cell(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, float):
        return json.dumps(value)  # which spells NaN and Infinity as most readers do
    if isinstance(value, bool):
        return "true" if value else "false"
    text = format(value, "f") if type(value) is Decimal else csv_field(value)
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def _cells(name: str, column: Column) -> Any:
    if is_arrow(column := packed(column)):
        kind = column.type
        if types.is_int64(kind) or types.is_boolean(kind) or is_plain_dates(column):
            return column.cast(pyarrow.string())
        is_text = types.is_string(kind)
        if (
            is_text
            and not compute.any(compute.match_substring_regex(column, _MAY_NEED_CARE)).as_py()
        ):
            return column
    try:
        return pyarrow.array(list(map(_cell, to_list(column, name))), pyarrow.string())
    except UnicodeEncodeError as error:
        raise _not_unicode(error) from None


def _not_unicode(error: UnicodeEncodeError) -> JobError:
    near = error.object[max(0, error.start - 20) : error.end + 20]
    return JobError(f"a table has no way to write {near!r}, which is not Unicode")


def as_cells(batch: RowBatch) -> RowBatch:
    columns = in_columns(batch).columns
    return RowBatch({name: _cells(name, each) for name, each in columns.items()}, len(batch))


def header_line(names: Sequence[str], form: str) -> bytes:
    return lines_of(RowBatch({name: _cells(name, [name]) for name in names}, 1), names, form)


def lines_of(cells: RowBatch, names: Sequence[str], form: str) -> bytes:
    if not names or not len(cells):
        return b""
    nothing = pyarrow.nulls(len(cells), pyarrow.string())
    empty = '""' if len(names) == 1 else ""  # an empty line would be no row
    columns = [cells.columns.get(name, nothing).fill_null(empty) for name in names]
    lines = compute.binary_join_element_wise(*columns, DELIMITERS[form])
    offsets, data = offsets_and_bytes(compute.binary_join_element_wise(lines, "", "\n"))
    return data[offsets[0] :].tobytes()


def _for_json(value: Any) -> Any:
    """Unlike `jsonable`, it leaves NaN and decimals numbers."""
    if type(value) is str or type(value) is int or value is None:
        return value
    if isinstance(value, float):
        return msgspec.Raw(json.dumps(value))
    if type(value) is Decimal:
        return msgspec.Raw(str(value)) if value.is_finite() else _for_json(float(value))
    if isinstance(value, Mapping) and all(type(name) is str for name in value):
        return {name: _for_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    return msgspec.Raw(json.dumps(jsonable(value), ensure_ascii=False))


def json_lines(elements: Iterable[Any]) -> bytes:
    try:
        return msgspec.json.Encoder().encode_lines(list(map(_for_json, elements)))
    except UnicodeEncodeError as error:
        raise _not_unicode(error) from None
