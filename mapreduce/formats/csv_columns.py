"""CSV straight into columns, for as long as Arrow is sure to read it as `tables.py` would."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
import pyarrow
import pyarrow.csv

from ..tabular.columns import Column, compute, nulls, packed, take
from ..tabular.row_batch import RowBatch
from .cells import Cells
from .rows import NO_PADDING
from .split import Split, Table, Typing
from .streams import Text

_BLOCK_BYTES = 2 << 20
_QUOTE = ord('"')
_PLAIN_CELLS = {
    "int": (r"^(-?[0-9]{1,18})?$", pyarrow.int64()),
    "float": (r"^(-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?)?$", pyarrow.float64()),
}


def plain_batches(split: Split, text: Text, columns: Sequence[str]) -> Iterator[RowBatch]:
    """What is not plain, and all after it, is left in `text`."""
    table = split.table
    assert table is not None
    if split.is_own_output or table.padding != NO_PADDING or not text.is_utf8:
        return
    while table.delimiter.isascii() and (block := _next_block(text, table)):
        try:
            batch = _parsed(block[1], table, split.typing, columns)
        except (pyarrow.ArrowException, ValueError):  # the other way says where, and why
            batch = None
        if batch is None:
            text.put_back(*block)
            return
        yield batch


def _next_block(text: Text, table: Table) -> tuple[int, bytes] | None:
    passages, start, size, quotes = [], 0, 0, 0
    for offset, passage in text.passages():
        if passage := passage[max(0, table.data_start - offset) :]:
            start = start if passages else max(offset, table.data_start)
            passages.append(passage)
            size, quotes = size + len(passage), quotes + passage.count(b'"')
        if size >= _BLOCK_BYTES * (4 if table.has_quotes and quotes % 2 else 1):
            break
    return (start, b"".join(passages)) if passages else None


def _has_plain_quotes(data: bytes, delimiter: str) -> bool:
    """Each begins or ends a cell, or is doubled within one."""
    if b'"' not in data:
        return True
    marks = numpy.frombuffer(b"\n" + data + b"\n", numpy.uint8)
    at = numpy.flatnonzero(marks == _QUOTE)
    outside = numpy.concatenate([marks[at[::2] - 1], marks[at[1::2] + 1]])
    may_be_outside = numpy.isin(outside, list(f'{delimiter}"\r\n'.encode()))
    return len(at) % 2 == 0 and delimiter != "\t" and bool(may_be_outside.all())


def _read(data: bytes, table: Table, columns: Sequence[str]) -> Any:
    return pyarrow.csv.read_csv(
        pyarrow.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=table.header
        ),
        pyarrow.csv.ParseOptions(
            delimiter=table.delimiter, quote_char=table.has_quotes and '"', newlines_in_values=True
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(columns, pyarrow.string()), include_columns=columns
        ),
    )


def _may_have_odd_rows(cells: Any) -> bool:
    """Such as are blank, or are the header again."""
    checks = (
        lambda name: compute.equal(compute.utf8_trim_whitespace(cells[name]), ""),
        lambda name: compute.match_substring(cells[name], name),
    )
    for check in checks:
        is_odd = True
        for name in cells.schema.names:
            is_odd = compute.and_(is_odd, check(name))
            if not compute.any(is_odd).as_py():
                break
        else:
            return True
    return False


def _parsed(data: bytes, table: Table, typing: Typing, columns: Sequence[str]) -> RowBatch | None:
    if data.startswith(codecs.BOM_UTF8) or not (data.isascii() or data.decode()):
        return None
    if table.has_quotes and not _has_plain_quotes(data, table.delimiter):
        return None
    cells = _read(
        data, table, [name for name in columns if name in table.header] or table.header[:1]
    )
    if _may_have_odd_rows(cells) and _may_have_odd_rows(_read(data, table, table.header)):
        return None
    found = {
        name: _typed(name, cells[name].combine_chunks(), typing)
        if name in table.header
        else nulls(len(cells))
        for name in columns
    }
    return RowBatch(found, len(cells))


def _typed(name: str, cells: Any, typing: Typing) -> Column:
    if (kind := typing.types.get(name)) is None:
        return cells
    filled = compute.if_else(compute.equal(cells, ""), None, cells)
    if kind == "str":
        return filled
    if kind in _PLAIN_CELLS and (kind == "int" or typing.decimal == "."):
        pattern, arrow_type = _PLAIN_CELLS[kind]
        if compute.all(compute.match_substring_regex(cells, pattern)).as_py():
            return filled.cast(arrow_type)
    distinct, parser = cells.dictionary_encode(), Cells(typing)
    values = [parser.value(name, cell) for cell in distinct.dictionary.to_pylist()]
    return take(packed(values), distinct.indices.to_numpy())
