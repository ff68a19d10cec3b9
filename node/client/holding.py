"""Caches that live only as long as this process wants them, as those of persisted streams do."""

import contextlib
import os
import threading
from collections.abc import Callable

from ...membership.catalog import Remove
from ...transport.errors import GridError, NoSuchCacheError
from ...transport.wire.blocking import BlockingLink
from ...transport.wire.frames import Done, expect
from ..messages import HoldCaches


class HeldCaches:
    """They are tied to one link, so its node removes them if this process is killed."""

    def __init__(
        self, connect: Callable[[], BlockingLink], command: Callable[[Remove], None]
    ) -> None:
        self._connect, self._command = connect, command
        self._names: set[str] = set()
        self._link: BlockingLink | None = None
        self._turn, self._pid = threading.Lock(), os.getpid()

    def _forget_parents(self) -> None:
        if self._pid != os.getpid():
            self._names, self._link = set(), None
            self._turn, self._pid = threading.Lock(), os.getpid()

    def hold(self, name: str) -> None:
        self._forget_parents()
        with self._turn:
            if self._link is not None and self._link.has_ended():
                self._link.close()
                self._link = None
            self._link = self._link or self._connect()
            self._names.add(name)
            expect(self._link.request(HoldCaches(sorted(self._names))), Done)

    def release(self, name: str) -> None:
        self._names.discard(name)
        with contextlib.suppress(NoSuchCacheError):
            self._command(Remove(name))

    def close(self) -> None:
        self._forget_parents()
        with contextlib.suppress(GridError):
            for name in list(self._names):
                self.release(name)
        if self._link is not None:
            self._link.close()
