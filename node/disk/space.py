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


class Space:
    """The margin is for upkeep, and writes that are under way.

    The reserve is for when others fill the disk.
    """

    def __init__(self, folder: Path, check_files: Callable[[], None] = lambda: None) -> None:
        """The folder counts as gone once that raises an `OSError`."""
        self._check_files = check_files
        self._folder, self._reserve = folder, folder / "reserve"
        self._has_reserve = False
        self.is_gone = False  # for good, as the open files are not those of any new folder

    def look(self) -> DiskRoom:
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
        if self._has_reserve and free < reserve_bytes:
            self.give_up_reserve()
        elif (
            not self._has_reserve
            and free > margin_bytes + reserve_bytes
            and sys.platform == "linux"
        ):
            self._has_reserve = True
            with contextlib.suppress(OSError), self._reserve.open("ab") as file:
                os.posix_fallocate(file.fileno(), 0, reserve_bytes)
        return DiskRoom(free - margin_bytes, free)

    def give_up_reserve(self) -> bool:
        """False if it had none."""
        try:
            self._reserve.unlink()
        except FileNotFoundError:
            return False
        self._has_reserve = False
        return True
