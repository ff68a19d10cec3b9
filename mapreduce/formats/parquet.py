"""Parquet files: their footers, which row groups a filter leaves, and reading those."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import numpy
import pyarrow
import pyarrow.parquet
from msgspec.structs import replace

from ...transport.errors import GridError, InputError
from ..api.steps import Expression
from ..tabular.columns import ARROW_ERRORS, Column, compute, normalised, nulls, packed, to_list
from ..tabular.row_batch import RowBatch
from .cells import Cells
from .sources import Source
from .split import ParquetPart, Split
from .streams import FETCH_BYTES, Fetch

_MAGIC = b"PAR1"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_MAX_FOOTER_BYTES = 64 << 20
_PADDING_BYTES = 100  # that Arrow reads past a column of some old writers
_CODED_BYTES, _HEADER_BYTES = 2, 200  # for each value, and for a whole column
_BATCH_BYTES, _MAX_BATCH_ROWS = 8 << 20, 1 << 17


@contextlib.contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except GridError:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(f"{label} is a Parquet file that cannot be read: {error}") from None


def _metadata(footer: bytes) -> Any:
    return pyarrow.parquet.read_metadata(pyarrow.BufferReader(_MAGIC + footer))


def part_of(source: Source) -> ParquetPart:
    """With no row groups yet."""
    end = source.read(max(0, source.size - 8), 8)
    length = int.from_bytes(end[:4], "little") + 8
    if not end.endswith(_MAGIC) or length > min(source.size, _MAX_FOOTER_BYTES):
        raise InputError(f"{source.label} is no Parquet file, or is cut short or encrypted")
    footer = source.read(source.size - length, length)
    with _reading(source.label):
        metadata = _metadata(footer)
        schema = metadata.schema.to_arrow_schema()
    columns, ranges = schema.names, _range_index(schema, metadata.num_rows)
    if len(set(columns)) < len(columns):
        raise InputError(f"{source.label} has two columns of one name")
    folders = (re.fullmatch(r"(\w+)=(.*)", each) for each in source.name.split("/")[:-1])
    named = {
        each[1]: unquote(each[2]) for each in folders if each and each[1] not in [*columns, *ranges]
    }
    values = {name: None if value == _NO_VALUE else value for name, value in named.items()}
    return ParquetPart(footer, source.size, columns, values, ranges)


def _range_index(schema: Any, rows: int) -> dict[str, tuple[int, int]]:
    """If it has a name. A part of a partitioned table states the range of the whole."""
    with contextlib.suppress(ValueError, TypeError, LookupError):
        (index,) = schema.pandas_metadata["index_columns"]
        numbers = range(index["start"], index["stop"], index["step"])
        if (
            isinstance(index["name"], str)
            and index["name"] not in schema.names
            and len(numbers) == rows
        ):
            return {index["name"]: (numbers.start, numbers.step)}
    return {}


def _folder_values(split: Split) -> dict[str, Any]:
    assert split.parquet is not None
    values: dict[str, Any] = dict(split.parquet.folder_columns)
    for name in values.keys() & split.typing.types.keys():
        (values[name],) = _typed(split, name, [values[name]])
    return values


def _typed(split: Split, name: str, values: list[Any]) -> list[Any]:
    cells = Cells(split.typing)
    try:
        return [cells.value(name, each) for each in values]
    except ValueError as error:
        raise InputError(f"{os.fsdecode(split.label)}: {error}") from None


def _chunks(group: Any, columns: Sequence[str] | None) -> list[Any]:
    """Of those columns, or of all."""
    chunks = [group.column(number) for number in range(group.num_columns)]
    if columns is None:
        return chunks
    nested = tuple(f"{name}." for name in columns)
    return [c for c in chunks if (path := c.path_in_schema) in columns or path.startswith(nested)]


def _unpacked_bytes(group: Any, columns: Sequence[str] | None) -> int:
    sizes = (max(c.total_uncompressed_size, 8 * c.num_values) for c in _chunks(group, columns))
    return sum(sizes) or group.num_rows


def row_group_splits(
    whole: Split, columns: Sequence[str] | None, filters: Sequence[Expression]
) -> list[Split]:
    """One for each row group that may have rows which pass."""
    assert whole.parquet is not None
    metadata, splits = _metadata(whole.parquet.footer), []
    for number in _not_ruled_out(whole, metadata, filters):
        group = metadata.row_group(number)
        starts = [
            (min(c.data_page_offset, c.dictionary_page_offset or c.data_page_offset), c)
            for c in _chunks(group, None if columns is None else [*columns, *whole.typing.types])
        ]
        stop = max((at + c.total_compressed_size + _PADDING_BYTES for at, c in starts), default=0)
        part = replace(whole.parquet, row_groups=[number], size=_unpacked_bytes(group, columns))
        span = min((at for at, _ in starts), default=0), min(stop, whole.stop)
        splits.append(replace(whole, start=span[0], stop=span[1], parquet=part))
    return splits


def _not_ruled_out(whole: Split, metadata: Any, filters: Sequence[Expression]) -> list[int]:
    numbers = [n for n in range(metadata.num_row_groups) if metadata.row_group(n).num_rows]
    if not filters or not numbers:
        return numbers
    from pyarrow import dataset, fs

    named = {name for each in filters for name in each.columns}
    # Where a filter fails, or a folder's value is bad, reading will say why.
    with contextlib.suppress(InputError, *ARROW_ERRORS):
        constants = {name: pyarrow.scalar(value) for name, value in _folder_values(whole).items()}
        own = metadata.schema.to_arrow_schema()
        kinds = {name: value.type for name, value in constants.items()}
        for name in named & set(own.names) - whole.typing.types.keys():
            kinds[name] = normalised(pyarrow.array([], own.field(name).type)).type
        known = [_bounds(metadata.row_group(n), kinds, constants) for n in numbers]
        paths, form = list(map(str, numbers)), dataset.ParquetFileFormat()
        groups = dataset.FileSystemDataset.from_paths(
            paths, pyarrow.schema(kinds), form, fs.LocalFileSystem(), known
        )
        for each in filters:
            if kinds.keys() >= set(each.columns):
                left = {int(fragment.path) for fragment in groups.get_fragments(each.expression)}
                numbers = [number for number in numbers if number in left]
    return numbers


def _bounds(group: Any, kinds: dict[str, Any], constants: dict[str, Any]) -> Any:
    """What holds for all its rows. The statistics of floats leave NaN out, so they say nothing."""
    holds = compute.scalar(True)
    for name, value in constants.items():
        holds &= compute.field(name) == value if value.is_valid else compute.field(name).is_null()
    for chunk in _chunks(group, list(kinds)):
        kind, found = kinds.get(chunk.path_in_schema), chunk.statistics
        if kind is None or pyarrow.types.is_floating(kind) or not (found and found.has_min_max):
            continue
        column = compute.field(chunk.path_in_schema)
        least, most = (pyarrow.scalar(each, kind) for each in (found.min, found.max))
        for bound in (column >= least, column <= most):
            holds &= (
                bound if found.has_null_count and not found.null_count else bound | column.is_null()
            )
    return holds


class _File(io.RawIOBase):
    def __init__(self, split: Split, fetch: Fetch) -> None:
        assert split.parquet is not None
        self._fetch, self._size, self._at = fetch, split.parquet.file_size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        offsets = range(self._at, stop := min(self._at + size, self._size), FETCH_BYTES)
        data = b"".join(self._fetch(at, min(FETCH_BYTES, stop - at)) for at in offsets)
        self._at += len(data)
        return data


def batches_in(
    split: Split, fetch: Fetch, columns: Sequence[str] | None, coded: Sequence[str] = ()
) -> Iterator[tuple[int, RowBatch]]:
    """Each with the number of its first row. A column that the file lacks is None."""
    part, constants = split.parquet, _folder_values(split)
    assert part is not None
    names = (split.columns or []) if columns is None else columns
    own = [name for name in names if name in part.columns]
    with _reading(os.fsdecode(split.label)):
        metadata = _metadata(part.footer)
        coded = _worth_coding(split, metadata, coded) if coded else []
        file = pyarrow.parquet.ParquetFile(
            _File(split, fetch),
            metadata=metadata,
            read_dictionary=coded,
            buffer_size=FETCH_BYTES,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        counts = [metadata.row_group(number).num_rows for number in range(part.row_groups[-1] + 1)]
        for number in part.row_groups:
            first, size = sum(counts[:number]), _unpacked_bytes(metadata.row_group(number), own)
            length = max(1, min(_MAX_BATCH_ROWS, _BATCH_BYTES * counts[number] // size))
            for table in file.iter_batches(length, [number], own, use_threads=False):
                found = {
                    name: table[name] if name in coded else _column(split, table, name, constants)
                    for name in names
                }
                for name in part.ranges.keys() & found.keys():
                    start, step = part.ranges[name]
                    found[name] = pyarrow.array(
                        start + step * numpy.arange(first, first + len(table))
                    )
                yield first, RowBatch(found, len(table))
                first += len(table)


def _worth_coding(split: Split, metadata: Any, columns: Sequence[str]) -> list[str]:
    """Text with few distinct values, as its size shows."""
    assert split.parquet is not None
    schema, untyped = metadata.schema.to_arrow_schema(), set(columns) - split.typing.types.keys()
    return [
        chunk.path_in_schema
        for chunk in _chunks(metadata.row_group(split.parquet.row_groups[0]), columns)
        if chunk.path_in_schema in untyped
        and schema.field(chunk.path_in_schema).type == pyarrow.string()
        and chunk.total_uncompressed_size < _CODED_BYTES * chunk.num_values + _HEADER_BYTES
    ]


def _column(split: Split, table: Any, name: str, constants: dict[str, Any]) -> Column:
    if name in constants:
        return packed([constants[name]] * len(table))
    if name not in table.schema.names:
        return nulls(len(table))
    field = table.schema.field(name)
    extension = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if "pandas.period" in (extension, getattr(field.type, "extension_name", "")):
        raise InputError(
            f"{os.fsdecode(split.label)}: the column {name!r} holds pandas' periods, as bare "
            "numbers; select the other columns, or save it with to_timestamp()"
        )
    column = normalised(table.column(name))
    return packed(_typed(split, name, to_list(column))) if name in split.typing.types else column
