"""`FileInput`: files in place of a cache, and their cutting into splits."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, cast

from msgspec.structs import replace

from ...transport.errors import ConfigError, InputError
from ..api.functions import several_keys
from ..api.naming import no_such_column
from ..api.steps import Expression
from .cells import typing_of
from .finding import find_sources
from .parsing import Reader, batches_of
from .places import Places
from .rendering import unmarked_csv
from .rows import lines_of, rows_of
from .sources import Source
from .split import FORMATS, Format, Split, Table, TableHints
from .streams import (
    PARQUET_HEAD,
    READ_BYTES,
    OpenSplit,
    can_be_cut,
    checked_encoding,
    compression_of,
    open_split,
    text_of,
)
from .tables import find_table

Splits = list[tuple[Split, Source]]

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_BY_SUFFIX |= {".parquet": "parquet", ".pq": "parquet"}
_USUAL_SPLITS, _MAX_SPLITS = 64, 8192
_LARGEST_USUAL_SPLIT = 4 << 20
_PARQUET_FACTOR = 4  # it is read so much more quickly than text
_PEEK_BYTES = 16 << 10
_STEADY_GROWTH = 128  # so that a huge file has not too many splits, each is this share of the past


class FileInput:
    """Patterns are matched, and pipes and URLs copied, once. Files are read anew by each run."""

    def __init__(
        self,
        patterns: Iterable[str | os.PathLike[str]],
        *,
        format: str | None = None,
        reader: Reader | None = None,
        encoding: str = "utf-8",
        split_size: int | None = None,
        shared: bool = False,
        delimiter: str | None = None,
        skip_lines: int | None = None,
        columns: Iterable[str] | None = None,
        quotes: bool = True,
        types: Mapping[str, Any] | None = None,
        decimal: str = ".",
        thousands: str = "",
        date_format: str | None = None,
    ) -> None:
        if format is not None and (reader is not None or format.lower() not in FORMATS):
            raise ConfigError(f"give a reader, or one format of: {', '.join(FORMATS)}")
        if split_size is not None and (not isinstance(split_size, int) or split_size < 1):
            raise ConfigError(f"a split size is a positive number of bytes, not {split_size!r}")
        if delimiter is not None and not re.fullmatch(r'[^"\r\n]', delimiter):
            raise ConfigError(f"a delimiter is one character, and no quote; not {delimiter!r}")
        self.reader = reader
        self._format = "reader" if reader else format and format.lower()
        self._encoding, self._split_size = checked_encoding(encoding), split_size
        names = None if columns is None else list(several_keys(columns, "columns"))
        if (names is not None and not 0 < len(set(names)) == len(names)) or (skip_lines or 0) < 0:
            raise ConfigError("columns must be distinct names, and skip_lines zero or more")
        if skip_lines and self._format in ("whole", "reader", "json", "parquet"):
            raise ConfigError(
                "skip_lines does not apply to a JSON array, to Parquet, or to a file that is read "
                "whole or by a reader"
            )
        self._hints = TableHints(
            delimiter=delimiter, skip_lines=skip_lines, columns=names, quotes=quotes
        )
        self._typing = typing_of(types, decimal, thousands, date_format)
        self._shared = shared
        self.sources = find_sources(patterns)

    def __str__(self) -> str:
        more = f" and {len(self.sources) - 1} more" * (len(self.sources) > 1)
        return f"{self.sources[0].label}{more}"

    def plan(self, is_steady: bool = False) -> Splits:
        return self.cut(self.pin(), is_steady=is_steady)

    def pin(self) -> Splits:
        """Each file as it is now, whole. A table that has not even a header is left out."""
        sources = [source.pinned() for source in self.sources]
        files = [(whole, source) for source in sources if (whole := self._whole(source))]
        if (columns := columns_of(files)) is not None:
            for name in self._typing.types.keys() - set(columns):
                raise InputError(f"types: {no_such_column(name, columns)}")
        return files

    def cut(
        self,
        files: Splits,
        columns: Sequence[str] | None = None,
        filters: Sequence[Expression] = (),
        is_steady: bool = False,
    ) -> Splits:
        """Parquet's row groups are left out if no row of theirs could pass all the filters.

        If `is_steady`, each cut depends only on what comes before it in its own file.
        """
        groups: dict[Source, list[Split]] = {}
        if any(whole.parquet for whole, _ in files):
            from . import parquet

            groups = {
                s: parquet.row_group_splits(w, columns, filters) for w, s in files if w.parquet
            }
        total = sum(each.size for whole, source in files for each in groups.get(source, [whole]))
        splits = []
        for whole, source in files:
            step = functools.partial(self._step, whole, None if is_steady else total)
            parts = _merged(groups[source], step) if whole.parquet else _parts(whole, source, step)
            splits += [(split, source) for split in parts]
        return splits

    def _step(self, whole: Split, total: int | None, offset: int) -> int:
        """The size of a split that begins at this offset."""
        factor = _PARQUET_FACTOR if whole.parquet else 1
        if total is None:
            return max(self._split_size or _LARGEST_USUAL_SPLIT * factor, offset // _STEADY_GROWTH)
        usual = min(max(total // _USUAL_SPLITS, READ_BYTES // 4), _LARGEST_USUAL_SPLIT)
        return max(self._split_size or usual * factor, total // _MAX_SPLITS)

    def records(self, plan: Splits) -> Iterator[tuple[Any, Any]]:
        """Read here, in order. Call `check_unchanged` after the last."""
        for split, source in plan:
            try:
                for keys, values in batches_of(OpenSplit(split, source.read), self.reader):
                    yield from zip(keys, values, strict=True)
            except InputError as error:
                raise Places(plan).located(error) from error.__cause__

    def streams(self) -> Iterator[tuple[Source, IO[bytes]]]:
        """Each file's bytes, unpacked."""
        for source in map(Source.pinned, self.sources):
            label, (compression, _) = os.fsencode(source.label), _compression_of(source)
            whole = Split(label, b"", 0, source.size, "whole", self._encoding, compression)
            yield source, open_split(whole, source.read, READ_BYTES)

    def all_begin_with(self, magic: bytes) -> bool:
        """Unless a format was named."""
        return not self._format and all(s.read(len(magic)) == magic for _, s in self.streams())

    @property
    def has_rows(self) -> bool:
        """Whether any file gives parsed rows, and not text."""
        names = (compression_of(source.name.lower(), b"")[1] for source in self.sources)
        return any(self._format_of(name) in _BY_SUFFIX.values() for name in names)

    def _format_of(self, name: str) -> Format:
        # Any file may have lines to skip, but only a table has use for the other hints.
        is_table = replace(self._hints, skip_lines=None) != TableHints()
        is_table |= bool(self._typing.types) and not name.endswith(".json")
        guess = _BY_SUFFIX.get(os.path.splitext(name)[1], "csv" if is_table else "text")
        return cast(Format, self._format or guess)

    def _whole(self, source: Source) -> Split | None:
        (compression, name), size = _compression_of(source), source.size
        paths = os.fsencode(source.label), os.fsencode(source.path)
        whole = Split(*paths, 0, size, self._format_of(name), self._encoding, compression)
        whole.is_shared, whole.typing = self._shared and bool(source.path), self._typing
        if not self._format:
            whole.format = _by_content(whole, source, name)
        form, is_own = whole.format, source.origin.startswith("own")
        if form == "parquet":
            from .parquet import part_of

            whole.compression, whole.parquet = "", part_of(source)
        elif is_own and name.endswith(f".{form}") and form in ("csv", "tsv"):
            whole.is_own_output, whole.encoding = True, "utf-8"
            whole.table = self._own_table(whole, source)
        elif form in ("csv", "tsv"):
            if self._hints.columns is None and source.origin == "unmarked":
                problem = f"{source.label} is a job's output, which has no header"
                raise InputError(f"{problem}; write it as jsonl, or pass --columns key,value")
            top = text_of(whole, source.read)
            whole.table = find_table(top, self._hints, form == "tsv")
        elif self._typing.types and form not in ("json", "jsonl"):
            raise InputError(f"types are for columns, and {source.label} has none; name its format")
        else:
            whole.skipped_bytes = self._skipped(whole, source)
        return None if form in ("csv", "tsv") and whole.table is None else whole

    def _own_table(self, whole: Split, source: Source) -> Table | None:
        delimiter = "," if whole.format == "csv" else "\t"
        if source.origin == "own":
            columns = self._hints.columns or ["key", "value"]
            return Table(delimiter, columns, self._skipped(whole, source), whole.format == "csv")
        text = text_of(whole, source.read)
        header = next(rows_of(text, lines_of(text), delimiter, has_quotes=True), None)
        return header and Table(delimiter, list(map(unmarked_csv, header.cells)), header.stop)

    def _skipped(self, whole: Split, source: Source) -> int:
        """The offset after the lines that `skip_lines` leaves out."""
        if not self._hints.skip_lines:
            return 0
        lines = lines_of(text_of(whole, source.read))
        return max(
            (stop for _, stop, _ in itertools.islice(lines, self._hints.skip_lines)), default=0
        )


