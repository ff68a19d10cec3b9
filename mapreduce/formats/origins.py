"""Tells a job's output from other files, and whether it is as the job left it."""

import fnmatch
import functools
import os
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import IO

from ...transport.errors import InputError
from .output import FINISHED, FINISHED_TABLE, MARKER, PART
from .selection import SUCCESS, FileTree
from .split import Origin
from .streams import compression_of


class Origins:
    """Tells the parts of a job's output by what stands beside them."""

    def __init__(self, tree: FileTree, pattern: str, open_file: Callable[[str], IO[bytes]]) -> None:
        self._tree, self._open_file = tree, open_file
        self._has_packed_marker = functools.cache(
            lambda folder: any(tree.exists(f"{folder}/{MARKER}.{end}") for end in ("gz", "zst"))
        )
        self._wanted = posixpath.basename(pattern)
        self._sizes: dict[str, dict[str, int] | None] = {}
        self._of_tables: set[str] = set()  # folders
        self._taken: dict[str, dict[str, str]] = {}  # by folder and part, the file that is read

    def of(self, path: str, size: int, is_named_outright: bool) -> Origin:
        folder, name = posixpath.split(path)
        if is_named_outright and not PART.match(name):
            return ""
        if folder not in self._sizes:
            self._sizes[folder] = self._listed_sizes(folder)
        sizes = self._sizes[folder]
        if not sizes and not PART.match(name):
            return ""
        if sizes is None:
            if self._has_packed_marker(folder):
                raise InputError(
                    f"{folder} is a job's output whose {MARKER} is compressed; unpack it"
                )
            is_table = re.fullmatch(r"part-\d{5}\.[ct]sv", name)
            return "unmarked" if is_table and self._tree.exists(f"{folder}/{SUCCESS}") else ""
        if sizes.get(name, size) != size:
            raise InputError(
                f"{path} has {size} bytes, but its job wrote {sizes[name]}; run the job again, "
                f"or, if you have edited it, correct its size in {MARKER}"
            )
        if sizes and not is_named_outright:  # the marker beside a copy lists nothing
            self._take(folder, name, sizes)
        return "own table" if folder in self._of_tables else "own"

    def _take(self, folder: str, name: str, sizes: dict[str, int]) -> None:
        """Each part must be read once, and nothing else as a part."""
        if folder not in self._taken:
            self._check_none_is_missed(folder, sizes)
        part = _before_compression(name)
        if part not in sizes:
            raise _faulty_output(folder, f"holds {name}, which the job did not write", "move it")
        if (other := self._taken.setdefault(folder, {}).setdefault(part, name)) != name:
            raise _faulty_output(folder, f"holds both {other} and {name}", "move one")

    def _check_none_is_missed(self, folder: str, parts: Iterable[str]) -> None:
        files: dict[str, list[str]] = {}
        for name in self._tree.names_in(folder):
            files.setdefault(_before_compression(name), []).append(name)
        for part in parts:
            if part not in files:
                raise _faulty_output(folder, f"has lost {part}", "run the job again")
            is_meant = fnmatch.fnmatch(part, self._wanted)
            if is_meant and not fnmatch.filter(files[part], self._wanted):
                problem = f"holds {files[part][0]}, which {self._wanted} misses"
                raise _faulty_output(folder, problem, "name the folder")

    def _listed_sizes(self, folder: str) -> dict[str, int] | None:
        """None for a folder without the marker."""
        try:
            with self._open_file(f"{folder}/{MARKER}") as marker:
                content = marker.read()
        except (FileNotFoundError, NotADirectoryError):
            return None
        if content.startswith(FINISHED_TABLE):
            self._of_tables.add(folder)
        elif not content.startswith(FINISHED):
            raise InputError(f"{folder} is the output of a job that has not finished writing it")
        lines = os.fsdecode(content).splitlines()[1:]
        try:
            return {name: int(size) for name, size in map(str.split, lines)}
        except ValueError:
            raise InputError(f"{folder}/{MARKER} is damaged; run the job again") from None


def _before_compression(name: str) -> str:
    return compression_of(name, b"")[1]


def _faulty_output(folder: str, problem: str, remedy: str) -> InputError:
    return InputError(
        f"{folder} is a job's output that {problem}; {remedy}, or name each part that you want"
    )
