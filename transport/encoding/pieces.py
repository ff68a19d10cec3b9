"""A pickle in pieces. The long ones are named by their content, so that each travels only once."""

import io
import pickle
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from xxhash import xxh3_128

from ..errors import LimitError

MAX_SHIPPED_BYTES = (2 << 30) + (16 << 20)  # so that 2 GiB of data fit, with the code
LONG_BYTES = 1 << 20

Chunk = bytes | memoryview


def check_shipped_size(size: int, what: str) -> None:
    if size > MAX_SHIPPED_BYTES:
        raise LimitError(f"{what} past 2 GiB, pickled; put the data in a cache or in files")


def new_digest() -> Any:
    return xxh3_128()


class Blob:
    """There is one for each content, however many jobs wait to send it."""

    __slots__ = ("__weakref__", "content", "digest")

    def __init__(self, content: bytes, digest: str) -> None:
        self.content, self.digest = content, digest


_blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()


def blob_of(chunks: Sequence[Chunk]) -> Blob:
    digest = new_digest()
    for chunk in chunks:
        digest.update(chunk)
    name = digest.hexdigest()
    return _blobs.get(name) or _blobs.setdefault(name, Blob(b"".join(chunks), name))


class ResultFile(io.BytesIO):
    """So that pickling gives up before it copies too much."""

    def write(self, data: Any) -> int:
        check_shipped_size(self.tell() + memoryview(data).nbytes, "the function's result is")
        return super().write(data)


class PieceWriter:
    """A pickler's file, and the taker of its buffers."""

    def __init__(self) -> None:
        self.pieces: list[bytes | Blob] = []
        self.buffers: list[Blob] = []
        self._short: list[Chunk] = []  # the pieces since the last long one
        self._chunks: list[Chunk] = []
        self._size = 0

    def write(self, data: Any) -> None:
        chunk = data if type(data) is bytes else pickle.PickleBuffer(data).raw()
        self._count(len(chunk))
        self._chunks.append(chunk)

    def take_buffer(self, buffer: pickle.PickleBuffer) -> bool:
        """True if it is to stay in the pickle."""
        if len(raw := buffer.raw()) < LONG_BYTES:
            return True
        self._count(len(raw))
        self.buffers.append(blob_of([raw]))
        return False

    def _count(self, size: int) -> None:
        self._size += size
        check_shipped_size(self._size, "the code, its arguments and what it refers to are")

    def cut(self) -> bool:
        """True if the piece that ends here is long."""
        chunks, self._chunks = self._chunks, []
        if sum(map(len, chunks)) < LONG_BYTES:
            self._short += chunks
            return False
        self.finish()
        self.pieces.append(blob_of(chunks))
        return True

    def finish(self) -> None:
        short, self._short = self._short, []
        if short:
            is_long = sum(map(len, short)) >= LONG_BYTES
            self.pieces.append(blob_of(short) if is_long else b"".join(short))


class _Joined(io.RawIOBase):
    def __init__(self, files: Iterable[io.BufferedIOBase]) -> None:
        self._files = iter(files)
        self._file = next(self._files, None)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while self._file is not None:
            if size := self._file.readinto(buffer):
                return size
            self._file.close()
            self._file = next(self._files, None)
        return 0

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()


def joined(files: Iterable[io.BufferedIOBase]) -> io.BufferedReader:
    """As one file, which closes each."""
    return io.BufferedReader(_Joined(files))
