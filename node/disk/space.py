"""How much room a data folder has, and the reserve that lets removals go on when it has none."""

import contextlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..storage.durable import DiskRoom

log = logging.getLogger("gridnode")

_MARGIN_BYTES, _MARGIN_SHARE = 256 << 20, 1 / 10
_RESERVE_BYTES, _RESERVE_SHARE = 8 << 20, 1 / 32
_STEP_BYTES = 256 << 10


class Space:
    """The margin is for upkeep, and writes that are under way.

    The reserve is for when others fill the disk. They would take what is given up of it, so that
    is a little at a time, and only for a write that has just failed.
    """

    def __init__(self, folder: Path, check_files: Callable[[], None] = lambda: None) -> None:
        """The folder counts as gone once that raises an `OSError`."""
        self._check_files = check_files
        self._folder, self._reserve = folder, folder / "reserve"
        self.is_gone = False  # for good, as the open files are not those of any new folder

    def look(self, nodes_on_host: int) -> DiskRoom:
        if self.is_gone:
            return DiskRoom(0, 0)
        try:
            status = os.statvfs(self._folder)
            self._check_files()
        except OSError as error:
            log.error("cannot reach the data folder, so it takes no more writes: %s", error)
            self.is_gone = True
            return DiskRoom(0, 0)
        total, free = status.f_blocks * status.f_frsize, status.f_bavail * status.f_frsize
        margin_bytes = int(min(_MARGIN_BYTES, _MARGIN_SHARE * total))
        reserve_bytes = int(min(_RESERVE_BYTES, _RESERVE_SHARE * total))
        may_refill = free > margin_bytes + reserve_bytes and sys.platform == "linux"
        if may_refill and self._reserved_bytes() < reserve_bytes:
            with contextlib.suppress(OSError), self._reserve.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, reserve_bytes)
        in_all = free // nodes_on_host + self._reserved_bytes()
        return DiskRoom((free - margin_bytes) // nodes_on_host, in_all)

    def _reserved_bytes(self) -> int:
        try:
            return self._reserve.stat().st_size
        except FileNotFoundError:
            return 0

    def draw_on_reserve(self) -> bool:
        """False if none is left."""
        if not (size := self._reserved_bytes()):
            return False
        os.truncate(self._reserve, max(0, size - _STEP_BYTES))
        return True

    def give_up_reserve(self) -> None:
        self._reserve.unlink(missing_ok=True)
