"""Between a worker and its node: a task's input and output, and the worker's own state."""

from msgspec import Struct

from ...transport.wire.frames import Message


class WorkerReady(Message):
    pass


class Spoiled(Message):
    """The job has changed the process in a way that cannot be undone."""


class NextInput(Message):
    pass


class Piece(Struct, array_like=True):
    segment: int
    keys: list[bytes]
    records: list[bytes]
    ends_segment: bool


class Parcel(Message):
    pieces: list[Piece]
    is_last: bool


class Chunks(Message):
    chunks: list[bytes]
    is_last: bool


class PutChunks(Message):
    chunks: list[tuple[int, bytes]]
