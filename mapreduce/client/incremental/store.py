"""A private folder of checksummed files within a limit. Any number of processes may share it.

A file holds its content, a note, the note's length, and a checksum of those and of its name. It is
written under another name first, and never synced: whatever is lost or damaged is only missed.
"""

import contextlib
import os
import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_128_digest

from ....transport.errors import DamagedDataError
from ....transport.host.folders import private_folder
from ...formats.checksums import checksums_of

_NAME = re.compile(r"[0-9a-f]{32}(\.draft)?")
_LENGTH_BYTES, _CHECKSUM_BYTES = 4, 16
_LEAST_BYTES = 16 << 10  # that a file counts as, which limits their number too
_SPARE_BYTES, _SPARE_SHARE = 1 << 30, 0.05  # the less of the two stays free on the disk
_DRAFT_LIFE_NS = 24 * 3600 * 10**9  # after that, its writer is taken to have been killed


class Stored(NamedTuple):
    path: Path
    size: int  # of its content
    checksums: bytes
    note: bytes


class _Listed(NamedTuple):
    used_ns: int
    size: int
    path: str


class NoRoomError(Exception):
    pass


class Store:
    """For one run, which never drops what it has used to make room for more."""

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self._folder, self._max_bytes = private_folder(folder), max_bytes
        self._began_ns = time.time_ns()
        self._drafts: dict[Path, int] = {}  # with their sizes
        self._old: list[_Listed] | None = None  # the oldest last
        self._used_bytes = 0

    def find(self, name: bytes) -> Stored | None:
        """From any thread. A damaged one is removed, and raises."""
        path = self._folder / name.hex()
        try:
            with path.open("rb", buffering=0) as file:
                stored = _read(path, file.fileno())
        except OSError:
            return None
        with contextlib.suppress(OSError):
            _touch(path) if stored else path.unlink()
        if stored is None:
            raise DamagedDataError(str(path))
        return stored

    def append(self, draft: bytes, data: bytes) -> None:
        """An `OSError` or a `NoRoomError` discards the draft, as with `commit`."""
        path = self._draft_path(draft)
        flags = os.O_WRONLY | os.O_APPEND | (0 if path in self._drafts else os.O_CREAT | os.O_TRUNC)
        size = self._drafts.get(path, 0)
        try:
            self._make_room(_counted(size + len(data)) - (_counted(size) if size else 0))
            self._drafts[path] = size + len(data)
            with open(os.open(path, flags, 0o600), "wb") as file:
                file.write(data)
        except (OSError, NoRoomError):
            self._discard(path)
            raise

    def commit(self, draft: bytes, name: bytes, note: bytes) -> None:
        path = self._draft_path(draft)
        try:
            with path.open("rb", buffering=0) as file:
                checksums = checksums_of(file.fileno(), 0, self._drafts[path])
            digest = _trailer_digest(name.hex(), checksums, note)
            self.append(draft, note + len(note).to_bytes(_LENGTH_BYTES) + digest)
            _touch(path)
            path.rename(self._folder / name.hex())
        finally:
            self._discard(path)

    def close(self) -> None:
        """Other runs may have added files meanwhile, and the limit may be lower than it was."""
        for path in list(self._drafts):
            self._discard(path)
        with contextlib.suppress(OSError):
            listed = self._list()
            used = sum(each.size for each in listed)
            while used > self._max_bytes:
                used -= listed[-1].size
                Path(listed.pop().path).unlink(missing_ok=True)

    def _draft_path(self, draft: bytes) -> Path:
        return self._folder / f"{draft.hex():0>32}.draft"

    def _discard(self, path: Path) -> None:
        self._drafts.pop(path, None)
        with contextlib.suppress(OSError):
            path.unlink()

    def _list(self) -> list[_Listed]:
        """The oldest last."""
        listed = []
        for entry in os.scandir(self._folder):
            with contextlib.suppress(FileNotFoundError):
                if name := _NAME.fullmatch(entry.name):
                    status = entry.stat(follow_symlinks=False)
                    if name[1] and status.st_mtime_ns < self._began_ns - _DRAFT_LIFE_NS:
                        os.unlink(entry.path)
                    else:
                        listed.append(
                            _Listed(status.st_mtime_ns, _counted(status.st_size), entry.path)
                        )
        return sorted(listed, reverse=True)

    def _make_room(self, size: int) -> None:
        if self._old is None:
            listed = self._list()
            self._old = [each for each in listed if each.used_ns < self._began_ns]
            self._used_bytes = sum(each.size for each in listed)
        while size and (problem := self._why_no_room(size)):
            if not self._old:
                raise NoRoomError(problem)
            self._used_bytes -= self._old[-1].size
            Path(self._old.pop().path).unlink(missing_ok=True)
        self._used_bytes += size

    def _why_no_room(self, size: int) -> str:
        if self._used_bytes + size > self._max_bytes:
            return f"that would pass the limit of {self._max_bytes:,} bytes"
        disk = shutil.disk_usage(self._folder)
        is_full = disk.free - size < min(_SPARE_BYTES, _SPARE_SHARE * disk.total)
        return "the disk is nearly full" if is_full else ""


def _counted(size: int) -> int:
    return max(size, _LEAST_BYTES)


def _touch(path: Path) -> None:
    """By the precise clock, as the system's own stamps lag behind it."""
    now = time.time_ns()
    os.utime(path, ns=(now, now))


def _trailer_digest(name: str, checksums: bytes, note: bytes) -> bytes:
    return xxh3_128_digest(name.encode() + len(checksums).to_bytes(8) + checksums + note)


def _read(path: Path, descriptor: int) -> Stored | None:
    end = os.fstat(descriptor).st_size - _LENGTH_BYTES - _CHECKSUM_BYTES
    trailer = os.pread(descriptor, _LENGTH_BYTES + _CHECKSUM_BYTES, max(end, 0))
    size = end - int.from_bytes(trailer[:_LENGTH_BYTES])
    if size < 0:
        return None
    checksums, note = checksums_of(descriptor, 0, size), os.pread(descriptor, end - size, size)
    is_whole = _trailer_digest(path.name, checksums, note) == trailer[_LENGTH_BYTES:]
    return Stored(path, size, checksums, note) if is_whole else None
