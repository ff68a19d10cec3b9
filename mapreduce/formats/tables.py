"""CSV and TSV: finding the header and the separator, and reading rows as dicts."""

import contextlib
import itertools
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from ...transport.errors import InputError
from .rendering import unescaped_tsv, unmarked_csv
from .rows import NO_PADDING, PLAIN_QUOTES, Row, fields_of, lines_of, padding_of, rows_of
from .split import Padding, Table, TableHints
from .streams import Text

_DELIMITERS = ",;|\t"  # from the commonest within values to the rarest
_ROWS_TO_JUDGE_BY = 60
_MAX_TITLE_ROWS = 10
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.,]*([eE][-+]?\d+)?\s*")
_NOT_FINITE = re.compile(r"(?i)\s*[-+]?(nan|inf)\s*")
_COMMENT = re.compile(r"#+ |#\S+ \S|//")
# What a line says of its file, and a header hardly does: a word of origin, a version or a date.
_STAMP = re.compile(r"(?i)generat|export|creat|version|\bv\d|\b\d|[=:]")
_DIGITS = re.compile(r"\d"), re.compile(r"^\W*\d")  # anywhere, and in front


class BadRecord(NamedTuple):
    """In place of the value of a record that is malformed, but whose end is plain."""

    error: InputError


class _Reading(NamedTuple):
    """The top of a file, as one delimiter would have it."""

    delimiter: str
    titles: list[Row]
    header: Row
    data: list[Row]
    agreement: float  # the share of the data rows that are as wide as the header
    padding: Padding


def _top(lines: Iterator[tuple[int, int, str]]) -> list[tuple[int, int, str]]:
    """With the blank lines, which may be within quotes, but for those at the very top."""
    top, filled = [], 0
    for line in itertools.dropwhile(lambda line: not line[2].strip(), lines):
        top.append(line)
        filled += bool(line[2].strip())
        if filled >= _ROWS_TO_JUDGE_BY:
            break
    return top


def _try(
    text: Text, lines: list[tuple[int, int, str]], delimiter: str, hints: TableHints
) -> _Reading | None:
    """A file has spaces around its delimiters, as people type them, if its header has."""
    padding = NO_PADDING
    if delimiter not in " \t" and (top := _read_top(text, lines, delimiter, hints, Padding(True))):
        samples = []
        for row in [top.header] if hints.columns is None else [top.header, *top.data]:
            raw = "".join(line for start, _, line in lines if row.start <= start < row.stop)
            samples.append(list(fields_of(raw, row.cells, hints.quotes, skips_spaces=True)))
        padding = padding_of(samples)
    return _read_top(text, lines, delimiter, hints, padding)


def _read_top(
    text: Text,
    lines: list[tuple[int, int, str]],
    delimiter: str,
    hints: TableHints,
    padding: Padding,
) -> _Reading | None:
    rows: list[Row] = []
    with contextlib.suppress(InputError):  # the sample may end within a quoted field
        every_row = rows_of(text, iter(lines), delimiter, hints.quotes, padding)
        rows.extend(row for row in every_row if row.filled)
    is_placed = hints.skip_lines is not None or hints.columns is not None
    for index, row in enumerate(rows[: 1 if is_placed else _MAX_TITLE_ROWS + 1]):
        if row.filled > 1 or (len(row.cells) > 1 and (is_placed or not row.cells[0])):
            data = rows[index + 1 :]
            fits = [len(other.cells) == len(row.cells) for other in data]
            agreement = sum(fits) / len(fits) if fits else 0.5 * (not index)
            if agreement >= 0.5 or not index:
                return _Reading(delimiter, rows[:index], row, data, agreement, padding)
            return None
    return None


def find_table(text: Text, hints: TableHints, is_tsv: bool) -> Table | None:
    """None for a file with no rows at all."""
    lines = _top(itertools.islice(lines_of(text), hints.skip_lines, None))
    delimiter, padding = hints.delimiter, NO_PADDING
    if lines and (declared := re.fullmatch(r"sep=(.)\s*", lines[0][2])):  # as Excel writes it
        delimiter, lines = delimiter or declared[1], lines[1:]
    # A .tsv file without a single tab may have been saved as CSV.
    has_tabs = is_tsv and (hints.columns is not None or any("\t" in line[2] for line in lines))
    candidates = delimiter or ("\t" if has_tabs else _DELIMITERS)
    readings = [reading for each in candidates if (reading := _try(text, lines, each, hints))]
    if is_tsv and not has_tabs and not delimiter:  # or it is one column, of values with commas
        readings = [each for each in readings if not each.titles and each.agreement >= 0.5]
    if readings:
        best = _best(text, [each for each in readings if _fits(each, hints.columns)] or readings)
        if hints.skip_lines is None and hints.columns is None:
            _check_header(text, best, is_delimiter_known=len(candidates) == 1)
        delimiter, header, padding = best.delimiter, best.header, best.padding
    else:  # a single column
        delimiter = delimiter or ("\t" if is_tsv else ",")
        header = _lone_header(text, rows_of(text, iter(lines), delimiter, hints.quotes), hints)
    if header is None:
        return None
    if hints.columns is not None:
        return Table(delimiter, hints.columns, header.start, hints.quotes, padding)
    return Table(delimiter, _names(text, header), header.stop, hints.quotes, padding)


