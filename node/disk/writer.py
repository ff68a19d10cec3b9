"""The thread that writes and syncs commits, so that the node's loop never waits for the disk."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable

from ..storage.disk import Commit
from .database import is_out_of_room
from .files import Files
from .space import Space

log = logging.getLogger("gridnode")

_TIDY_S = 0.1
_RETRY_S = 0.2


class Writer:
    def __init__(
        self,
        files: Files,
        space: Space,
        on_synced: Callable[[], object],
        on_failure: Callable[[Exception], object],
    ) -> None:
        """Both are called in its own thread. After a failure it writes nothing more."""
        self.is_stalled = False  # a commit waits for room
        self.has_failed = False
        self._files, self._space = files, space
        self._on_synced, self._on_failure = on_synced, on_failure
        self._commits = queue.SimpleQueue[Commit | None]()
        self._is_closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="writer", daemon=True)
        self._thread.start()

    def write(self, commit: Commit) -> None:
        self._commits.put(commit)

    def close(self) -> None:
        self._is_closing.set()
        self._commits.put(None)
        self._thread.join()

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            self.has_failed = True
            self._on_failure(error)

    def _serve(self) -> None:
        tidy_at: float | None = time.monotonic()
        while True:
            try:
                wait_s = None if tidy_at is None else max(0, tidy_at - time.monotonic())
                commit = self._commits.get(timeout=wait_s)
            except queue.Empty:
                tidy_at = time.monotonic() + _TIDY_S / 10 if self._tidy() else None
                continue
            if commit is None or not self._write(commit):
                self._tidy()
                return
            del commit
            self._on_synced()
            tidy_at = tidy_at or time.monotonic() + _TIDY_S

    def _write(self, commit: Commit) -> bool:
        """False if the node stops first."""
        while True:
            try:
                self._files.write(commit)
                self.is_stalled = False
                return True
            except (OSError, sqlite3.Error) as error:
                if not is_out_of_room(error):
                    raise
            if not self._space.draw_on_reserve():
                if not self.is_stalled:
                    log.error("the disk of the data folder is full; changes wait for room")
                self.is_stalled = True
                if self._is_closing.wait(_RETRY_S):
                    return False

    def _tidy(self) -> bool:
        try:
            return self._files.tidy(may_copy=not self._is_closing.is_set())
        except (OSError, sqlite3.Error) as error:
            if not is_out_of_room(error):
                raise
            return self._space.draw_on_reserve()  # tidying is what frees room
