"""Digests of the packages that a process has imported, or would import.

An installer lists each file of a package with its hash, so that list tells even two builds of one
version apart. Of a package without such a list, the code itself is read.
"""

import contextlib
import functools
import glob
import importlib.machinery
import importlib.util
import os
import re
import sys
import time
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from xxhash import xxh3_128

from .installed import file_of, is_own, is_standard

_SUFFIXES = (".py", *importlib.machinery.EXTENSION_SUFFIXES)
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(\w+)(?:/|\.py$|[^/]*\.so$)")
_PROCESS_BEGAN_NS = time.time_ns()


class _Content(NamedTuple):
    digest: bytes
    changed_ns: int


class OutdatedError(Exception):
    """A package has changed on disk, perhaps since this process imported it."""


def package_digests(names: Iterable[str]) -> dict[str, str]:
    """By top-level name, and empty for one that is not there. It imports nothing."""
    return {name: _digest(_contents(name)) for name in names}


def imported_digests(
    own_modules: Container[str], named: Iterable[str], job_began_ns: int
) -> dict[str, str]:
    """Of those that are named, and all that are loaded but for Python's and `own_modules`."""
    loaded_after: dict[str, int] = {}
    for name, module in sys.modules.copy().items():
        file = file_of(module)
        if not file or name in own_modules or name.startswith("__") or is_standard(file):
            continue
        # Some packages load their parts under other names, by which nothing would find them.
        installed = _INSTALLED.match(file)
        top = installed[1] if installed else name.partition(".")[0]
        # A worker imports users' modules anew for each job.
        loaded_after[top] = job_began_ns if is_own(name, file) else _PROCESS_BEGAN_NS
    digests = package_digests(set(named) - loaded_after.keys())
    for top, moment in loaded_after.items():
        contents = _contents(top)
        if any(each.changed_ns > moment for each in contents):
            raise OutdatedError(top)
        digests[top] = _digest(contents)
    return digests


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
        for file in records or _code_files(path):
            changed_ns = os.stat(file).st_ctime_ns
            digest = _of_record(file, changed_ns) if records else _of_code(file, path)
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


def _code_files(path: str) -> list[str]:
    if os.path.isfile(path):
        return [path]
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return sorted(file for file in files if file.endswith(_SUFFIXES) and os.path.isfile(file))


def _of_code(file: str, top: str) -> bytes:
    with open(file, "rb") as code:
        return xxh3_128(os.fsencode(file[len(top) :]) + b"\0" + code.read()).digest()
