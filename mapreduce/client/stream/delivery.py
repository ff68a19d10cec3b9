"""A stream's results, as its caller gets them. They count only once the whole job has succeeded."""

import itertools
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow

from ....transport.errors import JobError
from ....transport.host.folders import user_scratch, write_at
from ...formats.output import OutputFolder
from ...formats.rendering import TERMINAL, render, terminal_field
from ...formats.table_text import header_line, lines_of
from ...messages.caller import JobDone
from ...tabular.packing import from_chunk
from ...tabular.row_batch import RowBatch
from ...tabular.tables import as_table, in_columns, schema_of
from ..launch import Launch

_ROW_GROUP_BYTES = 32 << 20
_HELD_BYTES = 16 << 20

Part = list[bytes | tuple[int, int]]  # one task's chunks, or their offsets and lengths


class Results:
    """Past a few megabytes, they wait on disk."""

    def __init__(
        self, launch: Launch, columns: list[str] | None, folder: Path | None = None
    ) -> None:
        self.columns = columns  # if they were known beforehand
        self._folder, self._file, self._size = folder or user_scratch(), None, 0
        self.done: JobDone
        self.parts, self.done = launch.run(Part, self._add)

    def __del__(self) -> None:
        if self._file is not None:
            self._file.close()

    def _add(self, part: Part, chunk: bytes) -> None:
        offset, self._size = self._size - _HELD_BYTES, self._size + len(chunk)
        if offset < 0:
            return part.append(chunk)
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            write_at(self._file.fileno(), chunk, offset)
        except OSError as error:
            raise JobError(f"cannot keep the results in {self._folder}: {error.strerror}") from None
        part.append((offset, len(chunk)))

    def chunks(self, part: Part) -> Iterator[bytes]:
        for each in part:
            if isinstance(each, bytes):
                yield each
            elif self._file is not None:
                yield os.pread(self._file.fileno(), each[1], each[0])

    def batches(self, part: Part | None = None) -> Iterator[RowBatch]:
        for each in self.parts if part is None else [part]:
            yield from map(from_chunk, self.chunks(each))

    def elements(self) -> Iterator[Any]:
        for batch in self.batches():
            for piece in batch.pieces():
                yield from piece.elements()

    def table(self) -> Any:
        batches = list(self.batches())
        schema = schema_of(batches, self.columns or ())
        return pyarrow.concat_tables(
            [as_table(each, schema) for each in batches] or [schema.empty_table()]
        )


def _names(batches: Iterator[RowBatch], columns: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*columns, *(name for each in batches for name in each.columns)]))


def write_parts(results: Results, output: OutputFolder, form: str) -> list[Path]:
    """All have the columns of all rows, in the same types."""
    # A part with no rows would give other readers no types to go by.
    parts = [
        p for p in results.parts if (p if form == "jsonl" else any(map(len, results.batches(p))))
    ]
    parts, paths, columns = parts or [[]], [], results.columns or ()
    schema = schema_of(results.batches(), columns) if form == "parquet" else None
    names = _names(results.batches(), columns) if form in ("csv", "tsv") else []
    for part in parts:
        paths.append(output.start())
        with output.writing(), paths[-1].open("wb") as file:
            if schema is not None:
                _write_parquet(file, results.batches(part), schema)
            elif form == "jsonl":
                file.writelines(results.chunks(part))
            else:
                file.write(header_line(names, form))
                file.writelines(lines_of(each, names, form) for each in results.batches(part))
    return paths


def _write_parquet(file: IO[bytes], batches: Iterator[RowBatch], schema: Any) -> None:
    from pyarrow.parquet import ParquetWriter

    held: list[Any] = []
    try:
        with ParquetWriter(file, schema, write_page_checksum=True) as writer:
            for batch in filter(len, batches):
                held.append(as_table(batch, schema))
                if sum(table.nbytes for table in held) >= _ROW_GROUP_BYTES:
                    writer.write_table(pyarrow.concat_tables(held))
                    held = []
            if held:
                writer.write_table(pyarrow.concat_tables(held))
    except pyarrow.ArrowNotImplementedError as error:
        raise JobError(f"Parquet cannot hold these rows: {error}") from None


def print_elements(results: Results, file: IO[bytes]) -> None:
    """Rows under a header, and anything else as a task's results are printed."""
    if results.columns is None and not all(isinstance(each, dict) for each in results.elements()):
        for each in results.elements():
            is_pair = isinstance(each, tuple) and len(each) == 2
            file.write(render([each if is_pair else (each, None)], TERMINAL))
        return
    names = _names(map(in_columns, results.batches()), results.columns or ())
    rows = ([row.get(name) for name in names] for row in results.elements())
    for cells in itertools.chain([names] if names else [], rows):
        line = "\t".join("" if cell is None else terminal_field(cell) for cell in cells)
        file.write(f"{line}\n".encode(errors="backslashreplace"))
