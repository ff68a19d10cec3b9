"""The lines and rows of CSV and TSV, and the spaces that people type around their cells."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from ...transport.encoding.entry import MAX_VALUE_BYTES
from .split import Padding
from .streams import Text

NO_PADDING = Padding()
PLAIN_QUOTES = "if quotes are plain text in this file, pass --no-quotes"


class Row(NamedTuple):
    start: int
    stop: int
    cells: list[str]
    is_quoted: bool  # its first cell, that is

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def lines_of(text: Text, start: int = 0) -> Iterator[tuple[int, int, str]]:
    for offset, passage in text.passages():
        for raw in passage.splitlines(keepends=True):
            if offset >= start:
                yield offset, offset + len(raw), text.decode(offset, raw)
            offset += len(raw)


def rows_of(
    text: Text,
    lines: Iterator[tuple[int, int, str]],
    delimiter: str,
    has_quotes: bool,
    padding: Padding = NO_PADDING,
) -> Iterator[Row]:
    span, raw = [0, 0], list[str]()
    is_padded = has_quotes and padding != NO_PADDING
    has_ended = False

    def noting_offsets() -> Iterator[str]:
        nonlocal has_ended
        for start, span[1], line in lines:
            if not raw:
                span[0] = start
            if is_padded and '" ' in line:
                line = _tightened(line, delimiter, padding, is_within_quotes=bool(raw))
            raw.append(line)
            yield line
        has_ended = True

    csv.field_size_limit(max(csv.field_size_limit(), MAX_VALUE_BYTES))
    quoting = csv.QUOTE_MINIMAL if has_quotes else csv.QUOTE_NONE
    try:
        for cells in csv.reader(
            noting_offsets(),
            delimiter=delimiter,
            quoting=quoting,
            skipinitialspace=padding.leading,
            strict=True,
        ):
            if padding.trailing:
                fields = fields_of("".join(raw), cells, has_quotes, padding.leading)
                cells = [
                    field.text if field.is_quoted else field.text.rstrip(" ") for field in fields
                ]
            yield Row(span[0], span[1], cells, raw[0].startswith('"'))
            raw.clear()
    except csv.Error as error:
        problem = f"this row's quotes do not pair up ({error})"
        is_spaced = re.search(rf'" +({re.escape(delimiter)}|[\r\n]|$)', "".join(raw))
        # A quote that is never closed runs to the end of the file, or to the limit of a cell.
        stopped_at_quote = not has_ended and sum(map(len, raw)) <= MAX_VALUE_BYTES
        if is_spaced and stopped_at_quote:
            problem = "spaces follow a closing quote in this row, so remove them"
        raise text.error(span[0], f"{problem}; {PLAIN_QUOTES}") from None


def _tightened(line: str, delimiter: str, padding: Padding, is_within_quotes: bool) -> str:
    """Without the spaces after its closing quotes, which `csv` refuses."""
    mark, opening = re.escape(delimiter), '"' * is_within_quotes
    # Where spaces before a quote are kept, `"a" , "b"` stays an error, or b would keep its quotes.
    indent, end = (" *", mark) if padding.leading else ("", f'{mark}(?! +")')
    quoted = rf'(?:^|{mark}){indent}"[^"]*(?:""[^"]*)*"?'
    return re.sub(rf"({quoted})(?: +(?={end}|[\r\n]|$))?", r"\1", opening + line)[len(opening) :]


class _Field(NamedTuple):
    text: str
    is_quoted: bool
    is_indented: bool
    ends_in_space: bool


def fields_of(raw: str, cells: list[str], has_quotes: bool, skips_spaces: bool) -> Iterator[_Field]:
    """How a row's cells were written, which `csv` does not tell."""
    at = 0
    for cell in cells:
        start = at
        while skips_spaces and raw.startswith(" ", at):
            at += 1
        is_quoted = has_quotes and raw.startswith('"', at)
        is_indented = at > start
        at += len(cell) + (cell.count('"') + 2 if is_quoted else 0)
        while is_quoted and raw.startswith(" ", at):
            at += 1
        ends_in_space = raw[at - 1] == " " if is_quoted else cell.endswith(" ")
        yield _Field(cell, is_quoted, is_indented, ends_in_space)
        at += 1


def padding_of(rows: list[list[_Field]]) -> Padding:
    """A space at every delimiter is a manner of typing, where one alone may be a slip."""
    after = [field for fields in rows for field in fields[1:] if field.text]
    leading = bool(after) and (
        all(field.is_indented for field in after)
        or any(field.is_indented and field.is_quoted for field in after)
    )
    inner = [field for fields in rows for field in fields[:-1]]
    before = [field.ends_in_space for field in inner if field.ends_in_space or not field.is_quoted]
    # Columns that are lined up have no space after their longest value.
    return Padding(leading, any(before) and (leading or all(before)))
