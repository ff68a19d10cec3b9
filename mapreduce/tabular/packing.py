"""A `RowBatch` as bytes: a pickle with its lists, and then its arrays as Arrow's stream."""

from collections.abc import Iterator

import pyarrow

from ...transport.encoding.entry import check_size
from ...transport.encoding.values import dump_value, load_value
from .columns import is_arrow, packed
from .row_batch import RowBatch

CHUNK_BYTES = 2 << 20
MAX_CHUNK_ROWS = 1 << 20
_ALIGNMENT = 8


def chunks_of(batch: RowBatch) -> Iterator[bytes]:
    """An empty one gives one too, for the sake of its columns."""
    if batch.size > 2 * CHUNK_BYTES or len(batch) > MAX_CHUNK_ROWS:
        length = min(MAX_CHUNK_ROWS, CHUNK_BYTES * len(batch) // max(batch.size, 1))
        for part in batch.slices(length):
            yield from _fitting(part)
    else:
        yield from _fitting(batch)


def _fitting(batch: RowBatch) -> Iterator[bytes]:
    data = _dump(batch)
    if len(data) > 4 * CHUNK_BYTES and len(batch) > 1:
        del data
        for half in batch.slices(-(-len(batch) // 2)):
            yield from _fitting(half)
    else:
        check_size(data)
        yield data


def _dump(batch: RowBatch) -> bytes:
    distinct = {id(column): column for column in batch.columns.values()}
    keys = {identity: str(number) for number, identity in enumerate(distinct)}
    parts = {keys[identity]: packed(column) for identity, column in distinct.items()}
    arrays = {key: part for key, part in parts.items() if is_arrow(part)}
    lists = {key: part for key, part in parts.items() if key not in arrays}
    names = {name: keys[id(column)] for name, column in batch.columns.items()}
    head = dump_value((len(batch), names, lists))
    head += bytes(-len(head) % _ALIGNMENT)
    sink = pyarrow.BufferOutputStream()
    if arrays:
        table = pyarrow.record_batch(arrays)
        with pyarrow.ipc.new_stream(sink, table.schema) as writer:
            writer.write_batch(table)
    return b"".join([len(head).to_bytes(_ALIGNMENT), head, sink.getvalue()])


def from_chunk(data: bytes) -> RowBatch:
    view, end = memoryview(data), _ALIGNMENT + int.from_bytes(data[:_ALIGNMENT])
    length, names, parts = load_value(view[_ALIGNMENT:end])
    if end < len(data):
        table = pyarrow.ipc.open_stream(pyarrow.py_buffer(view[end:])).read_next_batch()
        parts |= dict(zip(table.schema.names, table.columns, strict=True))
    return RowBatch({name: parts[key] for name, key in names.items()}, length)
