"""What the last stage of a stream gives its caller, or a cache."""

import itertools
from collections.abc import Iterator

from ...api.steps import ResultForm
from ...formats.table_text import as_cells, json_lines
from ...spec import ToCache
from ...tabular.columns import to_list
from ...tabular.packing import chunks_of
from ...tabular.row_batch import RowBatch
from ...tabular.tables import as_arrays
from ..chunks import Chunker
from ..entries import EntryOutput
from ..task import Task
from .spool import Batches, in_bulk_or_empty

_CHUNK_BYTES = 1 << 20


def deliver(task: Task, form: ResultForm, batches: Batches) -> None:
    batches = in_bulk_or_empty(task, (batch.without_hidden() for batch in batches))
    if form == "kept":
        batches = _as_kept(task, batches)
    entries, chunker = EntryOutput(task), Chunker(_CHUNK_BYTES)
    for batch in batches:
        task.count("reduce_output_records", len(batch))
        if form not in ("pairs", "kept"):
            for chunk in _chunks(batch, form):
                task.send(0, chunk)
            continue
        for piece in batch.pieces():
            keys, values = (to_list(piece.columns[name]) for name in ("key", "value"))
            if isinstance(task.job.plan.job.output, ToCache):
                entries.add(keys, values)
            else:
                for chunk in chunker.cut(keys, None, values):
                    task.send(0, chunk)
    entries.flush()


def _chunks(batch: RowBatch, form: ResultForm) -> Iterator[bytes]:
    if form == "batches":
        yield from chunks_of(batch)
    elif form == "tables":
        yield from chunks_of(as_arrays(batch))
    elif form == "jsonl":
        for text in (json_lines(piece.elements()) for piece in batch.pieces()):
            yield from (text[at : at + _CHUNK_BYTES] for at in range(0, len(text), _CHUNK_BYTES))
    else:
        yield from chunks_of(as_cells(batch))


def _as_kept(task: Task, batches: Batches) -> Batches:
    """Each chunk is an entry. No two attempts that count have a unit in common."""
    order = task.order
    unit = order.segments[0] if order.segments else order.partition
    for number, chunk in enumerate(itertools.chain.from_iterable(map(chunks_of, batches))):
        task.count("kept_chunks", 1)
        task.count("kept_bytes", len(chunk))
        yield RowBatch({"key": [(order.stage, unit, number)], "value": [chunk]}, 1)
