"""Parses a split into a job's input records, some at a time."""

import functools
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, NamedTuple

from msgspec.structs import replace

from ...transport.encoding.entry import MAX_VALUE_BYTES
from ...transport.encoding.values import snapshot
from ...transport.errors import InputError, JobError
from .cells import Cells, with_exact_numbers
from .json_arrays import items_of
from .split import Split, Typing
from .streams import OpenSplit, Text
from .tables import BadRecord, own_records_of, records_of

_BATCH_RECORDS = 256

Reader = Callable[[str, IO[bytes]], Iterable[tuple[Any, Any]]]


class InputRecords(NamedTuple):
    """As a mapper gets them."""

    keys: list[Any]
    values: list[Any]


def batches_of(
    opened: OpenSplit, reader: Reader | None, may_skip: bool = False
) -> Iterator[InputRecords]:
    """If the job `may_skip` them, malformed records have a `BadRecord` for their value."""
    if opened.split.parquet is not None:
        return parquet_records(opened, None, may_skip)
    stream = opened.stream()
    if reader is not None:
        return _batched(map(_checked_pair, reader(os.fsdecode(opened.split.label), stream)))
    return text_batches(opened.split, Text(opened.split, stream), may_skip)


def text_batches(split: Split, text: Text, may_skip: bool) -> Iterator[InputRecords]:
    batches = _batches(split, text)
    if split.typing.types:
        batches = map(functools.partial(_typed_batch, Cells(split.typing), split.unit), batches)
    can_be_bad = split.format not in ("text", "whole")
    return map(_checked_batch, batches) if can_be_bad and not may_skip else batches


def parquet_records(
    opened: OpenSplit, columns: list[str] | None, may_skip: bool
) -> Iterator[InputRecords]:
    from .parquet import batches_in

    split, label = opened.split, os.fsdecode(opened.split.label)
    cells = Cells(split.typing)
    untyped = replace(split, typing=Typing())  # so that a bad cell spoils only its row
    for number, batch in batches_in(untyped if may_skip else split, opened.fetch, columns):
        opened.confirm()
        for piece in batch.pieces():
            numbers = range(number, number := number + len(piece))
            records = InputRecords([(label, each) for each in numbers], piece.elements())
            yield _typed_batch(cells, split.unit, records) if may_skip else records


def _typed_batch(cells: Cells, unit: str, batch: InputRecords) -> InputRecords:
    for index, row in enumerate(batch.values):
        try:
            if type(row) is dict:
                cells.type_row(row)
        except ValueError as error:
            label, place = batch.keys[index]
            batch.values[index] = BadRecord(InputError.at(label, unit, place, error))
    return batch


def _checked_batch(batch: InputRecords) -> InputRecords:
    if BadRecord in map(type, batch.values):
        raise next(value for value in batch.values if type(value) is BadRecord).error
    return batch


def value_or_error(value: Any) -> Any:
    if type(value) is BadRecord:
        raise value.error
    return value


def _batches(split: Split, text: Text) -> Iterator[InputRecords]:
    if split.format == "json":
        return _batched(
            ((text.label, number), item) for number, item in enumerate(items_of(text, split.typing))
        )
    if split.table is not None:
        rows = (own_records_of if split.is_own_output else records_of)(text, split.table)
        return _batched(((text.label, at), row) for at, row in rows)
    if split.format == "whole":
        return _whole(text)
    assert split.format in ("text", "jsonl"), f"nothing parses {split.format}"
    lines = _lines(text, split.skipped_bytes)
    return _json_lines(text, lines, split.typing) if split.format == "jsonl" else lines


def _checked_pair(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise JobError(f"a reader must yield (key, value) pairs, not {pair!r:.80}")
    return pair[0], snapshot(pair[1])  # it may reuse the object for its next record


def _batched(pairs: Iterator[tuple[Any, Any]]) -> Iterator[InputRecords]:
    while batch := list(itertools.islice(pairs, _BATCH_RECORDS)):
        yield InputRecords([key for key, _ in batch], [value for _, value in batch])


def _lines(text: Text, start: int) -> Iterator[InputRecords]:
    for offset, passage in text.passages():
        if offset < start:
            offset, passage = start, passage[start - offset :]
        if not passage:
            continue
        content, raw = text.decode(offset, passage), passage.splitlines(keepends=True)
        if "\r" in content:
            content = content.replace("\r\n", "\n").replace("\r", "\n")
        lines = content.split("\n")[: len(raw)] if content else []
        offsets = itertools.accumulate(map(len, raw), initial=offset)
        places = zip(itertools.repeat(text.label, len(lines)), offsets, strict=False)
        yield InputRecords(list(places), lines)


def _json_lines(
    text: Text, batches: Iterator[InputRecords], typing: Typing
) -> Iterator[InputRecords]:
    for keys, lines in batches:
        batch = InputRecords([], [])
        for key, line in zip(keys, lines, strict=True):
            if line.strip():
                try:
                    value = json.loads(line)
                    batch.values.append(
                        with_exact_numbers(typing, value, line) if typing.types else value
                    )
                except (ValueError, RecursionError) as error:
                    problem = f"the line {line!r:.60} is not one JSON value ({error})"
                    batch.values.append(BadRecord(text.error(key[1], problem)))
                batch.keys.append(key)
        yield batch


def _whole(text: Text) -> Iterator[InputRecords]:
    parts = []
    for offset, passage in text.passages():
        if offset + len(passage) > MAX_VALUE_BYTES:
            raise text.error(offset, "a file that is read whole may be 64 MiB at most")
        parts.append(text.decode(offset, passage))
    yield InputRecords([text.label], ["".join(parts)])
