"""A node's cache of side files, by content."""

import asyncio
import itertools
import logging
import shutil
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...transport.encoding.pieces import MAX_SHIPPED_BYTES, new_digest
from ...transport.errors import JobError, LinkError
from ...transport.wire.frames import Message, expect
from ..formats.output import mark_copy
from ..formats.sources import read_at
from ..messages.caller import FILE_PIECE_BYTES, Data, ReadFile
from ..spec import SideFile

log = logging.getLogger("gridnode")

_MAX_ENTRIES = 1000
_VALUES_KEPT_S = 600.0

Source = Callable[[ReadFile], Awaitable[Message]]


@dataclass
class _Entry:
    folder: Path | None = None
    size: int = 0
    is_value: bool = False
    used_at: float = 0
    users: set[str] = field(default_factory=set)
    fingerprint: list[tuple[Path, int, int]] = field(default_factory=list)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


def _fingerprint(folder: Path) -> list[tuple[Path, int, int]]:
    found = []
    for path in folder.rglob("*"):
        if "__pycache__" not in path.parts and path.is_file():
            status = path.stat()
            found.append((path, status.st_size, status.st_mtime_ns))
    return sorted(found)


def _key(file: SideFile) -> tuple[str, ...]:
    return file.digest, file.base_name, file.kind, file.origin


async def _download(file: SideFile, source: Source, path: Path) -> None:
    digest, size = new_digest(), 0
    with path.open("wb") as copy:
        while size < file.size:
            data = expect(await source(ReadFile(file, size)), Data).data
            if not data:
                break
            digest.update(data)
            size += await asyncio.to_thread(copy.write, data)
    if digest.hexdigest() != file.digest:
        raise JobError(f"{file.title} changed while it was being sent")


class FileCache:
    def __init__(self, folder: Path, limit_bytes: int, node_name: str) -> None:
        self._folder, self._limit_bytes, self._node_name = folder, limit_bytes, node_name
        self._entries: dict[tuple[str, ...], _Entry] = {}  # least recently used first
        self._numbers = itertools.count()

    async def acquire(self, file: SideFile, job: str, source: Source) -> Path:
        """The path for tasks to use until `release`."""
        key = _key(file)
        entry = self._entries.pop(key, None) or _Entry(is_value=file.kind == "value")
        self._entries[key] = entry  # as the most recently used
        entry.users.add(job)
        async with entry.turn:
            # Permissions do not stop root, and one job must not spoil a file for the next.
            if entry.folder and not await self._is_intact(entry, entry.folder, file):
                self._delete(entry)
            folder = entry.folder or await self._fetch(entry, file, source)
        return folder / ("unpacked" if file.kind == "archive" else f"file/{file.base_name}")

    async def _is_intact(self, entry: _Entry, folder: Path, file: SideFile) -> bool:
        if file.kind == "archive":
            return await asyncio.to_thread(_fingerprint, folder) == entry.fingerprint
        return file.kind == "modules" or _fingerprint(folder) == entry.fingerprint

    async def _fetch(self, entry: _Entry, file: SideFile, source: Source) -> Path:
        folder = self._folder / str(next(self._numbers))
        path, size = folder / "file" / file.base_name, file.size
        try:
            path.parent.mkdir(parents=True)
            await _download(file, source, path)
            path.chmod(0o400)
            mark_copy(path, file.origin)
            if file.kind == "archive":
                from ..formats.archives import unpack

                with path.open("rb") as packed:
                    size += await asyncio.to_thread(unpack, packed, folder / "unpacked", file.name)
            entry.fingerprint = await asyncio.to_thread(_fingerprint, folder)
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, OSError):
                problem = f"cannot store {file.title} in {self._folder}: {error.strerror}"
                raise JobError(f"node {self._node_name} {problem}") from error
            raise
        if file.kind != "modules":
            log.info("received %s (%d bytes)", file.title, file.size)
        entry.folder, entry.size = folder, size
        self._evict()
        return folder

    async def read(self, request: ReadFile) -> Data:
        file = request.file
        entry = self._entries.get(_key(file))
        if entry is None or entry.folder is None:
            raise LinkError("the job's master no longer has that side file")
        path = entry.folder / "file" / file.base_name
        return Data(await asyncio.to_thread(read_at, str(path), request.offset, FILE_PIECE_BYTES))

    def release(self, job: str) -> None:
        for entry in self._entries.values():
            if job in entry.users:
                entry.users.remove(job)
                entry.used_at = time.monotonic()
        self._evict()
        self.drop_idle_values()

    def drop_idle_values(self) -> None:
        """Unlike files, most are never asked for again."""
        size, oldest = 0, time.monotonic() - _VALUES_KEPT_S
        for key, entry in reversed(list(self._entries.items())):
            if entry.is_value and not entry.users:
                size += entry.size
                if size > MAX_SHIPPED_BYTES or entry.used_at < oldest:
                    self._delete(self._entries.pop(key))

    def _evict(self) -> None:
        excess = sum(entry.size for entry in self._entries.values()) - self._limit_bytes
        for key, entry in list(self._entries.items()):
            is_crowded = excess > 0 or len(self._entries) > _MAX_ENTRIES
            if not entry.users and (is_crowded or entry.folder is None):
                excess -= entry.size
                self._delete(self._entries.pop(key))

    def _delete(self, entry: _Entry) -> None:
        if entry.folder is not None:
            asyncio.get_running_loop().run_in_executor(None, shutil.rmtree, entry.folder, True)
        entry.folder, entry.size = None, 0
