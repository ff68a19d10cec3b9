"""Imports the caller's own modules, each job from its own copy."""

import importlib.abc
import importlib.machinery
import os
import sys
from functools import lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import msgspec

# By module name: its file on the caller's host, its source, and whether it is a package.
Bundle = dict[str, tuple[bytes, bytes, bool]]


@lru_cache(maxsize=1024)
def _compile(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


class JobModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def __init__(self, bundle_path: str | None) -> None:
        data = Path(bundle_path).read_bytes() if bundle_path else b"\x80"
        self._bundle = msgspec.msgpack.decode(data, type=Bundle)
        self._set_aside: dict[str, ModuleType] = {}

    def enter(self) -> None:
        if self._bundle:
            self._swap()
            sys.meta_path.insert(0, self)

    def leave(self) -> None:
        if self._bundle:
            sys.meta_path.remove(self)
            self._swap()

    def _swap(self) -> None:
        current = {name: sys.modules.pop(name) for name in self._bundle if name in sys.modules}
        sys.modules.update(self._set_aside)
        self._set_aside = current

    def find_spec(
        self, fullname: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in self._bundle:
            return None
        file, _, is_package = self._bundle[fullname]
        origin = os.fsdecode(file) or None
        spec = importlib.machinery.ModuleSpec(fullname, self, origin=origin)
        spec.has_location = origin is not None
        if is_package:
            spec.submodule_search_locations = [os.path.dirname(origin)] if origin else []
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file, source, _ = self._bundle[module.__name__]
        exec(_compile(source, os.fsdecode(file)), vars(module))
