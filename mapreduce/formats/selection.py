"""Which files a name or a pattern means, on this host and behind a URL alike."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Iterator
from typing import Any, Protocol
from urllib.parse import unquote

from ...transport.errors import InputError

SUCCESS = "_SUCCESS"
# `Path` leaves a URL only one of its slashes.
_FILE_URL = re.compile(r"(?is)file:(?://(?:localhost)?|(?!//))(/.*)")
_WILDCARD = re.compile(r"[*?[]")
# What Hadoop, Spark, Hive and Dask put in a folder of output.
_SIGN_OF_OUTPUT = re.compile(r"_SUCCESS$|part-([mr]-)?\d{5}|part\.\d+\.")
_FOLDER_OF_OUTPUT = re.compile(r"_temporary$|\w+=.")


class FileTree(Protocol):
    def exists(self, path: str) -> bool: ...
    def is_folder(self, path: str) -> bool: ...
    def names_in(self, folder: str) -> list[str]: ...
    def identity(self, folder: str) -> str: ...


class LocalTree:
    def exists(self, path: str) -> bool:
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path or ".")

    def names_in(self, folder: str) -> list[str]:
        return os.listdir(folder or ".")

    def identity(self, folder: str) -> str:
        return os.path.realpath(folder)


class RemoteTree:
    """One of fsspec's file systems. What a listing has said is not asked again."""

    def __init__(self, system: Any) -> None:
        self._system = system
        self._is_folder: dict[str, bool] = {}

    def exists(self, path: str) -> bool:
        if path not in self._is_folder:
            try:  # not `exists`, which takes a refusal or an outage for absence
                self._is_folder[path] = self._system.info(path)["type"] == "directory"
            except FileNotFoundError:
                return False
        return True

    def is_folder(self, path: str) -> bool:
        return not path.strip("/") or (self.exists(path) and self._is_folder[path])

    def names_in(self, folder: str) -> list[str]:
        kinds: dict[str, bool] = {}
        for entry in self._system.ls(folder, detail=True):
            if (path := entry["name"].strip("/")) != folder.strip(
                "/"
            ):  # else the folder's own mark
                name, is_folder = posixpath.basename(path), entry["type"] == "directory"
                if kinds.setdefault(name, is_folder) != is_folder and entry.get("size"):
                    raise InputError(f"{path} is both a file and a folder; name what you mean")
                kinds[name] |= is_folder
        self._is_folder |= {posixpath.join(folder, name): kind for name, kind in kinds.items()}
        return list(kinds)

    def identity(self, folder: str) -> str:
        return folder


def path_of_url(name: str) -> str | None:
    """None unless it is a `file:` URL of this host."""
    if not (match := _FILE_URL.fullmatch(name)):
        return None
    typed, path = match[1], unquote(match[1], errors="surrogateescape")
    # People also put `file://` before a path as it is, whose `%` is then no escape.
    is_literal = typed != path and not select(LocalTree(), path) and select(LocalTree(), typed)
    return typed if is_literal else path


def has_wildcard(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


def select(tree: FileTree, pattern: str) -> list[str]:
    """A part of the pattern that is the very name of something means that, brackets and all."""
    parts = [part for part in pattern.split("/") if part]
    root = "/" if pattern.startswith("/") else ""
    if (whole := root + "/".join(parts)) and not has_wildcard(whole):
        matches = [whole] if tree.exists(whole) else []
    else:
        matches = sorted(_matches(tree, root, parts))
    if pattern.endswith("/"):
        matches = list(filter(tree.is_folder, matches))
    # Each once, as `**` matches a folder and also what is in it.
    return list(dict.fromkeys(path for match in matches for path in _files(tree, match, ())))


def _matches(tree: FileTree, path: str, parts: list[str]) -> Iterator[str]:
    if not parts:
        yield path
    elif not has_wildcard(parts[0]):
        literal = posixpath.join(path, parts[0])
        if len(parts) > 1 or tree.exists(literal):
            yield from _matches(tree, literal, parts[1:])
    elif parts[0] == "**" and tree.is_folder(path):
        for folder in _folders(tree, path, ()):
            yield from _matches(tree, folder, parts[1:])
    elif tree.is_folder(path):
        names, part = tree.names_in(path), parts[0]
        if part not in names:
            names = _data(tree, path, names, asked_for=part[0])
        for name in [part] if part in names else fnmatch.filter(names, part):
            yield from _matches(tree, posixpath.join(path, name), parts[1:])


def _is_output(tree: FileTree, folder: str, names: list[str]) -> bool:
    folders = (posixpath.join(folder, name) for name in filter(_FOLDER_OF_OUTPUT.match, names))
    return any(map(_SIGN_OF_OUTPUT.match, names)) or any(map(tree.is_folder, folders))


def _data(tree: FileTree, folder: str, names: list[str], asked_for: str = "") -> list[str]:
    """In a job's output, a name that starts with an underscore is the job's own bookkeeping.

    A pattern asks for such names, or for hidden ones, by its first character.
    """
    is_output = asked_for != "_" and _is_output(tree, folder, names)
    return sorted(
        name
        for name in names
        if (asked_for == "." or not name.startswith("."))
        and name != SUCCESS
        and not (is_output and re.fullmatch(r"_[^_=][^=]*|lost\+found", name))
    )


def _entered(tree: FileTree, folder: str, above: tuple[str, ...]) -> tuple[str, ...]:
    if (identity := tree.identity(folder)) in above:
        raise InputError(f"{folder} is a link to a folder that holds it")
    return (*above, identity)


def _folders(tree: FileTree, folder: str, above: tuple[str, ...]) -> Iterator[str]:
    above = _entered(tree, folder, above)
    yield folder
    for name in _data(tree, folder, tree.names_in(folder)):
        if tree.is_folder(path := posixpath.join(folder, name)):
            yield from _folders(tree, path, above)


def _files(tree: FileTree, path: str, above: tuple[str, ...]) -> Iterator[str]:
    if not tree.is_folder(path):
        yield path
        return
    above = _entered(tree, path, above)
    for name in _data(tree, path, tree.names_in(path)):
        yield from _files(tree, posixpath.join(path, name), above)
