"""How far each slot's log was synced, kept outside the database.

Damage to SQLite's own log looks like a shorter history, and passes all of SQLite's checks. A file
for each tenure has 16 bytes for each slot: a position and its digest, or zeros.
"""

import errno
import os
import struct
from collections.abc import Mapping
from pathlib import Path

from xxhash import xxh3_64_intdigest

from ...transport.host.folders import sync, sync_folder, write_at
from ..storage.disk import Place

_ENTRY = struct.Struct("<qQ")


def _entry(place: Place, position: int | None) -> bytes:
    if position is None:
        return bytes(_ENTRY.size)
    seed = place.tenure << 32 | place.slot
    return _ENTRY.pack(position, xxh3_64_intdigest(position.to_bytes(8, signed=True), seed))


class Trace:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        paths = [path for path in folder.glob("trace*") if path.name[5:].isdecimal()]
        self._contents = {int(path.name[5:]): bytearray(path.read_bytes()) for path in paths}
        self._files: dict[int, int] = {}  # by tenure
        self._unsynced: set[int] = set()

    @property
    def exists(self) -> bool:
        return any(self._contents.values())

    def positions(self) -> dict[Place, int]:
        found = {}
        for tenure, content in self._contents.items():
            for slot, at in enumerate(range(0, len(content) - _ENTRY.size + 1, _ENTRY.size)):
                place, entry = Place(tenure, slot), content[at : at + _ENTRY.size]
                if entry == _entry(place, position := _ENTRY.unpack(entry)[0]):
                    found[place] = position
        return found

    def note(self, positions: Mapping[Place, int | None]) -> None:
        """None takes an entry away. On a full disk, a new one may be left out."""
        spans: dict[int, tuple[int, int]] = {}
        for place, position in positions.items():
            content = self._contents.setdefault(place.tenure, bytearray())
            start, stop = place.slot * _ENTRY.size, (place.slot + 1) * _ENTRY.size
            if position is None and start >= len(content):
                continue
            content += bytes(max(0, stop - len(content)))
            content[start:stop] = _entry(place, position)
            first, last = spans.get(place.tenure, (start, stop))
            spans[place.tenure] = min(first, start), max(last, stop)
        for tenure, (start, stop) in spans.items():
            try:
                write_at(self._file(tenure), bytes(self._contents[tenure][start:stop]), start)
                self._unsynced.add(tenure)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT) or None in positions.values():
                    raise

    def _file(self, tenure: int) -> int:
        if tenure not in self._files:
            path = self._folder / f"trace{tenure}"
            self._files[tenure] = os.open(path, os.O_CREAT | os.O_WRONLY, 0o600)
            sync_folder(self._folder)
        return self._files[tenure]

    def sync(self) -> None:
        while self._unsynced:
            sync(self._files[self._unsynced.pop()])

    def close(self) -> None:
        while self._files:
            os.close(self._files.popitem()[1])
