"""Gathers the user's own modules, which other hosts lack, and the other files of their packages."""

import functools
import hashlib
import os
import sys
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from ...transport.errors import LimitError
from ..inheritance import Bundle, Module, Tree, TreeFiles
from ..installed import file_of, is_own, top_of
from .imports import find_module, source_imports

MAX_BUNDLE_BYTES = 64 << 20
_MAX_TREE_FILES = 10_000
_SETTLED_NS = 50_000_000  # a file that is younger could change again without a new time

_too_large: set[str] = set()


class Blob(NamedTuple):
    content: bytes
    digest: str

    @classmethod
    def of(cls, value: object) -> "Blob":
        content = msgspec.msgpack.encode(value)
        return cls(content, hashlib.sha256(content).hexdigest())


class _File(NamedTuple):
    path: str
    size: int
    changed_at: int
    is_program: bool


def loaded_own_modules() -> list[str]:
    return [
        name
        for name, module in sys.modules.copy().items()
        if (file := file_of(module)) and is_own(name, file)
    ]


def bundle_modules(names: Iterable[str]) -> Bundle:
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
    trees = _trees_of(modules)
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
        source = _read(file)
    except (OSError, KeyError):  # deleted since it was imported
        return None
    imports = source_imports(source, name if is_package else name.rpartition(".")[0])
    return Module(os.fsencode(file), source, is_package, sorted(imports))


def _zip_around(path: str) -> str | None:
    while not os.path.exists(path):
        path = os.path.dirname(path)
        if os.path.isfile(path):
            return path
    return None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except NotADirectoryError:
        with zipfile.ZipFile(archive := _zip_around(path) or path) as members:
            return members.read(path[len(archive) + 1 :])


def _trees_of(modules: dict[str, Module]) -> list[Tree]:
    trees: dict[str, Tree] = {}
    for name, module in sorted(modules.items()):
        top = top_of(name, file := os.fsdecode(module.file))
        if top in trees:
            continue
        if _zip_around(file):
            trees[top] = Tree(os.fsencode(top), None)
        elif (top != file or module.source is None) and os.path.exists(file):
            status = os.stat(file)
            trees[top] = Tree(os.fsencode(top), (module.file, status.st_ino, status.st_mtime_ns))
    return list(trees.values())


def tree_files(trees: list[Tree]) -> Blob | None:
    """A tree that is too large stays behind, and is whole only where its own folder is."""
    listings, room = [], MAX_BUNDLE_BYTES
    for path in (os.fsdecode(tree.path) for tree in trees):
        files = [] if path in _too_large else _listing(path)
        if sum(file.size for file in files) <= room and files:
            listings.append((path, tuple(files)))
            room -= sum(file.size for file in files)
    if not listings:
        return None
    newest = max(file.changed_at for _, files in listings for file in files)
    is_settled = time.time_ns() - newest > _SETTLED_NS
    return (_packed if is_settled else _packed.__wrapped__)(tuple(listings))


def _listing(path: str) -> list[_File]:
    files, size = [], 0
    for file in _zipped(path, archive) if (archive := _zip_around(path)) else _walk(path):
        files.append(file)
        size += file.size
        if size > MAX_BUNDLE_BYTES or len(files) > _MAX_TREE_FILES:
            _too_large.add(path)
            return []
    return files


def _is_wanted(name: str) -> bool:
    return not name.startswith(".") and name != "__pycache__"


def _walk(path: str) -> Iterator[_File]:
    """A link to a folder that holds it ends where the system stops following links."""
    if os.path.isdir(path) and os.access(path, os.R_OK):
        for name in sorted(filter(_is_wanted, os.listdir(path))):
            yield from _walk(f"{path}/{name}")
    elif os.path.isfile(path):
        status = os.stat(path)
        yield _File(path, status.st_size, status.st_ctime_ns, bool(status.st_mode & 0o100))


def _zipped(path: str, archive: str) -> Iterator[_File]:
    changed_at = os.stat(archive).st_ctime_ns
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            file = f"{archive}/{member.filename}"
            if not member.is_dir() and f"{file}/".startswith(f"{path}/") and "/../" not in file:
                yield _File(file, member.file_size, changed_at, False)


@functools.lru_cache(maxsize=1)
def _packed(listings: tuple[tuple[str, tuple[_File, ...]], ...]) -> Blob:
    contents: TreeFiles = {}
    for path, files in listings:
        tree = contents[os.fsencode(path)] = {}
        for file in files:
            try:
                content = _read(file.path)
            except (PermissionError, FileNotFoundError):  # nor could the caller read it
                continue
            tree[os.fsencode(file.path[len(os.path.dirname(path)) :])] = content, file.is_program
    return Blob.of(contents)
