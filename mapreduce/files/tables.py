"""CSV and TSV: finding the header and the separator, and reading rows as dicts."""

import contextlib
import csv
import itertools
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ...transport.errors import InputError
from ...transport.records import MAX_VALUE_BYTES
from .split import Table
from .streams import Text

_DELIMITERS = ",;\t|"
_ROWS_TO_JUDGE_BY = 60
_MAX_TITLE_ROWS = 10


class Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def lines_of(text: Text, start: int = 0) -> Iterator[tuple[int, int, str]]:
    for offset, block in text.blocks():
        for raw in block.splitlines(keepends=True):
            if offset >= start:
                yield offset, offset + len(raw), text.decode(offset, raw)
            offset += len(raw)


def rows_of(text: Text, lines: Iterator[tuple[int, int, str]], delimiter: str) -> Iterator[Row]:
    span = [-1, 0]

    def noting_offsets() -> Iterator[str]:
        for start, span[1], line in lines:
            if span[0] < 0:
                span[0] = start
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    try:
        for cells in csv.reader(noting_offsets(), delimiter=delimiter, strict=True):
            yield Row(span[0], span[1], cells)
            span[0] = -1
    except csv.Error as error:
        raise text.error(span[0], f"this row's quotes do not pair up ({error})") from None


class _Reading(NamedTuple):
    """The top of a file, as one delimiter would have it."""

    delimiter: str
    titles: list[Row]
    header: Row
    agreement: float  # the share of the following rows that are as wide as the header


def _try(text: Text, lines: list[tuple[int, int, str]], delimiter: str) -> _Reading | None:
    rows: list[Row] = []
    with contextlib.suppress(InputError):  # the sample may end within a quoted field
        rows.extend(row for row in rows_of(text, iter(lines), delimiter) if row.filled)
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        if row.filled > 1 or (len(row.cells) == 2 and not row.cells[0]):
            fits = [len(other.cells) == len(row.cells) for other in rows[index + 1 :]]
            agreement = sum(fits) / len(fits) if fits else 0.5 * (not index)
            if agreement >= 0.5 or not index:
                return _Reading(delimiter, rows[:index], row, agreement)
            return None
    return None


def find_table(text: Text, delimiter: str | None, is_tsv: bool) -> Table | None:
    """None for a file with no rows at all."""
    lines = list(
        itertools.islice((line for line in lines_of(text) if line[2].strip()), _ROWS_TO_JUDGE_BY)
    )
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0][2])):  # as Excel writes it
        delimiter, lines = delimiter or declared[1], lines[1:]
    candidates = delimiter or ("\t" if is_tsv else _DELIMITERS)
    readings = [reading for each in candidates if (reading := _try(text, lines, each))]
    readings.sort(key=lambda reading: (-reading.agreement, len(reading.titles)))
    if not readings:  # a single column
        header = next(
            (row for row in rows_of(text, iter(lines), candidates[0]) if row.filled), None
        )
        return header and _table(text, candidates[0], header)
    best = readings[0]
    rivals = [
        r
        for r in readings[1:]
        if (r.agreement, r.header.start) == (best.agreement, best.header.start)
    ]
    # Unquoted commas cannot be in a single column, but other separators can.
    hugs_title = best.titles and best.titles[-1].stop == best.header.start
    may_be_one_column = (
        hugs_title and best.delimiter != candidates[0] and len(best.titles[-1].cells) == 1
    )
    if rivals or may_be_one_column:
        other = rivals[0].delimiter if rivals else candidates[0]
        problem = f"the columns may be separated by {best.delimiter!r} or by {other!r}"
        raise text.error(best.header.start, f"{problem}; say which with --delimiter")
    for title in best.titles:
        shown = "".join(title.cells).strip()
        print(f"{text.label}: taking {shown!r:.80} as a title above the header", file=sys.stderr)
    return _table(text, best.delimiter, best.header)


def _table(text: Text, delimiter: str, header: Row) -> Table:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        problem = f"the column {twice!r} twice" if twice else "several columns without a name"
        raise text.error(header.start, f"the header has {problem}; is that row the header?")
    return Table(delimiter, names, header.stop)


def records_of(text: Text, table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    header, width = table.header, len(table.header)
    for start, _, cells in rows_of(text, lines_of(text, table.data_start), table.delimiter):
        if not "".join(cells).strip():
            continue
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            raise text.error(
                start,
                f"the row {table.delimiter.join(cells)!r:.80} has {len(cells)} fields, but the "
                f"header {table.delimiter.join(header)!r:.80} has {width}",
            )
        if cells == header and width > 1:
            raise text.error(start, "the header comes again; were two files joined?")
        yield start, dict(zip(header, cells, strict=False))
