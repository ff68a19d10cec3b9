"""The unreplicated output of attempts, kept on the node that made it."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ...transport.errors import JobError
from ...transport.host.folders import write_at
from ..messages.worker import Chunks

_FETCH_BYTES = 2 << 20


class _Extent(NamedTuple):
    """Where a chunk lies in the spill file."""

    offset: int
    length: int


class ShuffleSpace:
    """The memory that all jobs on a node may hold chunks in, and where the rest goes."""

    def __init__(self, limit_bytes: int, folder: Path, node_name: str) -> None:
        self.folder, self.node_name = folder, node_name
        self._limit_bytes, self._held_bytes = limit_bytes, 0

    def set_limit(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes

    def take(self, size: int) -> bool:
        fits = self._held_bytes + size <= self._limit_bytes
        self._held_bytes += size if fits else 0
        return fits

    def give_back(self, size: int) -> None:
        self._held_bytes -= size


class ShuffleStore:
    """One job's chunks, by attempt and partition."""

    def __init__(self, space: ShuffleSpace) -> None:
        self._space = space
        self._attempts: dict[int, dict[int, list[bytes | _Extent]]] = {}
        self._file: IO[bytes] | None = None  # nameless: closed with the last thread that uses it
        self._file_bytes = 0

    def __contains__(self, attempt: int) -> bool:
        return attempt in self._attempts

    def begin(self, attempt: int) -> None:
        self._attempts[attempt] = {}

    async def add(self, attempt: int, chunks: list[tuple[int, bytes]]) -> int:
        """Returns the bytes that went to disk."""
        spilled = 0
        for partition, data in chunks:
            if attempt not in self._attempts:  # dropped, perhaps while the last chunk was spilled
                break
            held = self._attempts[attempt].setdefault(partition, [])
            if self._space.take(len(data)):
                held.append(data)
            else:
                held.append(await self._spill(data))
                spilled += len(data)
        return spilled

    async def _spill(self, data: bytes) -> _Extent:
        offset, space = self._file_bytes, self._space
        self._file_bytes += len(data)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=space.folder, buffering=0)  # noqa: SIM115
            await asyncio.to_thread(_write_at, self._file, data, offset)
        except OSError as error:
            where = f"node {space.node_name} cannot spill to {space.folder}"
            raise JobError(f"{where}: {error.strerror}") from error
        return _Extent(offset, len(data))

    async def read(self, attempt: int, partition: int, start: int) -> Chunks:
        held = self._attempts[attempt].get(partition, [])
        file = self._file
        chunks: list[bytes] = []
        size = 0
        for chunk in held[start:]:
            if isinstance(chunk, _Extent):
                assert file is not None
                chunk = await asyncio.to_thread(_read_at, file, chunk)
            chunks.append(chunk)
            size += len(chunk)
            if size >= _FETCH_BYTES:
                break
        return Chunks(chunks, is_last=start + len(chunks) == len(held))

    def drop(self, attempt: int) -> None:
        for held in self._attempts.pop(attempt, {}).values():
            self._space.give_back(sum(len(chunk) for chunk in held if isinstance(chunk, bytes)))

    def drop_all(self) -> None:
        for attempt in list(self._attempts):
            self.drop(attempt)
        if self._file is not None:  # a traceback may keep the file itself open for a while
            asyncio.get_running_loop().run_in_executor(None, self._file.truncate, 0)
        self._file = None

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        """Each attempt and partition, with its bytes."""
        for attempt, partitions in self._attempts.items():
            for partition, held in partitions.items():
                yield attempt, partition, sum(map(_size_of, held))


def _size_of(chunk: bytes | _Extent) -> int:
    return chunk.length if isinstance(chunk, _Extent) else len(chunk)


def _write_at(file: IO[bytes], data: bytes, offset: int) -> None:
    write_at(file.fileno(), data, offset)  # given the file, the thread keeps it open


def _read_at(file: IO[bytes], extent: _Extent) -> bytes:
    return os.pread(file.fileno(), extent.length, extent.offset)
