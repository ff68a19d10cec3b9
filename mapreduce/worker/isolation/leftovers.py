"""Finds what a job has left in its process that cannot be undone, so that no other job meets it."""

import builtins
import operator
import sys
import threading
import traceback
from collections.abc import Collection, Iterable
from types import FunctionType, ModuleType
from typing import Any

from ....transport.encoding.values import ATOMS
from ...shipping.inheritance import REGISTRARS
from ...shipping.installed import file_of, is_in_python, is_own

_RESTORED = frozenset({"sys", "tempfile"})
_KEEP_TO_CONTEXT = frozenset({"numpy"})  # its settings are context variables, which each job has
_FOLLOW_TZ = frozenset({"altzone", "daylight", "timezone", "tzname"})  # of the module `time`
_IMMUTABLE_TYPE = 1 << 8


class _Namespace:
    def __init__(self, namespace: Any) -> None:
        self._now = now = getattr(namespace, "__dict__", {})
        names = (name for name in list(now) if name[:1] != "_" and name not in _FOLLOW_TZ)
        self._names = [name for name in names if now[name] is not None]
        self._values = [now[name] for name in self._names]
        self._all_names = set(now)

    def _has_gained(self) -> bool:
        if len(self._now) == len(self._all_names) or "__getattr__" in self._now:  # it loads lazily
            return False
        new = (name for name in self._now.keys() - self._all_names if name[:1] != "_")
        return any(not isinstance(self._now[name], ModuleType) for name in new)

    def has_changed(self) -> bool:
        if self._has_gained():
            return True
        values = list(map(self._now.get, self._names))
        if all(map(operator.is_, values, self._values)):
            return False
        return not all(map(_is_same, self._values, values))

    def has_users_function(self) -> bool:
        return any(map(_is_users, self._values))


class _InstalledClass(_Namespace):
    """Libraries keep counts and memos in their classes, so only the user's functions count."""

    def __init__(self, namespace: Any) -> None:
        self._now = vars(namespace)
        self._values = list(self._now.values())

    def has_changed(self) -> bool:
        values = list(self._now.values())
        if len(values) == len(self._values) and all(map(operator.is_, values, self._values)):
            return False
        self._values = values
        return self.has_users_function()


def _is_users(function: Any) -> bool:
    if type(function) in (property, staticmethod, classmethod):
        function = function.fget if type(function) is property else function.__func__
    if type(function) is not FunctionType:
        return False
    if function.__module__ == "__main__":
        return True
    file = function.__globals__.get("__file__")
    return isinstance(file, str) and is_own(function.__globals__.get("__name__", ""), file)


def _namespaces_of(name: str) -> list[_Namespace]:
    """The module, its classes, and the modules in it such as `os.path`."""
    module: Any = sys.modules[name]
    found, is_pythons = [_Namespace(module)], name.partition(".")[0] in sys.stdlib_module_names
    for key, value in list(getattr(module, "__dict__", {}).items()):
        if key.startswith("_"):
            continue
        is_part = type(value) is ModuleType and sys.modules.get(f"{name}.{key}") is value
        is_open_class = issubclass(type(value), type) and not value.__flags__ & _IMMUTABLE_TYPE
        if is_part or (is_pythons and is_open_class and type(value) is type):
            found.append(_Namespace(value))
        elif is_open_class and not is_pythons:
            found.append(_InstalledClass(value))
    return found


class Leftovers:
    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._noted: dict[str, list[_Namespace]] = {}
        self._builtins = len(vars(builtins))

    def note_modules(self, names: Iterable[str]) -> None:
        """As they are before a job can have patched them. To watch all would take too long."""
        for name in names:
            if name not in self._noted and name not in _RESTORED and name in sys.modules:
                self._noted[name] = _namespaces_of(name)

    def is_patched(self, names: Collection[str]) -> bool:
        unseen = [name for name in names if name not in self._noted]
        self.note_modules(unseen)  # which a task has imported, and may have patched at once
        return (
            len(vars(builtins)) != self._builtins
            or any(each.has_users_function() for n in unseen for each in self._noted.get(n, ()))
            or any(each.has_changed() for name in names for each in self._noted.get(name, ()))
        )

    def has_users_thread(self) -> bool:
        """Libraries keep threads of their own, which are no harm."""
        threads = set(threading.enumerate()) - self._threads
        frames = sys._current_frames() if threads else {}
        return any(
            isinstance(thread, threading.Timer) or _runs_users_code(frames.get(thread.ident or 0))
            for thread in threads
        )


def is_librarys_setting(names: Collection[str]) -> bool:
    """Whether an installed package offers one of these. What that sets cannot be put back."""
    if not REGISTRARS.isdisjoint(names):
        return True
    for name, module in sys.modules.copy().items() if names else ():
        if "." in name or name in sys.stdlib_module_names or name in _KEEP_TO_CONTEXT:
            continue
        file = file_of(module)
        if file and not is_own(name, file) and not vars(module).keys().isdisjoint(names):
            return True
    return False


def _is_same(old: Any, new: Any) -> bool:
    is_constant = type(old) in ATOMS or (type(old) is tuple and ATOMS.issuperset(map(type, old)))
    return new is old or (is_constant and type(new) is type(old) and new == old)


def _runs_users_code(frame: Any) -> bool:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame)) if frame else ()
    return any(not is_in_python(file) and not file.startswith("<frozen") for file in files)
