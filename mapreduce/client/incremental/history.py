"""The causes of a job's last few runs, to say why one could reuse nothing."""

import contextlib
import os
import sys

import msgspec
from xxhash import xxh3_128_digest

from ....transport.errors import DamagedDataError, printable
from .causes import ORDER, Causes
from .store import NoRoomError, Store

_RUNS = 8
_NAMED = 3


class History:
    """Of one program's jobs of one title. Each stage of a run is an entry."""

    def __init__(self, store: Store, title: str) -> None:
        program = os.path.abspath(sys.argv[0]) if sys.argv else ""
        self._store, self._name = store, xxh3_128_digest(ascii([program, title]).encode())
        self._earlier: list[Causes] = []  # the latest first
        with contextlib.suppress(DamagedDataError):
            if stored := store.find(self._name):
                self._earlier = msgspec.msgpack.decode(stored.note, type=list[Causes])

    def changes(self, causes: Causes) -> str | None:
        """Since the earlier run that is most like it. None if there is no such run."""
        if not self._earlier:
            return None
        names = min((_differences(_printable(causes), each) for each in self._earlier), key=len)
        more = f"; and {len(names) - _NAMED} more" * (len(names) > _NAMED)
        return "; ".join(names[:_NAMED]) + more

    def add(self, stages: list[Causes]) -> None:
        latest = list(map(_printable, stages))
        entries = [*latest, *(each for each in self._earlier if each not in latest)]
        entries = entries[: _RUNS * len(latest)]
        if entries != self._earlier:
            draft = os.urandom(16)
            with contextlib.suppress(OSError, NoRoomError):
                self._store.append(draft, b"")
                self._store.commit(draft, self._name, msgspec.msgpack.encode(entries))


def _printable(causes: Causes) -> Causes:
    return {printable(name): digest for name, digest in causes.items()}


def _differences(now: Causes, then: Causes) -> list[str]:
    names = [name for name in now | then if now.get(name) != then.get(name)]
    # What an edited module defines has changed with it.
    edited = tuple(name.replace("the module ", "the variable ") + "." for name in names)
    names = [name for name in names if not name.startswith(edited)]
    return [name for name in names if name != ORDER] or names
