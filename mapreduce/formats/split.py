"""A split: a stretch of one file that begins and ends where records do."""

from typing import Literal, get_args

from msgspec import Struct

NamedFormat = Literal["text", "whole", "csv", "tsv", "jsonl", "json", "parquet"]  # by users
Format = NamedFormat | Literal["reader", "batch", "memo"]
FORMATS = get_args(NamedFormat)
# Whether the file is a part of a job's output: with gridnode's marker beside it, or without. That
# of a stream is a table, with a header.
Origin = Literal["", "own", "own table", "unmarked"]


class Padding(Struct, frozen=True):
    """Spaces that are no part of a value, unless they are within its quotes."""

    leading: bool = False
    trailing: bool = False


class Table(Struct):
    delimiter: str
    header: list[str]
    data_start: int  # the offset after the header
    has_quotes: bool = True
    padding: Padding = Padding()


class TableHints(Struct, kw_only=True):
    """What the user has said about a table, which then is not guessed."""

    delimiter: str | None = None
    skip_lines: int | None = None
    columns: list[str] | None = None  # for a file that has no header
    quotes: bool = True


class Typing(Struct, frozen=True):
    """How the text of cells becomes values."""

    types: dict[str, str] = {}  # by column, the name of each
    decimal: str = "."
    thousands: str = ""
    date_format: str = ""


class ParquetPart(Struct):
    footer: bytes
    file_size: int
    columns: list[str]  # the file's own
    folder_columns: dict[str, str | None]
    ranges: dict[str, tuple[int, int]] = {}  # pandas keeps such an index as its start and step
    row_groups: list[int] = []
    size: int = 0  # of the columns to be read, once they are unpacked


class Whereabouts(Struct):
    """Where a process of the caller's host may find a file, and how it knows it for the same."""

    path: bytes
    device: int
    inode: int
    changed_ns: int  # tells apart the clones of a virtual machine, which have all else in common
    start: int  # a temporary copy is a stretch of a larger file


class Place(Struct, frozen=True):
    """Of a record in a file."""

    label: bytes
    split_start: int
    key: int | None  # the number in its key, if that is known
    count: int = 0  # otherwise, how many records of the split come before it
    counts_malformed: bool = True


class MemoSummary(Struct):
    """A memo is what a stage made of one split in an earlier run. This is all but its output."""

    input_bytes: int
    counters: dict[str, int]
    skipped: list[tuple[str, str, Place | None]]  # each record's key, the reason, and its place
    packages: dict[str, str]  # as `Dependencies` gives them
    classes: list[bytes]  # the tokens by which the output names the job's classes
    sees_path: bool  # if not, it serves the same content under any name


class Split(Struct):
    label: bytes  # the path in keys and messages; as bytes, since a file's name may not be text
    path: bytes
    start: int
    stop: int
    format: Format
    encoding: str
    compression: str = ""
    table: Table | None = None
    skipped_bytes: int = 0  # the lines that `skip_lines` leaves out, if there is no header
    is_own_output: bool = False
    is_shared: bool = False  # the worker opens `path` itself
    parquet: ParquetPart | None = None
    typing: Typing = Typing()
    # In an incremental job:
    number: int = 0  # among all of the job's
    checksums: bytes | None = None  # of its blocks
    summary: MemoSummary | None = None  # if it is a memo, in place of a split

    @property
    def columns(self) -> list[str] | None:
        """If all of its records are known to have just these."""
        if self.parquet is not None:
            return [*self.parquet.ranges, *self.parquet.columns, *self.parquet.folder_columns]
        return self.table and self.table.header

    @property
    def unit(self) -> str:
        """What the number in a record's key counts, from zero."""
        return {"parquet": "row", "json": "item"}.get(self.format, "byte")

    @property
    def size(self) -> int:
        """About the bytes that its records take."""
        return self.parquet.size if self.parquet else self.stop - self.start
