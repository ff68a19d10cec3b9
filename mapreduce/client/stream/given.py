"""The caller's own data, as a source. It is copied at once, so later changes do not reach it."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import pyarrow

from ....transport.errors import InputError
from ....transport.host.folders import user_scratch, write_at
from ....transport.host.lazy_names import is_instance
from ...formats.sources import Copy, Source
from ...formats.split import Split
from ...tabular.packing import chunks_of
from ...tabular.row_batch import RowBatch, batched
from ...tabular.tables import from_pandas
from .nodes import Given

_LABEL = "the data that was given"
_USUAL_SPLITS = 64
_ARROW_ROWS = 1 << 16


def _batches_of(data: Any) -> Iterator[RowBatch]:
    if isinstance(data, pyarrow.Table | pyarrow.RecordBatch):
        starts = range(0, max(len(data), 1), _ARROW_ROWS)
        return (RowBatch.from_arrow(data.slice(at, _ARROW_ROWS)) for at in starts)
    if isinstance(data, pyarrow.Array | pyarrow.ChunkedArray):
        return batched(iter(data.to_pylist()))
    if is_instance(data, "pandas", "DataFrame"):
        return iter([from_pandas(data)])
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        hint = "; for a file use read(), and for a dict its items()"
        raise TypeError(
            f"stream takes elements, a DataFrame or an Arrow table, not {data!r:.60}{hint}"
        )
    return batched(iter(data))


def _shapes_in(batch: RowBatch) -> dict[frozenset[str] | None, list[str]]:
    if not batch.has_objects:
        return {frozenset(batch.columns): list(batch.columns)}
    rows = batch.elements()
    if set(map(type, rows)) != {dict}:
        return {None: []}
    shapes = dict.fromkeys(map(tuple, rows))
    return {
        frozenset(each) if all(type(n) is str for n in each) else None: list(each)
        for each in shapes
    }


def given(data: Any) -> Given:
    file = tempfile.TemporaryFile(dir=user_scratch())  # noqa: SIM115 (it goes with its source)
    splits: list[Split] = []
    shapes: dict[frozenset[str] | None, list[str]] = {}
    # A few elements may be much work, so they are shared out as well.
    most = len(data) // _USUAL_SPLITS + 1 if isinstance(data, Sized) else None
    for batch in _batches_of(data):
        shapes = shapes if len(shapes) > 1 else _shapes_in(batch) | shapes
        parts = batch.slices(most) if most and len(batch) else [batch]
        for chunk in (chunk for part in parts for chunk in chunks_of(part)):
            start = splits[-1].stop if splits else 0
            splits.append(Split(_LABEL.encode(), b"", start, start + len(chunk), "batch", "utf-8"))
            try:
                write_at(file.fileno(), chunk, start)
            except OSError as error:
                raise InputError(f"cannot copy {_LABEL} to {user_scratch()}: {error}") from None
    source = Source(_LABEL, Copy(file, 0, splits[-1].stop if splits else 0))
    weakref.finalize(source, file.close)
    columns = next(iter(shapes.values())) if len(shapes) == 1 and None not in shapes else None
    return Given([(split, source) for split in splits], columns)