def columns_of(files: Splits) -> list[str] | None:
    """Those of all, if all are tables."""
    each_ones = [whole.columns for whole, _ in files]
    if not files or None in each_ones:
        return None
    return list(dict.fromkeys(name for columns in each_ones for name in columns or ()))


def _by_content(whole: Split, source: Source, name: str) -> Format:
    is_marked = source.read(0, len(PARQUET_HEAD)) == PARQUET_HEAD
    if is_marked and (source.origin != "own" or whole.format == "parquet"):
        return "parquet"
    if whole.format == "text" and name.endswith(".json"):
        text = text_of(whole, source.read)
        first = next(filter(None, map(str.strip, text.characters())), "")
        return "json" if first.startswith("[") else "text"
    return whole.format


def _merged(splits: list[Split], step: Callable[[int], int]) -> Iterator[Split]:
    """Neighbouring row groups, until they have so many bytes."""
    held: Split | None = None
    for split in splits:
        if held is not None:
            assert held.parquet is not None and split.parquet is not None
            groups = held.parquet.row_groups + split.parquet.row_groups
            size = held.size + split.size
            start, stop = min(held.start, split.start), max(held.stop, split.stop)
            part = replace(held.parquet, row_groups=groups, size=size)
            split = replace(held, start=start, stop=stop, parquet=part)
        held = split if split.size < step(split.start) else None
        if held is None:
            yield split
    if held is not None:
        yield held


