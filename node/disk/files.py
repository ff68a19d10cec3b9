"""A store's `Disk`, made of a database, packs and a trace."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from ...transport.host.folders import sync
from ..storage.disk import NEVER, Commit, Discard, Place
from . import database
from .database import Database
from .packs import Extent, Packs
from .record import record_paths
from .trace import Trace

_BLOCKS = "blocks"
JOB_HISTORY = "jobs"  # a folder beside them


def _data_files(folder: Path) -> list[Path]:
    return [*folder.glob(f"{database.NAME}*"), *folder.glob("trace*")]


def has_files(folder: Path) -> bool:
    return bool(_data_files(folder)) or any(folder.glob(f"{_BLOCKS}/*"))


def erase_files(folder: Path) -> None:
    for path in _data_files(folder):
        path.unlink()
    for name in (_BLOCKS, JOB_HISTORY):
        shutil.rmtree(folder / name, ignore_errors=True)


def copy_files(folder: Path, destination: Path) -> None:
    """While nothing writes. The packs take no more room, as they never change."""
    for path in _data_files(folder):
        if not path.name.endswith("-shm"):
            with open(shutil.copy(path, destination), "ab") as copy:
                sync(copy.fileno())
    (destination / _BLOCKS).mkdir(mode=0o700)
    for path in folder.glob(f"{_BLOCKS}/*"):
        try:
            os.link(path, destination / _BLOCKS / path.name)
        except PermissionError:  # the filesystem has no links
            shutil.copy(path, destination / _BLOCKS)


class Files:
    def __init__(
        self, folder: Path, expected: list[Place], was_closed: bool, set_aside: Callable[[], None]
    ) -> None:
        """`expected` are the replicas that it may have had, if all trace of them is gone."""
        path, self._set_aside = folder / database.NAME, set_aside
        self._folder, self._trace = folder, Trace(folder)
        # A node that was killed has left its last commits in SQLite's own log.
        may_be_short = not (was_closed or database.has_log(path) or self._trace.exists)
        is_whole = path.exists() and database.is_sound(path)
        if (may_be_short or not is_whole) and not self._trace.positions():
            self._trace.note(dict.fromkeys(expected, NEVER))
            self._trace.sync()
        if not is_whole and path.exists():
            set_aside()
            database.rebuild(path)
        self._database = Database(path)
        self._packs = Packs(folder / _BLOCKS, self._database.extents())
        self._appended: dict[int, Extent] = {}  # of a commit, which must not take that room again
        in_use = [*folder.glob(f"{database.NAME}*"), *record_paths(folder)]
        self._as_opened = {path: path.stat() for path in in_use if path.exists()}

    def check_in_place(self) -> None:
        """Writes to a file that was deleted would still succeed."""
        for path, opened in self._as_opened.items():
            if not os.path.samestat(path.stat(), opened):
                raise OSError(f"{path} was replaced")
        self._packs.check_in_place()

    def bytes_in_use(self) -> int:
        """Of its whole folder. The packs are too many to look at each."""
        total = self._packs.size
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # it has just been removed
                total += path.stat().st_blocks * 512
        return total

    def traced(self) -> Mapping[Place, int]:
        return self._trace.positions()

    def places(self) -> Collection[Place]:
        return self._database.places()

    def checkpoint(self, place: Place) -> bytes | None:
        return self._database.checkpoint(place)

    def log(self, place: Place, after: int) -> Iterator[bytes]:
        return self._database.log(place, after)

    def block_ids(self) -> Collection[int]:
        return self._packs.ids

    def block(self, block_id: int) -> bytes:
        return self._packs.read(block_id)

    # For the one thread that writes

    def write(self, commit: Commit) -> None:
        """If it fails for want of room, it may be tried again."""
        if commit.set_aside:
            self._packs.close()
            self._set_aside()
            commit.set_aside = False
        if discarded := [step.place for step in commit.steps if type(step) is Discard]:
            self._trace.note(dict.fromkeys(discarded))  # first, or they would look damaged
            self._trace.sync()
        freed = set(commit.freed)
        blocks = {key: data for key, data in commit.blocks.items() if key not in freed}
        extents = self._appended = self._appended or (self._packs.append(blocks) if blocks else {})
        self._database.write(commit.steps, extents, commit.freed)
        self._appended = {}
        positions = {
            step.place: None if type(step) is Discard else step.position for step in commit.steps
        }
        self._trace.note({place: at for place, at in positions.items() if at is not None})
        if extents or freed:
            self._packs.settle(extents, freed)

    def tidy(self, may_copy: bool) -> bool:
        """One step of what can wait. True if there is more."""
        self._trace.sync()
        pack = self._packs.sparsest() if may_copy else None
        if pack is not None:
            extents = self._packs.append(self._packs.take_living(pack))
            self._database.write([], extents, [])
            self._packs.settle(extents, ())
        return self._database.shrink() or pack is not None

    def close(self) -> None:
        for part in (self._database, self._packs, self._trace):
            part.close()
