"""Joins a node's data folder to its loop."""

import asyncio
import functools
import logging
import os
import sqlite3
import time
from collections.abc import Callable

from ...membership.consensus.vote_store import FolderNote
from ...membership.past import Past
from ...transport.errors import DamagedDataError, DiskFullError, GridError
from ..config.model import Config
from ..disk.cluster_folder import ClusterFolder
from ..disk.data_folder import DataFolder
from ..disk.database import is_out_of_room
from ..disk.space import Space
from ..disk.writer import Writer
from ..host import Folder
from ..storage.disk import Commit
from ..storage.durable import DiskRoom

log = logging.getLogger("gridnode")


def mention_unused_folders(config: Config) -> None:
    cluster = ClusterFolder(config)
    if config.private_key is None and cluster.data_folders():
        log.warning("persistence is off, so the data in %s stays untouched", cluster.path)


class Persistence:
    def __init__(self, config: Config, default_name: str) -> None:
        try:
            self.folder = DataFolder(config, default_name)
        except (OSError, sqlite3.Error) as error:
            failure = f"cannot open the data in {ClusterFolder(config).path}"
            if is_out_of_room(error):
                raise DiskFullError(f"{failure}: its disk is full; free 10 MB there") from None
            raise GridError(f"{failure}: {error}") from None
        self._space = Space(self.folder.path, self.folder.files.check_in_place)
        self._writer: Writer | None = None

    def note(self, me: int) -> FolderNote:
        record, past = self.folder.record, self.folder.past
        nodes = (me,) if past.is_copy else (*past.nodes, me)
        return FolderNote(os.fsencode(self.folder.path), record.stamp, record.start, nodes)

    def opened(self, now: float) -> Folder:
        return Folder(self.folder.past, self.folder.files, time.time() - now)

    def start(self, on_synced: Callable[[], None], on_failure: Callable[[GridError], None]) -> None:
        loop = asyncio.get_running_loop()

        def fail(error: Exception) -> None:
            text = (
                f"cannot write to {self.folder.path}: {error}; start this node again to repair it"
            )
            loop.call_soon_threadsafe(on_failure, DamagedDataError(text))

        synced = functools.partial(loop.call_soon_threadsafe, on_synced)
        self._writer = Writer(self.folder.files, self._space, synced, fail)

    def write(self, commit: Commit) -> None:
        assert self._writer is not None
        self._writer.write(commit)

    def save(self, past: Past) -> None:
        while True:
            try:
                return self.folder.save(past)
            except DiskFullError:  # all of the record is written anew, so this is no second sync
                if not self._space.draw_on_reserve():
                    raise

    def room(self, nodes_on_host: int) -> DiskRoom:
        if self._writer is not None and self._writer.is_stalled:
            return DiskRoom(0, 0)
        return self._space.look(nodes_on_host)

    @property
    def is_folder_gone(self) -> bool:
        return self._space.is_gone

    def close(self, has_handed_over: bool) -> None:
        if self._writer is not None:
            self._writer.close()
        is_sound = self._writer is not None and not self._writer.has_failed
        self.folder.close(is_sound, has_handed_over)
