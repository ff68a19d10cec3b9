"""A cache in a file.

Format 1 is the line `gridnode dump 1`, and then msgpack arrays: batches of
`["entries", keys, contents, expiries]`, and last `["end", entries, python, digest]`. A key is in
its canonical encoding. A content is the length of the pickled key in four little-endian bytes, that
key unless it is plain, and the pickled value. An expiry is a Unix time or nil. `python` is the
minor version if any pickle holds bytecode that does not state its own, else nil. `digest` is the
XXH3-128 of the batches.

Format 2 holds every cache. After the line `gridnode dump 2` comes `["caches", names]`, and then for
each name `["cache", name]` and that cache's arrays as in format 1.
"""

import contextlib
import functools
import importlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

import msgpack
import xxhash

from ...mapreduce.formats.streams import compression_of
from ...transport.encoding.batch import Batch
from ...transport.encoding.entry import (
    PICKLE,
    encoded_value,
    joined_content,
    pickled_key,
    value_of,
    with_version,
)
from ...transport.encoding.values import dump_value, has_unlabelled_code
from ...transport.errors import InputError
from ...transport.wire.frames import MAX_FRAME_BYTES
from ...transport.wire.hello import VERSION
from .reading import CacheReader

MAGIC = b"gridnode dump "
MAGIC_OF_ALL = MAGIC + b"2\n"
_FORMAT = b"1"
_MALFORMED = ValueError, TypeError, LookupError, msgpack.UnpackException
_BATCH_BYTES = 2 << 20

Progress = Callable[[int], None]
Batches = Callable[[int], Iterator[Batch]]  # given the version for their payloads


def _content_to_dump(payload: bytes) -> bytes:
    key, value = pickled_key(payload), encoded_value(payload)
    pickled = value if value[0] == PICKLE else dump_value(value_of(payload))
    return b"".join([len(key).to_bytes(4, "little"), key, pickled])


def _payload_of(dumped: bytes, version: int) -> bytes:
    value_at = 4 + int.from_bytes(dumped[:4], "little")
    if dumped[value_at] != PICKLE:
        raise ValueError("no pickle")
    return with_version(joined_content(dumped[4:value_at], dumped[value_at:]), version)


def _packed(batch: Batch) -> bytes:
    contents = list(map(_content_to_dump, batch.payloads))
    expiries = batch.expiries or [None] * len(batch)
    return cast(bytes, msgpack.packb(["entries", batch.keys, contents, expiries]))


def write_dump(cache: CacheReader, on_progress: Progress, file: IO[bytes]) -> int:
    file.write(MAGIC + _FORMAT + b"\n")
    return _write_entries(cache, on_progress, file)


def write_all(caches: list[CacheReader], on_progress: Progress, file: IO[bytes]) -> int:
    file.write(MAGIC_OF_ALL + cast(bytes, msgpack.packb(["caches", [c.name for c in caches]])))
    count = 0
    for cache in caches:
        file.write(cast(bytes, msgpack.packb(["cache", cache.name])))
        count += _write_entries(cache, lambda done, before=count: on_progress(before + done), file)
    return count


def _write_entries(cache: CacheReader, on_progress: Progress, file: IO[bytes]) -> int:
    digest, count, has_code = xxhash.xxh3_128(), 0, False
    for batch in (part for page in cache.batches() for part in page.split(_BATCH_BYTES)):
        packed = _packed(batch)
        digest.update(packed)
        file.write(packed)
        count += len(batch)
        if not has_code and b"cloudpickle" in packed:
            has_code = any(map(has_unlabelled_code, batch.payloads))
        on_progress(count)
    ending: Any = msgpack.packb(
        ["end", count, VERSION.python if has_code else None, digest.digest()]
    )
    file.write(ending)
    return count


def save_dump(write: Callable[[IO[bytes]], int], path: Path) -> int:
    """The file appears whole or not at all, compressed if its name says so."""
    compression, _ = compression_of(path.name.lower(), b"")
    opener = importlib.import_module(compression).open if compression else open
    try:
        with tempfile.TemporaryDirectory(dir=path.absolute().parent, prefix=".dump-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            with opener(draft, "wb") as file:
                count = write(file)
            with draft.open("ab") as written:
                os.fsync(written.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return count


def read_dump(file: IO[bytes], label: str, version: int) -> Iterator[Batch]:
    """Its payloads get that version, and its expiries stay in Unix time.

    Only the end shows whether the file is whole, so let none of it show before then.
    """
    if (stated := file.readline(64).removeprefix(MAGIC).strip()) != _FORMAT:
        if stated == b"2":
            raise InputError(f"{label} holds several caches, so load it by itself")
        raise InputError(
            f"{label} is a dump of format {stated.decode('latin-1')}; this reads 1 and 2"
        )
    unpacker = _unpacker(file)
    yield from _read_entries(unpacker, label, version, is_last=True)


def read_all(file: IO[bytes], label: str) -> Iterator[tuple[str, Batches]]:
    """Each cache's name, and its batches. Read all of those before the next."""
    file.readline(64)
    unpacker, names = _unpacker(file), None
    with contextlib.suppress(*_MALFORMED):
        title, names = unpacker.unpack()
        names = list(map(str, names)) if title == "caches" else None
    for index, name in enumerate(names or [""], 1):
        heading = None
        with contextlib.suppress(*_MALFORMED):
            heading = unpacker.unpack()
        if names is None or heading != ["cache", name]:
            raise InputError(f"{label} is damaged or cut short")
        yield name, functools.partial(_read_entries, unpacker, label, is_last=index == len(names))


def _unpacker(file: IO[bytes]) -> msgpack.Unpacker:
    return msgpack.Unpacker(file, max_buffer_size=MAX_FRAME_BYTES, max_array_len=_BATCH_BYTES)


def _read_entries(
    unpacker: msgpack.Unpacker, label: str, version: int, is_last: bool
) -> Iterator[Batch]:
    digest, count = xxhash.xxh3_128(), 0
    with contextlib.suppress(*_MALFORMED):
        for part in unpacker:
            if part[0] == "end":
                has_more = is_last and unpacker.read_bytes(1)
                if (part[1], part[3]) != (count, digest.digest()) or has_more:
                    break
                if part[2] not in (None, VERSION.python):
                    raise InputError(
                        f"{label} holds code of Python {part[2]}, but this is {VERSION.python}"
                    )
                return
            packed: Any = msgpack.packb(part)
            digest.update(packed)
            _, keys, contents, expiries = part
            count += len(keys)
            if not len(keys) == len(contents) == len(expiries):
                break
            payloads = [_payload_of(content, version) for content in contents]
            yield Batch(keys, payloads, expiries if any(expiries) else None)
    raise InputError(f"{label} is damaged or cut short, after {count:,} entries")
