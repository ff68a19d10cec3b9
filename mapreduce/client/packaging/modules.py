"""Gathers the user's own modules, which other hosts lack."""

import operator
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from ....transport.encoding.pieces import Blob, blob_of
from ....transport.errors import LimitError
from ...shipping.inheritance import Bundle, Module
from ...shipping.installed import file_of, is_own
from ...spec import MODULES, TREES
from .imports import find_module, imports_and_settings
from .trees import files_of, read_file, trees_of

MAX_BUNDLE_BYTES = 64 << 20
_SETTLED_NS = 50_000_000  # a file that is younger could change again without a new time


def _blob(value: Any) -> Blob:
    return blob_of([msgspec.msgpack.encode(value)])


class OwnModules:
    """As they are on disk. It serves job after job, until anything that it rests on changes."""

    def __init__(self, named: frozenset[str], is_private: bool) -> None:
        began, self._asked = time.time_ns(), (named, is_private, sys.path.copy())
        loaded = sys.modules.copy()
        self._loaded = list(loaded.values())
        # Cached values may be instances of the loaded ones' classes, so they go in any case.
        own = [name for name, module in loaded.items() if is_own(name, file_of(module))]
        self.bundle = bundle = _bundle([*own, *named])
        self.blobs = {MODULES: _blob(bundle)} if bundle.modules else {}
        files = [os.fsdecode(module.file) for module in bundle.modules.values()]
        paths = [*files, *map(os.path.dirname, files), *(entry or "." for entry in sys.path)]
        # A private cluster sees this host's folders, and needs copies only of what is in a zip.
        if contents := files_of([t for t in bundle.trees if not (is_private and t.witness)], paths):
            self.blobs[TREES] = _blob(contents)
        self._paths = list(dict.fromkeys(paths))
        self._stamps = list(map(_stamp, self._paths))
        self._is_settled = all(changed_at < began - _SETTLED_NS for changed_at, _ in self._stamps)

    def is_current(self, named: frozenset[str], is_private: bool) -> bool:
        loaded = list(sys.modules.values())
        return (
            self._is_settled
            and self._asked == (named, is_private, sys.path)
            and len(loaded) == len(self._loaded)
            and all(map(operator.is_, loaded, self._loaded))
            and list(map(_stamp, self._paths)) == self._stamps
        )


def _stamp(path: Any) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except (OSError, TypeError):
        return 0, 0
    return status.st_ctime_ns, status.st_ino


_latest: OwnModules | None = None


def own_modules(named: frozenset[str], is_private: bool) -> OwnModules:
    global _latest
    found = _latest
    if found is None or not found.is_current(named, is_private):
        found = _latest = OwnModules(named, is_private)
    return found


def _bundle(names: Iterable[str]) -> Bundle:
    """Those of these that are the user's own, with all such that they may import."""
    pending, modules, seen, size = list(names), dict[str, Module](), set[str](), 0
    while pending:
        name = pending.pop()
        if name in seen or name.partition(".")[0] in sys.stdlib_module_names:
            continue
        seen.add(name)
        pending += [name.rpartition(".")[0]] if "." in name else []
        if module := _own_module(name):
            modules[name] = module
            pending += module.imports
            size += len(module.source or b"")
        if size > MAX_BUNDLE_BYTES:
            raise LimitError("the job's own modules are past 64 MiB; install them on the nodes")
    trees = trees_of(modules)
    for name, module in list(modules.items()):
        folder = os.path.dirname(module.file) if module.is_package else module.file
        while name := name.rpartition(".")[0]:
            folder = os.path.dirname(folder)
            modules.setdefault(name, Module(folder + b"/__init__.py", b"", True, [], True))
    return Bundle(dict(sorted(modules.items())), trees)


def _own_module(name: str) -> Module | None:
    spec = find_module(name)
    if spec is None or not spec.origin or not is_own(name, spec.origin):
        return None
    file, is_package = os.path.abspath(spec.origin), spec.submodule_search_locations is not None
    if not file.endswith(".py"):
        return Module(os.fsencode(file), None, is_package, [])
    try:
        source = read_file(file)
    except (OSError, KeyError):  # deleted since it was imported
        return None
    imports, settings = imports_and_settings(
        source, name if is_package else name.rpartition(".")[0]
    )
    return Module(os.fsencode(file), source, is_package, imports, settings_named=settings)