def _fits(reading: _Reading, columns: list[str] | None) -> bool:
    """Whether most rows have a cell for each of the names, and nothing more."""
    rows, width = [reading.header, *reading.data], len(columns or ())
    fits = [len(row.cells) >= width and not "".join(row.cells[width:]).strip() for row in rows]
    return 2 * sum(fits) > len(fits)


def _best(text: Text, readings: list[_Reading]) -> _Reading:
    best, *others = sorted(readings, key=lambda reading: (-reading.agreement, len(reading.titles)))
    for other in others:
        is_tie = (other.agreement, other.header.start) == (best.agreement, best.header.start)
        # Commas may fit by chance where a few faulty rows spoil the true delimiter's score.
        is_likelier = (
            _DELIMITERS.index(other.delimiter) > _DELIMITERS.index(best.delimiter)
            and other.agreement >= 0.5
            and other.header.start <= best.header.start
        )
        if is_tie or is_likelier:
            problem = f"the columns may be separated by {best.delimiter!r} or {other.delimiter!r}"
            raise text.error(best.header.start, f"{problem}; say which with --delimiter")
    return best


def _lone_header(text: Text, rows: Iterator[Row], hints: TableHints) -> Row | None:
    """With one column, only its looks or a gap below can tell a title from the header."""
    header = next((row for row in rows if row.filled or (hints.columns and row.is_quoted)), None)
    if header is None or hints.skip_lines is not None or hints.columns is not None:
        return header
    below: list[Row] = []
    with contextlib.suppress(InputError):
        below.extend(rows)
    filled = [row for row in below if row.filled]
    is_set_off = (
        len(filled) > 1 and header.stop < filled[0].start and filled[0].stop == filled[1].start
    )
    name = header.cells[0].strip()
    is_comment = name.startswith("# ") and not (filled and _has_measure(filled[0]))
    if filled and (is_comment or name.startswith("```") or (is_set_off and " " in name)):
        raise text.error(
            header.start,
            f"{name!r:.60} may be the header or a title; say how many lines stand above the header "
            "with --skip-lines",
        )
    return header


def _has_number(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.cells))


def _has_measure(row: Row) -> bool:
    return _has_number(row) or any(map(_NOT_FINITE.fullmatch, row.cells))


def _may_be_comment(reading: _Reading) -> bool:
    """`#OTU ID,taxonomy` is a row of names, where `#made by x, v1` is prose."""
    first, *rest = reading.header.cells
    is_names = (
        re.fullmatch(r"#\w+ [^\W\d]+", first)
        and not reading.padding.leading
        and not any(re.match(r"[\s\d]", cell) for cell in rest)
    )
    return not reading.header.is_quoted and bool(_COMMENT.match(first)) and not is_names


def _may_be_stamp(reading: _Reading) -> bool:
    """`#id,name` is a header, where `#generated,v1` may stand above one."""
    header, data = reading.header, reading.data
    if header.is_quoted or not re.match(r"#+[^#\s]", header.cells[0]) or not data:
        return False
    if _STAMP.search(header.cells[0]) and not re.search(r"\d", data[0].cells[0]):
        return True  # the row below may be a header with years in it
    if _has_measure(data[0]) or any(cell.strip()[:1].isdigit() for cell in data[0].cells):
        return False
    # A name stands out from a column of numbers, dates or codes.
    for name, *values in itertools.zip_longest(*(row.cells for row in data), fillvalue=""):
        filled = [value for value in values if value.strip()]
        for digit in _DIGITS if name.strip() else ():
            if not digit.search(name) and 2 * sum(map(bool, map(digit.search, filled))) > len(
                filled
            ):
                return True
    return any(map(_STAMP.search, header.cells))