def _parts(whole: Split, source: Source, step: Callable[[int], int]) -> Iterator[Split]:
    is_one = whole.format in ("whole", "reader", "json")
    if whole.compression or is_one or not can_be_cut(whole.encoding):
        yield whole
        return
    start, size = whole.table.data_start if whole.table else whole.skipped_bytes, whole.stop
    while start < size:
        stop = _line_end(source, start + step(start) - 1, size)
        if whole.table and stop < size:
            stop = _row_end(replace(whole, start=start), source, stop)
        yield replace(whole, start=start, stop=stop)
        start = stop


def read_records(*paths: str | os.PathLike[str], **options: Any) -> Iterator[tuple[Any, Any]]:
    """The keys and values that a job over these files would get. For side files, say."""
    files = FileInput(paths, **options)
    plan = files.plan()

    def records() -> Iterator[tuple[Any, Any]]:
        yield from files.records(plan)
        check_unchanged(plan)

    return records()


def check_unchanged(plan: Splits) -> None:
    for source in dict.fromkeys(source for _, source in plan):
        source.check_unchanged()


def _compression_of(source: Source) -> tuple[str, str]:
    # A job's output may begin with any key, so only its name can tell.
    return compression_of(
        source.name.lower(), b"" if source.origin.startswith("own") else source.read(0, 16)
    )


def _line_end(source: Source, offset: int, size: int) -> int:
    while offset < size and (data := source.read(offset, _PEEK_BYTES)):
        if (at := data.find(b"\n")) >= 0:
            return min(offset + at + 1, size)
        offset += len(data)
    return size


def _row_end(rest: Split, source: Source, line_end: int) -> int:
    """Only parsing from a known start can tell whether a line end is within quotes."""
    assert rest.table is not None
    offsets = range(rest.start, line_end, READ_BYTES)
    if not any(b'"' in source.read(at, min(READ_BYTES, line_end - at)) for at in offsets):
        return line_end
    text = text_of(rest, source.read)
    table = rest.table
    rows = rows_of(text, lines_of(text), table.delimiter, table.has_quotes, table.padding)
    return next((row.stop for row in rows if row.stop >= line_end), rest.stop)
