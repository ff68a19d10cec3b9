"""A stream's source, as batches."""

import functools
import itertools
from typing import Any

import numpy
from msgspec.structs import replace

from ....transport.encoding.arrays import from_numbers
from ...api.steps import Read
from ...formats.parsing import (
    InputRecords,
    batches_of,
    parquet_records,
    text_batches,
    value_or_error,
)
from ...formats.streams import OpenSplit, Text
from ...formats.tables import BadRecord
from ...tabular.packing import MAX_CHUNK_ROWS, from_chunk
from ...tabular.row_batch import RowBatch
from ..feeding import Piece
from ..task import Task
from .spool import Batches


def batches_in(task: Task, read: Read, piece: Piece) -> Batches:
    if isinstance(piece, OpenSplit):
        return _of_split(task, read, piece)
    if read.is_kept:
        return map(_of_kept, itertools.repeat(read), *piece)
    return iter([RowBatch.of(list(zip(*piece, strict=True)))])


def _of_kept(read: Read, key: tuple[int, int, int], chunk: bytes) -> RowBatch:
    batch, (_, partition, number) = from_chunk(chunk), key
    if not read.position:
        return batch
    first = ((partition << 24) + number) * MAX_CHUNK_ROWS
    return batch.adding({read.position: from_numbers(numpy.arange(first, first + len(batch)))})


def _of_split(task: Task, read: Read, opened: OpenSplit) -> Batches:
    split, columns = opened.split, read.columns
    may_skip = task.job.plan.job.settings.may_skip
    # Whether a record is skipped must not depend on which of its cells are read.
    checked = list(split.typing.types) if may_skip else []
    if split.format == "batch":
        yield from_chunk(opened.stream().read())
    elif split.parquet is not None and not checked:
        from ...formats import parquet

        for _, batch in parquet.batches_in(split, opened.fetch, columns, read.coded):
            opened.confirm()
            yield batch
    elif split.columns is not None:
        columns = split.columns if columns is None else columns
        batches = _of_table(task, opened, list(dict.fromkeys([*columns, *checked])))
        yield from (batch.only(columns) for batch in batches)
    else:
        for records in batches_of(opened, read.reader, may_skip):
            yield RowBatch.of(_values(task, records) if may_skip else records.values)


def _of_table(task: Task, opened: OpenSplit, columns: list[str]) -> Batches:
    from ...formats.csv_columns import plain_batches

    if opened.split.parquet is not None:
        in_rows = parquet_records(opened, columns, may_skip=True)
    else:
        types = {name: kind for name, kind in opened.split.typing.types.items() if name in columns}
        split = replace(opened.split, typing=replace(opened.split.typing, types=types))
        text = Text(split, opened.stream())
        yield from plain_batches(split, text, columns)
        in_rows = text_batches(split, text, may_skip=True)
    for records in in_rows:
        rows = _values(task, records)
        yield RowBatch({name: [row.get(name) for row in rows] for name in columns}, len(rows))


def _values(task: Task, records: InputRecords) -> list[Any]:
    """A bad record is skipped, or raises."""
    if BadRecord not in map(type, records.values):
        return records.values
    for key, value in zip(*records, strict=True):
        if type(value) is BadRecord:
            task.guard(key, ascii(key).encode(), functools.partial(value_or_error, value))
    return [value for value in records.values if type(value) is not BadRecord]