def _check_header(text: Text, reading: _Reading, is_delimiter_known: bool) -> None:
    """A wrong guess would lose a row, so titles are passed over only where that is plain."""
    titles, header, data = reading.titles, reading.header, reading.data
    if titles:
        # One word right above may be the header of one column, whose values hold separators.
        is_one_word = len("".join(titles[-1].cells).split()) == 1
        is_plain = is_delimiter_known or reading.delimiter == ","
        is_title = is_plain or len(titles[-1].cells) > 1 or titles[-1].cells[0].startswith("# ")
        is_bare = is_one_word or not is_title
        rival = (
            titles[-1]
            if _has_number(header) or (is_bare and titles[-1].stop == header.start)
            else None
        )
    else:
        has_gap = "" in header.cells[1:-1]  # as merged cells leave one
        is_odd = has_gap or _has_number(header) or (bool(data) and data[0].start > header.stop)
        heads_numbers = (
            len(data) > 1 and not _has_number(data[0]) and all(map(_has_number, data[1:]))
        )
        rival = (
            data[0] if is_odd and heads_numbers and data[0].filled == len(data[0].cells) else None
        )
    # A header may itself be written as a comment, which is plain if numbers follow it.
    is_comment = _may_be_comment(reading)
    if is_comment and data and (not _has_measure(data[0]) or _COMMENT.match(data[0].cells[0])):
        rival = rival or data[0]
    if rival is None and _may_be_stamp(reading):
        rival = data[0]
    if rival is not None:
        first, second = (reading.delimiter.join(row.cells) for row in sorted([header, rival]))
        raise text.error(
            min(header.start, rival.start),
            f"the header may be {first!r:.60} or {second!r:.60}; say how many lines stand above it "
            "with --skip-lines, and name the --delimiter if there is one column only",
        )
    for title in titles:
        shown = "".join(title.cells).strip()
        print(f"{text.label}: taking {shown!r:.80} as a title above the header", file=sys.stderr)


def _names(text: Text, header: Row) -> list[str]:
    names = [cell.strip() for cell in header.cells]
    while not names[-1]:
        names.pop()
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        problem = f"the column {twice!r} twice" if twice else "several columns without a name"
        raise text.error(
            header.start, f"the header has {problem}; if it is none, pass --skip-lines"
        )
    return names


def _is_header(cells: list[str], header: list[str]) -> bool:
    """After a BOM or a space, quotes are read as text. One column may hold its own name."""

    def bare(cell: str) -> str:
        return cell.lstrip("\ufeff").replace('"', "").strip()

    is_same = all(bare(cell) == bare(name) for cell, name in zip(cells, header, strict=False))
    return is_same and (len(header) > 1 or cells[0].startswith("\ufeff"))


def records_of(text: Text, table: Table) -> Iterator[tuple[int, dict[str, str] | BadRecord]]:
    header, width, last_name = table.header, len(table.header), table.header[-1]
    lines = lines_of(text, table.data_start)
    for start, _, cells, is_quoted in rows_of(
        text, lines, table.delimiter, table.has_quotes, table.padding
    ):
        joined = "".join(cells)
        # Quotes are the one way to tell a single column's empty value from an empty line.
        if not joined.strip() and not (is_quoted and width == len(cells) == 1):
            continue
        if table.delimiter == "\t" and "\t" in joined and "\n" in joined:
            raise text.error(start, f"a quoted field here swallows whole rows; {PLAIN_QUOTES}")
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            error = text.error(
                start,
                f"the row {table.delimiter.join(cells)!r:.80} has {len(cells)} fields, but the "
                f"header {table.delimiter.join(header)!r:.80} has {width}",
            )
            if "\n" in joined or "\r" in joined:  # a stray quote may have taken good rows in
                raise error
            yield start, BadRecord(error)
        elif last_name in cells[width - 1] and _is_header(cells, header):
            yield (
                start,
                BadRecord(text.error(start, "the header comes again; were two files joined?")),
            )
        else:
            yield start, dict(zip(header, cells, strict=False))


def own_records_of(text: Text, table: Table) -> Iterator[tuple[int, dict[str, str] | BadRecord]]:
    """Of a job's output, where every line is a row, however blank."""
    width = max(2, len(table.header))
    plain = unmarked_csv if table.has_quotes else unescaped_tsv
    for start, _, cells, _ in rows_of(
        text, lines_of(text, table.data_start), table.delimiter, table.has_quotes
    ):
        if any(cells[len(table.header) :]) or len(cells) > width:
            problem = f"a job wrote this row, which has more fields than {', '.join(table.header)}"
            yield start, BadRecord(text.error(start, problem))
        else:
            yield start, dict(zip(table.header, map(plain, cells + [""] * width), strict=False))
