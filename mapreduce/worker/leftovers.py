"""Finds what a job has left in its process that cannot be undone, so that no other job meets it."""

import sys
import threading
import traceback
from collections.abc import Iterable
from typing import Any

from ...transport.pickling import ATOMS
from ..installed import is_in_python

_RESTORED = frozenset({"sys", "tempfile"})


class Leftovers:
    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._attributes: dict[str, dict[str, Any]] = {}

    def note_modules(self, names: Iterable[str]) -> None:
        """As they are before a job can have patched them. To watch all would take too long."""
        for name in names:
            if name not in self._attributes and name not in _RESTORED and name in sys.modules:
                attributes = getattr(sys.modules[name], "__dict__", {})
                self._attributes[name] = {
                    key: value
                    for key, value in attributes.items()
                    if not key.startswith("_") and value is not None
                }

    def is_patched(self, names: Iterable[str]) -> bool:
        for name in names:
            now = getattr(sys.modules.get(name), "__dict__", {})
            for key, old in self._attributes.get(name, {}).items():
                if (new := now.get(key)) is not old and not _is_same_constant(old, new):
                    return True
        return False

    def has_users_thread(self) -> bool:
        """Libraries keep threads of their own, which are no harm."""
        threads = set(threading.enumerate()) - self._threads
        frames = sys._current_frames() if threads else {}
        return any(
            isinstance(thread, threading.Timer) or _runs_users_code(frames.get(thread.ident or 0))
            for thread in threads
        )


def _is_same_constant(old: Any, new: Any) -> bool:
    is_constant = type(old) in ATOMS or (type(old) is tuple and ATOMS.issuperset(map(type, old)))
    return is_constant and type(new) is type(old) and new == old


def _runs_users_code(frame: Any) -> bool:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame)) if frame else ()
    return any(not is_in_python(file) and not file.startswith("<frozen") for file in files)
