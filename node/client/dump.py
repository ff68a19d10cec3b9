"""A cache in a file.

Format 1 is the line `gridnode dump 1`, and then msgpack arrays: batches of
`["entries", keys, contents, expiries]`, and last `["end", entries, python, digest]`. A key is in
its canonical encoding, a content is a record without its version, and an expiry is a Unix time or
nil. `python` is the minor version if any pickle holds bytecode, else nil. `digest` is the XXH3-128
of the batches.
"""

import time
from collections.abc import Callable, Iterator
from typing import IO, Any

import msgpack
import xxhash

from ...transport.encoding.entry import content_of, with_version
from ...transport.errors import InputError
from ...transport.wire.frames import MAX_FRAME_BYTES
from ...transport.wire.hello import VERSION
from .reading import CacheReader
from .writing import BulkWriter

MAGIC = b"gridnode dump "
_FORMAT = b"1"
_BATCH_BYTES = 2 << 20
_PYTHON = f"{VERSION.python_major}.{VERSION.python_minor}"

Batch = tuple[list[bytes], list[bytes], list[float | None]]


def _batches(cache: CacheReader) -> Iterator[Batch]:
    batch: Batch = [], [], []
    size = 0
    for entry in cache.raw_entries():
        for column, item in zip(batch, (entry[0], content_of(entry[1]), entry[2]), strict=True):
            column.append(item)  # pyright: ignore[reportArgumentType]
        size += len(entry[0]) + len(entry[1])
        if size > _BATCH_BYTES:
            yield batch
            batch, size = ([], [], []), 0
    yield batch


def write_dump(cache: CacheReader, file: IO[bytes], on_progress: Callable[[int], None]) -> int:
    digest, count, has_code = xxhash.xxh3_128(), 0, False
    file.write(MAGIC + _FORMAT + b"\n")
    for batch in _batches(cache):
        packed: Any = msgpack.packb(["entries", *batch])
        digest.update(packed)
        file.write(packed)
        count += len(batch[0])
        has_code = has_code or b"cloudpickle.cloudpickle" in packed
        on_progress(count)
    ending: Any = msgpack.packb(["end", count, _PYTHON if has_code else None, digest.digest()])
    file.write(ending)
    return count


def read_dump(file: IO[bytes], label: str) -> Iterator[Batch]:
    """Only the end shows whether the file is whole, so let none of it show before then."""
    if (version := file.readline(64).removeprefix(MAGIC).strip()) != _FORMAT:
        raise InputError(f"{label} is a dump of format {version.decode('latin-1')}; this reads 1")
    digest, count = xxhash.xxh3_128(), 0
    unpacker = msgpack.Unpacker(file, max_buffer_size=MAX_FRAME_BYTES, max_array_len=_BATCH_BYTES)
    try:
        for part in unpacker:
            if part[0] == "end":
                if (part[1], part[3]) != (count, digest.digest()) or unpacker.read_bytes(1):
                    break
                if part[2] not in (None, _PYTHON):
                    raise InputError(
                        f"{label} holds code of Python {part[2]}, but this is {_PYTHON}"
                    )
                return
            packed: Any = msgpack.packb(part)
            digest.update(packed)
            _, keys, contents, expiries = part
            count += len(keys)
            yield keys, contents, expiries
    except (ValueError, TypeError, LookupError, msgpack.UnpackException):
        pass
    raise InputError(f"{label} is damaged or cut short, after {count:,} entries")


def restore(writer: BulkWriter, batch: Batch) -> int:
    """Entries whose time has passed are left out."""
    by_expiry: dict[float | None, tuple[list[bytes], list[bytes]]] = {}
    for key, content, expiry in zip(*batch, strict=True):
        keys, records = by_expiry.setdefault(expiry, ([], []))
        keys.append(key)
        records.append(with_version(content, writer.version))
    count = 0
    for expiry, (keys, records) in by_expiry.items():
        lifespan_s = None if expiry is None else expiry - time.time()
        if lifespan_s is None or lifespan_s > 0:
            writer.put_records(keys, records, lifespan_s)
            count += len(keys)
    return count
