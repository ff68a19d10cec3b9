"""The record of a data folder: its format, whose it is, and its past."""

import os
import re
from pathlib import Path

import msgspec
from xxhash import xxh3_64_intdigest

from ...membership.past import Past
from ...transport.errors import ConfigError
from ...transport.host.twin_file import read_twins

FORMAT = 1
LOCK = "lock"
_TITLE = b"gridnode data folder, format %d\n"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    is_unnamed: bool  # the node that made it was given no name
    discovery: str
    stamp: int
    start: int = 0  # counts the nodes that have run in it
    is_closed: bool = True
    has_data: bool = False
    past: Past = msgspec.field(default_factory=Past)

    def encoded(self) -> bytes:
        return _TITLE % FORMAT + msgspec.msgpack.encode(self)

    @property
    def freshness(self) -> tuple[bool, bool, int, bool]:
        """Of two that are as fresh, the coordinator's may be enough to go on."""
        view = self.past.view
        is_listed = view is not None and not view.listed.keys().isdisjoint(self.past.nodes)
        is_coordinator = view is not None and view.ids[0] in self.past.nodes
        return is_listed, self.has_data, view.number if view else 0, is_coordinator


def record_paths(folder: Path) -> list[Path]:
    return [folder / "record0", folder / "record1"]


def read_record(folder: Path) -> Record | None:
    """None if it has none that is whole."""
    content = read_twins(record_paths(folder))
    if not (title := re.match(_TITLE.replace(b"%d", rb"(\d+)"), content)):
        return None
    if int(title[1]) != FORMAT:
        raise ConfigError(
            f"{folder} is a data folder of format {int(title[1])}, and this release reads format "
            f"{FORMAT}; upgrade gridnode, or pass another --data-dir"
        )
    return msgspec.msgpack.decode(content[title.end() :], type=Record)


def stamp_of(folder: Path) -> int:
    """Copying or moving the folder changes it. Zero if there is no such folder."""
    try:
        status = (folder / LOCK).stat()
    except OSError:
        return 0
    where = os.fsencode(folder.resolve())
    return xxh3_64_intdigest(b"%d %d %s" % (status.st_ino, status.st_ctime_ns, where)) | 1
