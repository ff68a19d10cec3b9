"""What an incremental job's code has come from in this process, beyond what its caller knows."""

import contextlib
import itertools
import os
import re
import sys
import time
import traceback
from collections.abc import Iterator
from types import CodeType
from typing import Any

from ...transport.host.folders import user_scratch
from ..shipping.installed import file_of, is_in_python, is_own, is_standard, top_of
from ..shipping.packages import digest_and_time
from ..spec import Memoizing

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(\w+)(?:/|\.py$|[^/]*\.so$)")
_PROCESS_BEGAN_NS = time.time_ns()


class _Misses:
    """The last finder. A package may do without another until that is installed."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.isidentifier() and name not in sys.stdlib_module_names:
            self.names.add(name)


_misses = _Misses()
_watchers: list["Dependencies"] = []
_is_auditing = False


def note_misses() -> None:
    if _misses not in sys.meta_path:
        sys.meta_path.append(_misses)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if _watchers and (event == "open" or event == "exec"):
        for watcher in _watchers:
            watcher.note(event, arguments)


class Dependencies:
    def __init__(self, memoizing: Memoizing) -> None:
        self.is_outdated = False  # something on disk is newer than what this process may have read
        self._memoizing, self._began_ns = memoizing, time.time_ns()
        self._own_modules = set(memoizing.own_modules)
        self._folders = tuple(f"{os.fsdecode(each)}/" for each in memoizing.package_folders)
        self._ignored = "/proc/", "/sys/", "/dev/", f"{user_scratch()}/"
        self._path: set[str] = set()
        self._files: set[str] = set()
        self._digests: dict[str, str] = {}
        self._looked_at = 0, 0, 0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        global _is_auditing
        if not _is_auditing:  # a hook cannot be removed, so only such jobs add one
            _is_auditing = True
            sys.addaudithook(_audit)
        note_misses()
        _watchers.append(self)
        try:
            yield
        finally:
            _watchers.remove(self)

    def note_path(self) -> None:
        """Before any of the job's code has run, which may add to it."""
        if not self._path:
            self._path = _search_path()

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Code that is run from a file, what users' imports read, and their packages' data."""
        if event == "exec":
            path = arguments[0].co_filename if type(arguments[0]) is CodeType else None
        else:
            path = None if arguments[2] & (os.O_WRONLY | os.O_CREAT) else arguments[0]
        if not isinstance(path, str | bytes | os.PathLike):
            return
        with contextlib.suppress(OSError):  # the working folder is gone
            path = os.path.abspath(os.fsdecode(path))
            if path in self._files or path.startswith(self._ignored) or is_in_python(path):
                return
            is_code = event == "exec" or path.endswith(".py")
            is_wanted = is_code or path.startswith(self._folders) or _is_users_import()
            if not is_wanted or path.endswith(".pyc") or _is_for_a_traceback():
                return
            if os.path.isfile(path) or (event == "open" and not os.path.exists(path)):
                self._files.add(path)

    def digests(self) -> dict[str, str] | None:
        """For a memo. None if what is on disk may not be what this process runs."""
        state = len(sys.modules), len(self._files), len(_misses.names)
        if state != self._looked_at and not self.is_outdated:
            self._looked_at, self._digests = state, {}
            for name, read_after_ns in self._names().items():
                self._digests[name], changed_ns = digest_and_time(name)
                self.is_outdated |= changed_ns > read_after_ns
        return None if self.is_outdated else self._digests

    def _names(self) -> dict[str, int]:
        """Each with the time after which this process has read it, or has found it missing."""
        names = dict.fromkeys(self._memoizing.imports, 2**63)
        names |= dict.fromkeys(_misses.names - self._own_modules, _PROCESS_BEGAN_NS)
        files = dict.fromkeys(self._files, self._began_ns)
        for folder in _search_path() - self._path:
            missed = (f"{folder}/{name}{end}" for name in _misses.names for end in ("", ".py"))
            files |= dict.fromkeys(itertools.filterfalse(os.path.exists, missed), self._began_ns)
        for name, module in sys.modules.copy().items():
            file, top = file_of(module), name.partition(".")[0]
            files.pop(file, None)
            if not file or name in self._own_modules or name.startswith("__") or is_standard(file):
                continue
            # Some packages load their parts under other names, by which nothing would find them.
            if installed := _INSTALLED.match(file):
                top = installed[1]
            elif top != "gridnode" and os.path.dirname(top_of(name, file)) not in self._path:
                names.pop(top, None)
                top = os.path.abspath(top_of(name, file))
            # A worker imports users' modules anew for each job.
            names[top] = self._began_ns if is_own(name, file) else _PROCESS_BEGAN_NS
        return files | names


def _search_path() -> set[str]:
    return {os.path.abspath(each) for each in sys.path if isinstance(each, str)}


def _is_for_a_traceback() -> bool:
    """Or for a warning, or for a sample of the task's stack."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_globals.get("__name__") == "linecache" for frame, _ in frames)


def _is_users_import() -> bool:
    frame = sys._getframe()
    while (frame := frame.f_back) is not None:
        if frame.f_code.co_name == "<module>":
            runner = frame.f_back.f_code.co_filename if frame.f_back else ""
            return runner.startswith("<frozen import") and not is_in_python(
                frame.f_code.co_filename
            )
    return False
