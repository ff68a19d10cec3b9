"""The unreplicated output of attempts, kept on the node that made it.

A small output is held as bytes. A large one lies in files, in memory while there is room, which the
host's workers write and read themselves: a node could not copy all that many workers make.
"""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ...transport.host.folders import HAS_MEMORY_FILES, write_at
from ...transport.host.shared_files import TOKEN_BYTES, SharedFile
from ..failures import cannot_spill
from ..messages.worker import Chunks, Extent

_FETCH_BYTES = 2 << 20
_EXTENT_BYTES = 4096  # what one counts for in a fetch

Chunk = bytes | Extent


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


class _File:
    """Nameless, and closed with the last thread that uses it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.shared = file, SharedFile.of(file)
        self._end = TOKEN_BYTES

    def extend(self, attempt: int, length: int) -> Extent:
        self._end += length
        return Extent(attempt, self.shared, self._end - length, length)

    def write(self, extent: Extent, data: bytes) -> None:
        write_at(self._file.fileno(), data, extent.offset)

    def read(self, extent: Extent) -> bytes:
        return os.pread(self._file.fileno(), extent.length, extent.offset)

    def free(self) -> None:
        """Off the loop, and now: a traceback may keep the file itself open for a while."""
        asyncio.get_running_loop().run_in_executor(None, self._file.truncate, 0)


class _Output:
    def __init__(self) -> None:
        self.partitions: dict[int, list[Chunk]] = {}
        self.memory_file: _File | None = None
        self.memory_bytes = 0

    def add(self, partition: int, chunk: Chunk) -> None:
        self.partitions.setdefault(partition, []).append(chunk)


class ShuffleStore:
    """One job's chunks, by attempt and partition."""

    def __init__(self, space: ShuffleSpace) -> None:
        self._space = space
        self._attempts: dict[int, _Output] = {}
        self._spill_file: _File | None = None

    def begin(self, attempt: int) -> None:
        self._attempts[attempt] = _Output()

    async def add(self, attempt: int, chunks: list[tuple[int, bytes]]) -> None:
        for partition, data in chunks:
            # It may have been dropped, perhaps while the last chunk was spilled.
            if (output := self._attempts.get(attempt)) is None:
                break
            if self._space.take(len(data)):
                output.memory_bytes += len(data)
                output.add(partition, data)
            else:
                output.add(partition, await self._spill(attempt, data))

    async def _spill(self, attempt: int, data: bytes) -> Extent:
        file = self._open_spill_file()
        extent = file.extend(attempt, len(data))
        try:
            await asyncio.to_thread(file.write, extent, data)
        except OSError as error:
            raise cannot_spill(self._space.node_name, self._space.folder, error) from error
        return extent

    def _open_spill_file(self) -> _File:
        if self._spill_file is None:
            try:
                file = tempfile.TemporaryFile(dir=self._space.folder, buffering=0)  # noqa: SIM115
                self._spill_file = _File(file)
            except OSError as error:
                raise cannot_spill(self._space.node_name, self._space.folder, error) from error
        return self._spill_file

    def allot(self, attempt: int, lengths: list[tuple[int, int]]) -> list[Extent]:
        """For chunks that the worker is to write. There are none if it could not."""
        output, size = self._attempts.get(attempt), sum(length for _, length in lengths)
        if output is None or not HAS_MEMORY_FILES:
            return []
        if output.memory_file is None:
            output.memory_file = _File(open(os.memfd_create("shuffle"), "r+b", buffering=0))  # noqa: SIM115
        if self._space.take(size):
            file = output.memory_file
            output.memory_bytes += size
        else:
            file = self._open_spill_file()
        extents = [file.extend(attempt, length) for _, length in lengths]
        for (partition, _), extent in zip(lengths, extents, strict=True):
            output.add(partition, extent)
        return extents

    def spilled_bytes(self, attempt: int) -> int:
        output = self._attempts.get(attempt, _Output())
        return sum(map(_size_of, output.partitions.values())) - output.memory_bytes

    async def read(
        self, attempt: int, partition: int, start: int, as_extents: bool = False
    ) -> Chunks | None:
        """None if the output is gone."""
        if (output := self._attempts.get(attempt)) is None:
            return None
        held, spill_file = output.partitions.get(partition, []), self._spill_file
        chunks: list[Chunk] = []
        size = 0
        while start + len(chunks) < len(held) and size < _FETCH_BYTES:
            chunk = held[start + len(chunks)]
            if isinstance(chunk, Extent) and not as_extents:
                if output.memory_file and chunk.file == output.memory_file.shared:
                    chunk = output.memory_file.read(chunk)
                else:
                    assert spill_file is not None
                    chunk = await asyncio.to_thread(spill_file.read, chunk)
            chunks.append(chunk)
            size += _EXTENT_BYTES if isinstance(chunk, Extent) else len(chunk)
        if attempt not in self._attempts:  # its files may have been cut meanwhile
            return None
        return Chunks(chunks, is_last=start + len(chunks) == len(held))

    def drop(self, attempt: int) -> None:
        if output := self._attempts.pop(attempt, None):
            self._space.give_back(output.memory_bytes)
            if output.memory_file:
                output.memory_file.free()

    def drop_all(self) -> None:
        for attempt in list(self._attempts):
            self.drop(attempt)
        if self._spill_file is not None:
            self._spill_file.free()
        self._spill_file = None

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        """Each attempt and partition, with its bytes."""
        for attempt, output in self._attempts.items():
            for partition, held in output.partitions.items():
                yield attempt, partition, _size_of(held)


def _size_of(chunks: list[Chunk]) -> int:
    return sum(chunk.length if isinstance(chunk, Extent) else len(chunk) for chunk in chunks)
