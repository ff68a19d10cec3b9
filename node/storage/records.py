"""A replica's records on disk: its log, and its checkpoint. They are part of a folder's format.

Each is the XXH3-64 of its body, seeded with its place, and then that body in msgpack.
"""

from typing import TypeVar

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_digest

from ...transport.encoding.batch import Batch
from .disk import Place
from .disk_blocks import UnreadableError
from .feed import Head
from .log import Change, RetryRecord

_DIGEST_BYTES = 8
_encode = msgspec.msgpack.Encoder().encode


class BlockRecord(Struct, array_like=True, gc=False):
    id: int
    checksum: int
    size: int
    alive: bytes | None
    is_resolved: bool = False


class LogRecord(Struct, array_like=True, gc=False):
    change: Change  # without the blocks of its batch
    blocks: list[BlockRecord]
    to_unix_s: float  # makes Unix times of its expiries
    large: dict[int, BlockRecord] = {}  # by their indexes: the payloads that the batch leaves empty

    @property
    def all_blocks(self) -> list[BlockRecord]:
        return [*self.blocks, *self.large.values()]


class SegmentRecord(Struct, array_like=True):
    loose: Batch
    files: list[bytes]
    blocks: list[BlockRecord]
    shelved: list[BlockRecord]
    shelved_expiries: list[tuple[bytes, float]]


class CheckpointRecord(Struct, array_like=True):
    epoch: int
    position: int
    retries: list[RetryRecord]
    segments: dict[int, SegmentRecord]  # by generation
    to_unix_s: float
    feeds: list[Head] = []


R = TypeVar("R", LogRecord, CheckpointRecord)


def _digest(body: bytes | memoryview, place: Place) -> bytes:
    return xxh3_64_digest(body, place.tenure << 32 | place.slot)


def encode(record: LogRecord | CheckpointRecord, place: Place) -> bytes:
    body = _encode(record)
    return _digest(body, place) + body


def decode(data: bytes, place: Place, kind: type[R]) -> R:
    body = memoryview(data)[_DIGEST_BYTES:]
    if data[:_DIGEST_BYTES] != _digest(body, place):
        raise UnreadableError
    return msgspec.msgpack.decode(body, type=kind)
