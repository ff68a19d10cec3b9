"""A small record that outlives a crash in mid-write, a full disk, and damage to one of its copies.

Each save goes to two files in turn, in place, and the files take their room in advance. A file is a
revision, a length, the XXH3-64 of the body seeded with that revision, and the body.
"""

import contextlib
import os
import struct
from collections.abc import Sequence
from pathlib import Path

from xxhash import xxh3_64_intdigest

from .folders import sync, sync_folder, write_at

_HEADER = struct.Struct("<QIQ")
_LEAST_ROOM_BYTES = 128 << 10


def _read_copy(path: Path) -> tuple[int, bytes]:
    """Revision zero if it is not whole."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        revision, length, digest = _HEADER.unpack_from(content.ljust(_HEADER.size))
        body = content[_HEADER.size : _HEADER.size + length]
        if xxh3_64_intdigest(body, revision) == digest:
            return revision, body
    return 0, b""


def read_twins(paths: Sequence[Path]) -> bytes:
    """Empty if neither is whole."""
    return max(map(_read_copy, paths))[1]


class TwinFile:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.trouble: OSError | None = None  # why the next record may not be saved
        revisions = {path: _read_copy(path)[0] for path in paths}
        self._revision = max(revisions.values())
        # The worse one first. They are kept open, so that a lack of descriptors stops no save.
        in_order = sorted(paths, key=revisions.__getitem__)
        self._files = [os.open(path, os.O_CREAT | os.O_WRONLY, 0o600) for path in in_order]
        self._unlisted_in: Path | None = paths[0].parent
        self._longest = self._room_bytes = 0

    def save(self, body: bytes, is_durable: bool) -> bool:
        self._revision += 1
        content = _HEADER.pack(self._revision, len(body), xxh3_64_intdigest(body, self._revision))
        is_saved = False
        try:
            self._write(content + body, is_durable)
            is_saved = True
            self._make_room(len(body))
            self.trouble = None
        except OSError as error:
            self.trouble = error
        return is_saved

    def _write(self, content: bytes, is_durable: bool) -> None:
        for _ in range(len(self._files)):
            write_at(self._files[0], content, 0)
            if is_durable:
                sync(self._files[0])
            self._files.reverse()  # so after a failure, the one that it has torn comes first
        if is_durable and self._unlisted_in:
            sync_folder(self._unlisted_in)
            self._unlisted_in = None

    def _make_room(self, length: int) -> None:
        # The next record may hold two views where this holds one, and views grow.
        # By the longest so far, or the trouble would come and go with each ballot.
        self._longest = max(self._longest, length)
        if 3 * self._longest < self._room_bytes:
            return
        wanted = max(_LEAST_ROOM_BYTES, 6 * self._longest)
        for file in self._files:
            size = os.fstat(file).st_size
            write_at(file, bytes(max(0, wanted - size)), size)
        self._room_bytes = wanted

    def close(self) -> None:
        while self._files:
            os.close(self._files.pop())
