"""The files that hold blocks end to end. They only grow, and go once their blocks have."""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ...transport.host.folders import sync, sync_folder, write_at

_PACK_BYTES = 8 << 20
_DEAD_BYTES_WORTH_COPYING = 64 << 10
_BLOCKS_PER_WRITE = 512


class Extent(NamedTuple):
    pack: int
    offset: int
    size: int


class Packs:
    """One thread writes, and any may `read`."""

    def __init__(self, folder: Path, extents: dict[int, Extent]) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._extents, self._lock = folder, extents, threading.Lock()
        paths = [path for path in folder.iterdir() if path.name.isdecimal()]
        self._sizes = {int(path.name): path.stat().st_size for path in paths}
        self._living = Counter[int]()  # bytes, by pack
        for extent in extents.values():
            self._living[extent.pack] += extent.size
        self._last = max([*self._sizes, *self._living], default=0)
        self._file: int | None = None  # of the last, while it takes more
        self._checked_at = 0

    @property
    def ids(self) -> Collection[int]:
        return self._extents.keys()

    @property
    def size(self) -> int:
        return sum(self._sizes.copy().values())  # a copy, as the writer goes on

    def read(self, block_id: int) -> bytes:
        """Short or empty if it is damaged."""
        with contextlib.suppress(KeyError, FileNotFoundError), contextlib.ExitStack() as stack:
            with self._lock:
                pack, offset, size = self._extents[block_id]
                file = stack.enter_context(open(self._folder / str(pack), "rb", buffering=0))
            with contextlib.suppress(OSError):
                return os.pread(file.fileno(), min(size, self._sizes.get(pack, 0)), offset)
        return b""

    def check_in_place(self) -> None:
        if (changed_at := self._folder.stat().st_mtime_ns) != self._checked_at:
            with self._lock:
                needed = {str(pack) for pack in list(self._sizes) if self._living[pack]}
                if missing := needed.difference(os.listdir(self._folder)):
                    raise OSError(f"{self._folder / missing.pop()} was deleted")
            self._checked_at = changed_at

    def append(self, blocks: Mapping[int, bytes]) -> dict[int, Extent]:
        """They are synced, and count once `settle` has their extents."""
        file = self._open()
        extents, start = {}, self._sizes[self._last]
        end = start
        for block_id, data in blocks.items():
            extents[block_id] = Extent(self._last, end, len(data))
            end += len(data)
        try:
            _write_all(file, list(blocks.values()), start)
        except OSError:
            os.ftruncate(file, start)
            raise
        sync(file)
        self._sizes[self._last] = end
        return extents

    def _open(self) -> int:
        if self._file is not None and self._sizes[self._last] >= _PACK_BYTES:
            self.close()
        if self._file is None:
            self._last += 1
            self._file = os.open(self._folder / str(self._last), os.O_CREAT | os.O_WRONLY, 0o600)
            self._sizes[self._last] = 0
            sync_folder(self._folder)
        return self._file

    def settle(self, extents: Mapping[int, Extent], freed: Iterable[int]) -> None:
        """Once the database says so too."""
        with self._lock:
            for block_id in (*extents, *freed):
                if old := self._extents.pop(block_id, None):
                    self._living[old.pack] -= old.size
            for block_id, extent in extents.items():
                self._extents[block_id] = extent
                self._living[extent.pack] += extent.size
        for pack in [pack for pack in self._sizes if not self._living[pack]]:
            if pack == self._last:
                self.close()
            (self._folder / str(pack)).unlink(missing_ok=True)
            del self._sizes[pack], self._living[pack]

    def sparsest(self) -> int | None:
        """A pack of which more than a third is dead."""
        dead = {pack: size - self._living[pack] for pack, size in self._sizes.items()}
        sparse = [p for p in dead if dead[p] > max(self._sizes[p] // 3, _DEAD_BYTES_WORTH_COPYING)]
        return min(sparse, key=lambda pack: self._living[pack] / self._sizes[pack], default=None)

    def take_living(self, pack: int) -> dict[int, bytes]:
        """Some of its blocks, to be appended anew. Damage travels with them, to be found later."""
        if pack == self._last:
            self.close()
        blocks, size = {}, 0
        for block_id in [key for key, extent in self._extents.items() if extent.pack == pack]:
            blocks[block_id] = self.read(block_id) or b"?"
            if (size := size + len(blocks[block_id])) >= _PACK_BYTES // 2:
                break
        return blocks

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None


def _write_all(file: int, blocks: list[bytes], offset: int) -> None:
    """In few calls, as this thread must wait for the GIL after each."""
    for at in range(0, len(blocks), _BLOCKS_PER_WRITE):
        some = blocks[at : at + _BLOCKS_PER_WRITE]
        written, size = os.pwritev(file, some, offset), sum(map(len, some))
        if written < size:
            write_at(file, b"".join(some)[written:], offset + written)
        offset += size
