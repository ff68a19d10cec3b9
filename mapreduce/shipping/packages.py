"""Digests of the packages that a process has imported, or would import, and of single files.

An installer lists each file of a package with its hash, so that list tells even two builds of one
version apart. A package without such a list is read.
"""

import contextlib
import functools
import glob
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_128

from .installed import file_of


class _Content(NamedTuple):
    digest: bytes
    changed_ns: int


def package_digests(names: Iterable[str]) -> dict[str, str]:
    """By top-level name or by path, and empty for one that is not there. It imports nothing."""
    return {name: digest_and_time(name)[0] for name in names}


def digest_and_time(name: str) -> tuple[str, int]:
    """That of its last change."""
    contents = list(_at(name)) if os.path.isabs(name) else _contents(name)
    return _digest(contents), max((each.changed_ns for each in contents), default=0)


def _digest(contents: list[_Content]) -> str:
    return xxh3_128(b"".join(each.digest for each in contents)).hexdigest() if contents else ""


def _contents(top: str) -> list[_Content]:
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):  # some modules are made by hand, and have no spec
        spec = None
    paths = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return [each for path in paths or [file_of(sys.modules.get(top))] for each in _at(path)]


def _at(path: str) -> Iterator[_Content]:
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError):
        records = _records(folder, os.stat(folder).st_mtime_ns).get(os.fsencode(name))
        for file in records or _files_of_package(path):
            changed_ns = os.stat(file).st_ctime_ns
            digest = _of_record(file, changed_ns) if records else _of_file(file, path)
            yield _Content(digest, changed_ns)


@functools.lru_cache(maxsize=64)
def _records(folder: str, _changed_at: int) -> dict[bytes, list[str]]:
    """The installers' lists, by each file or folder that they have put into this one."""
    records: dict[bytes, list[str]] = {}
    for record in sorted(glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD"))):
        with open(record, "rb") as file:
            for name in set(re.findall(rb"\n([^/,\n]+)", b"\n" + file.read())):
                records.setdefault(name, []).append(record)
    return records


@functools.lru_cache(maxsize=1024)
def _of_record(record: str, _changed_at: int) -> bytes:
    """Without the scripts, bytecode and notes that differ from one installation to the next."""
    with open(record, "rb") as file:
        lines = [line for line in file if not re.search(rb"^\.\.|\.pyc,|\.dist-info/", line)]
    name_and_version = os.fsencode(os.path.basename(os.path.dirname(record)))
    return xxh3_128(b"".join([name_and_version, *sorted(lines)])).digest()


def _files_of_package(path: str) -> list[str]:
    """Any folder of the name passes for a package, so without an `__init__` only code counts."""
    files = files_in(path)
    has_init = os.path.isfile(path) or os.path.isfile(f"{path}/__init__.py")
    return files if has_init else [file for file in files if file.endswith((".py", ".so"))]


def files_in(path: str) -> list[str]:
    """A file, or those of a package. Bytecode and hidden folders, such as git's, are left out."""
    files, seen = [path], set[str]()
    for folder, subfolders, names in os.walk(path, followlinks=True):
        is_new = os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        subfolders[:] = [
            n for n in sorted(subfolders) if is_new and n[0] != "." and n != "__pycache__"
        ]
        files += [os.path.join(folder, name) for name in names]
    return sorted(filter(os.path.isfile, files))


def digest_of_file(file: str) -> bytes:
    try:
        with open(file, "rb") as content:
            return hashlib.file_digest(content, xxh3_128).digest()  # pyright: ignore[reportArgumentType]
    except OSError:  # nor could a task read it
        return b""


def _of_file(file: str, top: str) -> bytes:
    return os.fsencode(file[len(top) :]) + b"\0" + digest_of_file(file)
