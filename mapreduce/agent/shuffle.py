"""The unreplicated output of attempts, kept on the node that made it."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ...transport.errors import JobError
from ...transport.host.folders import write_at
from ..messages.worker import Chunks

_FETCH_BYTES = 2 << 20

_Extent = tuple[int, int]  # an offset and a length in the spill file


class BlockSpace:
    """The memory that all jobs on a node may hold blocks in, and where the rest goes."""

    def __init__(self, free_bytes: int, folder: Path, node_name: str) -> None:
        self.free_bytes, self.folder, self.node_name = free_bytes, folder, node_name


class Blocks:
    """One job's chunks, by attempt and partition."""

    def __init__(self, space: BlockSpace) -> None:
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
            if attempt not in self._attempts:
                break
            block = self._attempts[attempt].setdefault(partition, [])
            if len(data) <= self._space.free_bytes:
                self._space.free_bytes -= len(data)
                block.append(data)
            else:
                block.append(await self._spill(data))
                spilled += len(data)
        return spilled

    async def _spill(self, data: bytes) -> _Extent:
        offset, space = self._file_bytes, self._space
        self._file_bytes += len(data)
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=space.folder, buffering=0)  # noqa: SIM115
            await asyncio.to_thread(_write_at, self._file, data, offset)
        except OSError as error:
            where = f"node {space.node_name} cannot spill to {space.folder}"
            raise JobError(f"{where}: {error.strerror}") from error
        return offset, len(data)

    async def read(self, attempt: int, partition: int, start: int) -> Chunks:
        block, file = self._attempts[attempt].get(partition, []), self._file
        chunks, size = [], 0
        while start + len(chunks) < len(block) and size < _FETCH_BYTES:
            chunk = block[start + len(chunks)]
            if not isinstance(chunk, bytes):
                assert file is not None
                chunk = await asyncio.to_thread(_read_at, file, *chunk)
            chunks.append(chunk)
            size += len(chunk)
        return Chunks(chunks, start + len(chunks) == len(block))

    def drop(self, attempt: int) -> None:
        for block in self._attempts.pop(attempt, {}).values():
            self._space.free_bytes += sum(len(c) for c in block if isinstance(c, bytes))

    def drop_all(self) -> None:
        for attempt in list(self._attempts):
            self.drop(attempt)
        if self._file is not None:  # a traceback may keep the file itself open for a while
            asyncio.get_running_loop().run_in_executor(None, self._file.truncate, 0)
        self._file = None

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        for attempt, blocks in self._attempts.items():
            for partition, block in blocks.items():
                yield (
                    attempt,
                    partition,
                    sum(len(c) if isinstance(c, bytes) else c[1] for c in block),
                )


def _write_at(file: IO[bytes], data: bytes, offset: int) -> None:
    write_at(file.fileno(), data, offset)  # given the file, the thread keeps it open


def _read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    return os.pread(file.fileno(), length, offset)
