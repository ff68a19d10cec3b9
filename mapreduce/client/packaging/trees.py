"""The files of the user's own packages, and of compiled modules and zips."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from typing import NamedTuple

from ...shipping.inheritance import Module, Tree, TreeFiles
from ...shipping.installed import top_of

MAX_BYTES = 64 << 20
_MAX_FILES = 10_000


class _File(NamedTuple):
    path: str
    size: int
    is_program: bool


def _zip_around(path: str) -> str | None:
    while not os.path.exists(path):
        path = os.path.dirname(path)
        if os.path.isfile(path):
            return path
    return None


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except NotADirectoryError:
        with zipfile.ZipFile(archive := _zip_around(path) or path) as members:
            return members.read(path[len(archive) + 1 :])


def trees_of(modules: dict[str, Module]) -> list[Tree]:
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


def files_of(trees: list[Tree], looked_at: list[str]) -> TreeFiles:
    """A tree that is too large stays behind, and is whole only where its own folder is."""
    contents: TreeFiles = {}
    room = MAX_BYTES
    for tree in trees:
        files = _listing(path := os.fsdecode(tree.path), looked_at)
        if files and (size := sum(file.size for file in files)) <= room:
            room -= size
            contents[tree.path] = dict(_contents(files, os.path.dirname(path)))
    return contents


def _contents(files: list[_File], folder: str) -> Iterator[tuple[bytes, tuple[bytes, bool]]]:
    for file in files:
        with contextlib.suppress(
            PermissionError, FileNotFoundError
        ):  # nor could the caller read it
            yield os.fsencode(file.path[len(folder) :]), (read_file(file.path), file.is_program)


def _listing(path: str, looked_at: list[str]) -> list[_File]:
    files, size, archive = [], 0, _zip_around(path)
    seen = [archive] if archive else []
    for file in _zipped(path, archive) if archive else _walk(path, seen):
        files.append(file)
        size += file.size
        if size > MAX_BYTES or len(files) > _MAX_FILES:
            files = []
            break
    looked_at += seen
    return files


def _walk(path: str, seen: list[str]) -> Iterator[_File]:
    """A link to a folder that holds it ends where the system stops following links."""
    seen.append(path)
    if os.path.isdir(path) and os.access(path, os.R_OK):
        for name in sorted(os.listdir(path)):
            if not name.startswith(".") and name != "__pycache__":
                yield from _walk(f"{path}/{name}", seen)
    elif os.path.isfile(path):
        status = os.stat(path)
        yield _File(path, status.st_size, bool(status.st_mode & 0o100))


def _zipped(path: str, archive: str) -> Iterator[_File]:
    with zipfile.ZipFile(archive) as members:
        for member in members.infolist():
            file = f"{archive}/{member.filename}"
            if not member.is_dir() and f"{file}/".startswith(f"{path}/") and "/../" not in file:
                yield _File(file, member.file_size, False)
