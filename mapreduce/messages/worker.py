"""Between a worker and its node: a task's input and output, and the worker's own state."""

from msgspec import Struct

from ...transport.encoding.batch import Batch
from ...transport.wire.frames import Message


class WorkerReady(Message):
    pass


class Spoiled(Message):
    """The job has changed the process in a way that cannot be undone."""


class NextInput(Message):
    pass


class SegmentBatch(Struct, array_like=True):
    """Some or all of one segment's entries."""

    segment: int
    entries: Batch
    ends_segment: bool


class Parcel(Message):
    """As much of a map task's input as goes in one message."""

    batches: list[SegmentBatch]
    is_last: bool


class Chunks(Message):
    chunks: list[bytes]
    is_last: bool


class PutChunks(Message):
    chunks: list[tuple[int, bytes]]
