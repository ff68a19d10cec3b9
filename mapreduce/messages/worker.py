"""Between a worker and its node: a task's input and output, and the worker's own state."""

from msgspec import Struct

from ...transport.encoding.batch import Batch
from ...transport.host.shared_files import SharedFile
from ...transport.wire.frames import Message


class WorkerReady(Message):
    pass


class Spoiled(Message):
    """The job has changed the process in a way that cannot be undone."""


class NextInput(Message):
    index: int | None  # among the task's inputs; None for the entries of its source


class SegmentBatch(Struct, array_like=True):
    """Some or all of one segment's entries."""

    segment: int
    entries: Batch
    ends_segment: bool


class Parcel(Message):
    """As much of a map task's input as goes in one message."""

    batches: list[SegmentBatch]
    is_last: bool


class Extent(Struct, frozen=True, array_like=True):
    """Where a chunk lies in a file of a node."""

    attempt: int
    file: SharedFile
    offset: int
    length: int


class Chunks(Message):
    chunks: list[bytes | Extent]
    is_last: bool


class ExtentGone(Message):
    attempt: int


class ExtentUnwritten(Message):
    """The node fails the task, as users' code might catch an exception."""

    reason: str


class PutChunks(Message):
    chunks: list[tuple[int, bytes]]


class AskExtents(Message):
    """In place of `PutChunks`: the worker writes them itself. The reply is `Extents`."""

    lengths: list[tuple[int, int]]  # with their partitions


class Extents(Message):
    extents: list[Extent]  # all in one file; none if the chunks must be sent
