"""Tells the user's own modules, which travel with a job, from installed ones, which do not."""

import contextlib
import functools
import glob
import importlib.machinery
import os
import sysconfig

_NEVER_OWN = frozenset({"gridnode", "__main__", "__mp_main__", "sitecustomize", "usercustomize"})
_SUFFIXES = tuple(importlib.machinery.all_suffixes())


@functools.cache
def _standard_library() -> str:
    return sysconfig.get_path("stdlib") + os.sep


def _is_among_packages(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def is_standard(path: str) -> bool:
    return f"{path}{os.sep}".startswith(_standard_library()) and not _is_among_packages(path)


def is_in_python(path: str) -> bool:
    """Within the standard library, or any Python's usual folder for packages."""
    return is_standard(path) or _is_among_packages(path)


def top_of(name: str, file: str) -> str:
    """The folder of the module's outermost package, or its file if it is in none."""
    path = os.path.dirname(file) if os.path.basename(file).startswith("__init__.") else file
    for _ in range(name.count(".")):
        path = os.path.dirname(path)
    return path


def installed_files(folder: str) -> frozenset[str]:
    """What an installer has put into this folder, as `pip install --target` does."""
    try:
        return _installed_files(folder, os.stat(folder).st_mtime_ns)
    except OSError:
        return frozenset()


@functools.lru_cache(maxsize=256)
def _installed_files(folder: str, _changed_at: int) -> frozenset[str]:
    files: set[str] = set()
    for record in glob.glob(os.path.join(glob.escape(folder), "*.dist-info", "RECORD")):
        with contextlib.suppress(OSError), open(record, errors="surrogateescape") as lines:
            files.update(line.partition(",")[0] for line in lines)
    return frozenset(files)


@functools.lru_cache(maxsize=1 << 16)
def is_own(name: str, file: str) -> bool:
    if not file.endswith(_SUFFIXES) or name.partition(".")[0] in _NEVER_OWN or is_in_python(file):
        return False
    folder = os.path.dirname(top_of(name, file))
    return file[len(folder) + 1 :] not in installed_files(folder)


def file_of(module: object) -> str:
    """Without waking a module that loads lazily."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return ""
    return file if type(file) is str else ""
